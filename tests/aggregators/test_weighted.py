import itertools
import random

import dspy
import pytest

from dspy_cevolve import Consensus, Majority, Weighted
from tests.support.voters import Listed, is_right, noisy, numbered, predictions, votes_on


def calibrated(columns, truths, count=200, examples=None, metric=is_right, **options):
    ensemble = Consensus(map(Listed, columns), "weighted", **options)
    return ensemble.calibrate((examples or numbered(truths))[:count], metric, num_threads=1)


def accuracy(ensemble, truths, start=200):
    votes = votes_on(ensemble, range(start, len(truths)))
    return sum(one.answer == truth for one, truth in zip(votes, truths[start:], strict=True)) / len(votes)


def vote(ensemble, *answers):
    """Serves one more question, to which the members give these answers."""
    for member, answer in zip(ensemble.members, answers, strict=True):
        member.answers.append(answer)
    return ensemble(question=len(ensemble.members[0].answers) - 1)


def one_strong_and_two_that_err_alike(truths, wrong, rng):
    weak = noisy(truths, 0.55, rng, wrong)
    return [weak, list(weak), noisy(truths, 0.92, rng, wrong)]


@pytest.mark.parametrize("labels", [2, 70, 10**9], ids=["two labels", "seventy labels", "open answers"])
@pytest.mark.parametrize("labelled", [True, False], ids=["labelled", "only a metric"])
def test_a_strong_member_outweighs_two_that_err_alike(labels, labelled):
    rng = random.Random(labels)
    truths = [rng.randrange(labels) for _ in range(400)]
    columns = one_strong_and_two_that_err_alike(truths, lambda truth: (truth + rng.randrange(1, labels)) % labels, rng)
    unlabelled = [dspy.Example(question=n).with_inputs("question") for n in range(400)]
    ensemble = calibrated(
        columns,
        truths,
        examples=None if labelled else unlabelled,
        metric=lambda example, prediction: prediction.answer == truths[example.question],
    )
    assert accuracy(Consensus(map(Listed, columns)), truths) < 0.65
    assert accuracy(ensemble, truths) > 0.85


def leaning(truths, rng):
    """Two members call most `account` questions `billing`. The third knows them, but is the weakest overall."""
    others = lambda truth: rng.choice([label for label in ("billing", "bug", "other") if label != truth])  # noqa: E731
    biased = [
        [
            "billing" if truth == "account" and rng.random() < 0.9 else noisy([truth], 0.95, rng, others)[0]
            for truth in truths
        ]
        for _ in range(2)
    ]
    return [*biased, [truth if truth == "account" else noisy([truth], 0.5, rng, others)[0] for truth in truths]]


def test_trust_goes_class_by_class():
    rng = random.Random(0)
    truths = rng.choices(["account", "billing", "bug", "other"], k=200)
    ensemble = calibrated(leaning(truths, rng), truths)
    assert vote(ensemble, "billing", "billing", "account").answer == "account"
    assert vote(ensemble, "billing", "billing", "bug").answer == "billing"
    assert ensemble.aggregator({}, predictions("billing", "billing", "account")).answer == "account"
    assert Consensus(ensemble.members, ensemble.aggregator).aggregator.trust is None


def test_lazy_waits_for_a_member_that_outweighs_the_others_and_for_nobody_after_it():
    rng = random.Random(0)
    truths = list(range(100))
    columns = [noisy(truths, skill, rng, lambda truth: -truth - 1) for skill in (0.6, 0.6, 0.95)]
    ensemble = calibrated(columns, truths, lazy=True)
    assert vote(ensemble, 500, 500, 501).answer == 501
    ensemble = calibrated([columns[2], *columns[:2]], truths, lazy=True)
    assert [one.status for one in vote(ensemble, 502, 503, 503).ballot.votes] == ["voted", "skipped", "skipped"]


def test_a_failed_member_does_not_shift_the_others_weights():
    rng = random.Random(0)
    truths = [rng.randrange(10**9) for _ in range(200)]
    ensemble = calibrated(one_strong_and_two_that_err_alike(truths, lambda truth: -truth, rng), truths)
    assert vote(ensemble, ValueError(), 1, 2).answer == 2


@pytest.mark.parametrize("count", [0, 12])
def test_with_few_examples_it_is_the_majority(count):
    truths = list("ab" * 6)
    columns = [["x"] * 12, ["y"] * 12, truths]
    ensemble = calibrated(columns, truths) if count else Consensus(map(Listed, columns), "weighted")
    for answers in itertools.product("abc", repeat=3):
        assert vote(ensemble, *answers).answer == Majority()({}, predictions(*answers)).answer


@pytest.mark.parametrize("rule", [Weighted(), Majority(skip_empty=True)])
def test_an_empty_answer_abstains(rule):
    assert rule({}, predictions("", " ", "7")).answer == "7"
    assert rule({}, predictions(None, None, 0)).answer == 0
    assert rule({}, predictions("", None)).answer == ""


def test_an_answer_that_is_no_label_abstains():
    rng = random.Random(0)
    truths = rng.choices(["yes", "no"], k=100)
    columns = [noisy(truths, 0.8, rng, {"yes": "no", "no": "yes"}.get) for _ in range(3)]
    columns[0][0] = "maybe"
    ensemble = calibrated(columns, truths)
    assert vote(ensemble, "maybe", "maybe", "no").answer == "no"
    assert vote(ensemble, "maybe", "", "maybe").ballot.confidence < 0.2
    assert vote(ensemble, "perhaps", "dunno", "no").answer == "no"


@pytest.mark.parametrize("leanings", [False, True])
def test_a_label_that_calibration_never_saw_wins_with_a_majority_and_lowers_the_confidence(leanings):
    rng = random.Random(0)
    labels = ["account", "billing", "bug", "other"]
    truths = rng.choices(labels, k=200)
    even = [noisy(truths, 0.85, rng, lambda _: rng.choice(labels)) for _ in range(3)]
    ensemble = calibrated(leaning(truths, rng) if leanings else even, truths)
    assert bool(ensemble.calibration.trust.classes) == leanings
    for answers in {*itertools.permutations(["fraud", "fraud", "billing"]), ("fraud",) * 3}:
        result = vote(ensemble, *answers)
        assert result.answer == "fraud" and result.ballot.confidence < 0.5
    disputed, abstained = vote(ensemble, "bug", "bug", "fraud"), vote(ensemble, "bug", "bug", "")
    assert disputed.answer == "bug" and disputed.ballot.confidence < abstained.ballot.confidence


def test_an_open_answer_that_was_never_right_abstains():
    rng = random.Random(0)
    truths = list(range(100))
    ensemble = calibrated([noisy(truths, 0.8, rng, lambda _: "no idea") for _ in range(3)], truths)
    assert vote(ensemble, "no idea", "no idea", 500).answer == 500


def test_an_empty_answer_votes_where_it_can_be_right():
    rng = random.Random(0)
    truths = [rng.choice([None, f"name {n}"]) for n in range(100)]
    ensemble = calibrated([noisy(truths, 0.8, rng, lambda _: str(rng.random())) for _ in range(3)], truths)
    assert vote(ensemble, "made up", None, None).answer is None


@pytest.mark.parametrize("size, choices", [(3, 5), (4, 4)])
def test_lazy_gives_the_same_answers_with_fewer_calls(size, choices):
    rng = random.Random(0)
    truths = rng.choices(["account", "billing", "bug", "other"], k=200)
    ensemble = calibrated([*leaning(truths, rng), noisy(truths, 0.7, rng, lambda _: "bug")][:size], truths)
    skipped = 0
    for answers in itertools.product(["account", "billing", ValueError(), "junk", "bug"][:choices], repeat=size):
        if not all(isinstance(answer, Exception) for answer in answers):
            ensemble.lazy = False
            full = vote(ensemble, *answers)
            ensemble.lazy = True
            lazy = vote(ensemble, *answers)
            assert lazy.answer == full.answer, answers
            skipped += lazy.ballot.votes[-1].status == "skipped"
    assert skipped
