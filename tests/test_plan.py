"""What a calibrated vote on labels gives, and how sure it says that it is."""

import asyncio
import random
import re
import statistics
from typing import Literal

import dspy
import pytest

from dspy_cevolve import Consensus
from dspy_cevolve.aggregators import Weighted
from dspy_cevolve.comparison.objective import Objective
from dspy_cevolve.voting.fitting import Fit
from dspy_cevolve.voting.measuring import run_members
from tests.support.scripted import scripted_lm
from tests.support.tokens import token_lm
from tests.support.voters import Listed, is_right, noisy, numbered, votes_on

RNG = random.Random(0)
TRUTHS = RNG.choices(["spam", "ham"], k=500)
OTHER = {"spam": "ham", "ham": "spam"}


def calibrated(columns, truths, metric=is_right, rule="weighted", **options):
    return Consensus(map(Listed, columns), rule).calibrate(numbered(truths), metric, num_threads=1, **options)


def vote(ensemble, *answers):
    for member, answer in zip(ensemble.members, answers, strict=True):
        member.answers[0] = answer
    return ensemble(question=0)


@pytest.mark.parametrize("rule", ["weighted", "majority"])
def test_a_member_that_is_left_alone_has_its_own_confidence(rule):
    rng = random.Random(1)
    columns = [noisy(TRUTHS, accuracy, rng, OTHER.get) for accuracy in (0.9, 0.9, 0.57)]
    ensemble = calibrated(columns, TRUTHS, rule=rule)
    assert vote(ensemble, ValueError(), ValueError(), "spam").ballot.confidence == pytest.approx(0.57, abs=0.06)
    assert vote(ensemble, ValueError(), "spam", ValueError()).ballot.confidence == pytest.approx(0.9, abs=0.05)
    assert vote(ensemble, "spam", "spam", "ham").ballot.confidence > 0.85


def cost(example, prediction):
    return 0 if prediction.answer == example.answer else -20 if example.answer == "fraud" else -1


def frauds():
    """A tenth are frauds. Each member finds six in ten, and raises a few false alarms."""
    rng = random.Random(2)
    truths = rng.choices(["fraud", "fine", "late"], [1, 6, 3], k=400)
    right = {"fraud": 0.6, "fine": 0.9, "late": 0.9}

    def answer(truth):
        return truth if rng.random() < right[truth] else rng.choice([one for one in right if one != truth])

    return [[answer(truth) for truth in truths] for _ in range(3)], truths


@pytest.mark.parametrize("rule", ["weighted", "majority"])
def test_under_costs_confidence_and_precision_are_about_the_label_being_right(rule):
    columns, truths = frauds()
    ensemble = calibrated(columns[:1], truths, cost, rule, score_range=(-20, 0))
    results = votes_on(ensemble, range(len(truths)))
    right = statistics.fmean(one.answer == truth for one, truth in zip(results, truths, strict=True))
    assert statistics.fmean(one.ballot.confidence for one in results) == pytest.approx(right, abs=0.03)
    assert right < 0.9 and (ensemble.threshold(0.9) or 1) > min(one.ballot.confidence for one in results)


def test_under_costs_the_vote_gives_the_label_with_the_best_expected_score():
    columns, truths = frauds()
    careful, plain = calibrated(columns, truths, cost, score_range=(-20, 0)), calibrated(columns, truths)
    examples = numbered(truths)
    losses = [sum(map(cost, examples, votes_on(ensemble, range(len(truths))))) for ensemble in (careful, plain)]
    assert losses[0] > 0.8 * losses[1]
    assert vote(plain, "fine", "fine", "fraud").answer == "fine"
    result = vote(careful, "fine", "fine", "fraud")
    assert result.answer == "fraud" and result.ballot.confidence < 0.5
    assert vote(careful, "fine", "fine", "fine").answer == "fine"


def test_under_macro_f1_one_member_is_enough_for_a_rare_class_that_they_all_overlook():
    """Each finds 35% of the frauds, with 2% false alarms. The majority's macro F1 is then 70%, and 80% can be had."""
    rng = random.Random(4)
    truths = rng.choices(["fraud", "fine"], [1, 9], k=600)
    alarms = {"fraud": 0.35, "fine": 0.02}
    members = [Listed(["fraud" if rng.random() < alarms[truth] else "fine" for truth in truths]) for _ in range(3)]
    table = run_members(members, Weighted(["answer"]), numbered(truths), is_right, (0, 1), 1, {})
    aimed, plain = (Fit(table, Objective("macro_f1"), plain=plain).calibration.score() for plain in (False, True))
    assert aimed > 0.75 > plain


def test_a_declared_class_is_never_invalid():
    rng = random.Random(3)
    truths = rng.choices("ab", k=100)
    columns = [noisy(truths, 0.9, rng, {"a": "b", "b": "a"}.get) for _ in range(3)]
    columns[2][5] = "fraud"
    later = ["fraud", "fraud", "a"]

    def reply(system, messages):
        member, question = int(re.search(r"member (\d)", system)[1]), int(re.search(r"\d+", messages[-1])[0])
        return f"<answer>{[*columns[member], later[member]][question]}</answer>"

    fields = {"question": (int, dspy.InputField()), "answer": (Literal["a", "b", "fraud"], dspy.OutputField())}
    members = [dspy.Predict(dspy.Signature(fields, f"Answer as member {member}.")) for member in range(3)]
    with dspy.context(lm=scripted_lm(reply)):
        result = Consensus(members, "weighted").calibrate(numbered(truths), is_right, num_threads=1)(question=100)
    assert result.answer == "fraud" and result.ballot.confidence < 0.5


def test_none_is_an_answer_where_the_type_admits_it():
    answers = ["red", "null", "null"]
    lm = scripted_lm(lambda system, _: f"<colour>{answers[int(re.search('member (.)', system)[1])]}</colour>")
    signature = dspy.Signature("text -> colour: Literal['red', 'blue'] | None")
    members = [dspy.Predict(signature.with_instructions(f"Be member {member}.")) for member in range(3)]
    with dspy.context(lm=lm):
        assert Consensus(members, "weighted")(text="?").colour is None


def test_probabilities_are_given_for_labels_and_for_nothing_else():
    columns = [noisy(TRUTHS[:100], 0.8, random.Random(member), OTHER.get) for member in range(3)]
    probabilities = vote(calibrated(columns, TRUTHS[:100]), "ham", "ham", "ham").ballot.probabilities
    assert list(probabilities) == ["ham", "spam"] and sum(probabilities.values()) == pytest.approx(1)
    assert vote(calibrated([range(100)], range(100)), 7).ballot.probabilities is None


def leaning_lm(**options):
    """It nearly always says "spam", but is less sure of it where the truth is "ham"."""

    def steps(system, messages):
        number = int(re.search(r"\d+", messages[-1])[0])
        ham = min(0.9, max(0.01, random.Random(number).gauss(0.35 if TRUTHS[number] == "ham" else 0.15, 0.07)))
        chances = dict(sorted({"spam": 1 - ham, "ham": ham}.items(), key=lambda pair: -pair[1]))
        return ["<answer>", chances, "</answer>"]

    return token_lm(steps, **options)


PROGRAM = dspy.Predict("question: int -> answer: Literal['spam', 'ham']")


def served(ensemble, lm):
    with dspy.context(lm=lm):
        results = [ensemble(question=number) for number in range(100, 200)]
    right = statistics.fmean(one.answer == truth for one, truth in zip(results, TRUTHS[100:], strict=False))
    return right, statistics.fmean(one.ballot.confidence for one in results)


@pytest.fixture(scope="module")
def reader():
    with dspy.context(lm=leaning_lm()):
        return Consensus([PROGRAM], "weighted").calibrate(numbered(TRUTHS[:100]), is_right, num_threads=1)


def test_one_call_read_by_its_probabilities_corrects_a_lean(reader, tmp_path):
    right, confidence = served(reader, leaning_lm())
    assert reader.calibration.member_scores[0] < 0.6 < 0.85 < right == pytest.approx(confidence, abs=0.08)
    reader.save(tmp_path / "saved.json")
    with dspy.context(lm=leaning_lm()):
        loaded = asyncio.run(Consensus.from_file(tmp_path / "saved.json", PROGRAM).acall(question=300))
        assert (loaded.toDict(), loaded.ballot.probabilities) == (
            reader(question=300).toDict(),
            reader(question=300).ballot.probabilities,
        )


def test_a_provider_that_drops_the_probabilities_gets_the_confidence_of_labels(reader):
    right, confidence = served(reader, leaning_lm(drops=True))
    assert right < 0.65 and confidence == pytest.approx(reader.calibration.member_scores[0], abs=0.05)


def test_probabilities_that_show_nothing_are_not_asked_for_again():
    def steps(system, messages):
        number = int(re.search(r"\d+", messages[-1])[0])
        rng = random.Random(number)
        said, doubt = TRUTHS[number] if rng.random() < 0.85 else OTHER[TRUTHS[number]], rng.uniform(0.01, 0.49)
        return ["<answer>", {said: 1 - doubt, OTHER[said]: doubt}, "</answer>"]

    with dspy.context(lm=(lm := token_lm(steps))):
        Consensus([PROGRAM], "weighted").calibrate(numbered(TRUTHS[:100]), is_right, num_threads=1)(question=100)
    assert lm.engine.asked[0] and lm.engine.asked[-1] is None
