import asyncio
import copy
import enum
import json
import pickle
import random
import re
import statistics
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Literal

import dspy
import pytest

from dspy_cevolve import ConfigError, Consensus, Select, StoreError, Weighted
from dspy_cevolve._util.copies import copy_keys
from tests.support.scripted import scripted_lm
from tests.support.voters import Listed, is_right, noisy, numbered, votes_on

SAMPLE = Path(__file__).parent / "samples" / "ensemble-v2.json"
RNG = random.Random(0)
TRUTHS = RNG.choices([1, 2, 3, 4], k=600)
EXAMPLES = numbered(TRUTHS)
# Every member is right on the class 1, and on the others right or wrong by chance.
COLUMNS = [
    [1 if truth == 1 else noisy([truth], accuracy, RNG, lambda _: RNG.choice([2, 3, 4]))[0] for truth in TRUTHS]
    for accuracy in (0.6, 0.55, 0.55)
]


def calibrated(aggregator="weighted", count=300, **options):
    return Consensus(map(Listed, COLUMNS), aggregator, **options).calibrate(EXAMPLES[:count], is_right, num_threads=1)


def served(ensemble):
    """For each held-out example: the confidence, whether the answer is right, and how many members were asked."""
    return [
        (one.ballot.confidence, one.answer == truth, sum(vote.status != "skipped" for vote in one.ballot.votes))
        for one, truth in zip(votes_on(ensemble, range(300, 600)), TRUTHS[300:], strict=True)
    ]


def mean(rows, column):
    return statistics.fmean(row[column] for row in rows)


def last_word(inputs, predictions):
    return predictions[-1]


@pytest.mark.parametrize("aggregator", ["weighted", "majority", "fieldwise", "set", "median", "medoid", last_word])
def test_confidence_is_the_expected_score_under_every_rule_lazy_or_not(aggregator):
    ensemble = calibrated(aggregator)
    for ensemble.lazy in (False, True):
        rows = sorted(served(ensemble), key=lambda row: row[0])
        doubtful, sure = rows[:100], rows[100:]
        assert mean(sure, 1) > mean(doubtful, 1) + 0.15
        for part in (doubtful, sure):
            assert mean(part, 0) == pytest.approx(mean(part, 1), abs=0.1)


def test_a_rule_that_asks_a_model_is_calibrated_with_its_own_requests():
    lm = scripted_lm(lambda *_: "1")
    ensemble = calibrated(Select(lm=lm), count=100)
    disputes = sum(len(set(answers)) == 3 for answers in list(zip(*COLUMNS, strict=True))[:100])
    assert len(lm.engine.requests) == disputes > 0
    assert ensemble.tradeoffs()[-1].calls == pytest.approx(disputes / 100)
    assert asyncio.run(ensemble.acall(question=0)).ballot.confidence == ensemble(question=0).ballot.confidence > 0


def test_graded_scores_on_another_range():
    ensemble = Consensus(map(Listed, COLUMNS), "median")
    ensemble.calibrate(EXAMPLES[:100], lambda gold, pred: 3 + is_right(gold, pred), score_range=(0, 10), num_threads=1)
    assert all(0.3 <= confidence <= 0.43 for confidence, _, _ in served(ensemble))


def test_expected_scores_are_cross_validated():
    """Answers and labels are unrelated, so whatever the weights gain on the examples that they saw is noise."""
    rng, gains = random.Random(0), []
    for _ in range(8):
        truths = [rng.randrange(2) for _ in range(40)]
        members = [Listed(noisy(truths, 0.5, rng, lambda truth: 1 - truth)) for _ in range(5)]
        ensemble = Consensus(members, "weighted").calibrate(numbered(truths), is_right, num_threads=1)
        seen = statistics.fmean(ensemble(question=n).answer == truth for n, truth in enumerate(truths))
        gains.append(seen - ensemble.tradeoffs()[-1].score)
    assert statistics.fmean(gains) > 0.03


def test_without_calibration_there_is_no_confidence():
    ensemble = Consensus(map(Listed, COLUMNS), "weighted")
    assert ensemble(question=0).ballot.confidence is ensemble.calibration is ensemble.stop_at is None
    for use in (ensemble.tradeoffs, lambda: ensemble.threshold(0.9), lambda: setattr(ensemble, "stop_at", 0.9)):
        with pytest.raises(ConfigError, match=r"calibrate\(examples, metric\)"):
            use()


@pytest.mark.parametrize(
    "use, message",
    [
        (lambda ensemble: setattr(ensemble, "stop_at", 90), "stop_at must be a number from 0 to 1"),
        (lambda ensemble: ensemble.threshold(precision=95), "precision must be a number from 0 to 1"),
        (lambda ensemble: ensemble.calibrate([], is_right), "examples is empty"),
    ],
)
def test_bad_arguments(use, message):
    with pytest.raises(ConfigError, match=message):
        use(calibrated(count=5))


@pytest.mark.parametrize("lazy", [False, True])
def test_a_threshold_holds_on_new_examples(lazy):
    ensemble = calibrated(lazy=lazy)
    threshold = ensemble.threshold(precision=0.9)
    rows = served(ensemble)
    sure = [row for row in rows if row[0] >= threshold]
    assert mean(rows, 1) < 0.9 <= mean(sure, 1) and len(sure) > 100


def test_no_threshold_is_given_that_the_data_cannot_show():
    perfect = Consensus([Listed(TRUTHS)] * 3).calibrate(EXAMPLES[:20], is_right, num_threads=1)
    assert perfect.threshold(precision=0.95) is None
    assert perfect.threshold(precision=0.7) is not None


@pytest.mark.parametrize("aggregator", ["weighted", "fieldwise"])
def test_each_early_stop_does_what_the_tradeoffs_expect(aggregator):
    ensemble = calibrated(aggregator)
    stops = [row for row in ensemble.tradeoffs() if row.stop_at is not None]
    assert len(stops) > 1
    asked = []
    for row in stops:
        ensemble.stop_at = row.stop_at
        rows = served(ensemble)
        asked.append(mean(rows, 2))
        assert asked[-1] == pytest.approx(ensemble.calibration.served(row.stop_at).asked.mean(), abs=0.2)
        assert mean(rows, 1) == pytest.approx(row.score, abs=0.08)
        assert all(confidence >= row.stop_at for confidence, _, members in rows if members == 1)
    assert asked == sorted(asked) and asked[0] == 1 < asked[1] and asked[-1] < 3


def test_stop_at_respects_min_votes_and_a_custom_rule():
    for options, asked in [({"min_votes": 2}, 2), ({"aggregator": last_word}, 3), ({}, 1)]:
        ensemble = calibrated(count=10, **options)
        ensemble.stop_at = 0
        assert [vote.status for vote in ensemble(question=0).ballot.votes].count("voted") == asked


@pytest.mark.parametrize("min_votes", [2, 3])
def test_tradeoffs_and_thresholds_follow_min_votes(ensemble, min_votes):
    ensemble.stop_at, ensemble.min_votes = 0, min_votes
    assert {row.calls for row in ensemble.tradeoffs() if row.stop_at == 0} == {min_votes}
    assert all(row.calls >= min_votes for row in ensemble.tradeoffs())
    ensemble = calibrated(min_votes=min_votes)
    full = ensemble.threshold(0.9)
    ensemble.stop_at = 0
    threshold = ensemble.threshold(0.9)
    assert threshold in ensemble.calibration.stages[min_votes - 1].confidences
    assert (threshold == full) == (min_votes == 3)


def test_stop_at_goes_on_after_a_member_fails():
    ensemble = calibrated(count=10)
    ensemble.stop_at = 0
    ensemble.members[0].answers[0] = ValueError()
    assert [vote.status for vote in ensemble(question=0).ballot.votes] == ["failed", "voted", "skipped"]


def reply(system, messages):
    member, question = re.search(r"member (\d)", system)[1], re.search(r"\d+", messages[-1])[0]
    return f"<answer>{COLUMNS[int(member)][int(question)]}</answer>"


def prompted(member):
    return dspy.Predict(dspy.Signature("question: int -> answer: int", f"Answer as member {member}."))


@pytest.fixture
def lm():
    with dspy.context(lm=(lm := scripted_lm(reply))):
        yield lm


@pytest.fixture
def ensemble(lm):
    members = [prompted(member) for member in range(3)]
    members[1].demos = [dspy.Example(question=7, answer=1).with_inputs("question")]
    ensemble = Consensus(members, "weighted").calibrate(EXAMPLES[:40], is_right, num_threads=1)
    ensemble.stop_at = 0.8
    return ensemble


def behaviour(ensemble):
    results = [ensemble(question=n) for n in range(40, 50)]
    return [(one.answer, one.ballot.confidence) for one in results], repr(ensemble), ensemble.tradeoffs()


def test_tradeoffs_count_calls_and_tokens(ensemble, lm):
    table = ensemble.tradeoffs()
    tokens = sum(len(system + "".join(messages)) // 4 + 4 for system, messages in lm.engine.requests)
    assert (table[0].calls, table[-1].calls, table[-1].tokens) == (1, 3, pytest.approx(tokens / 39))  # one is a demo
    assert table.best_member.score == max(ensemble.calibration.member_scores)
    assert re.search(r"stop_at=0.8 .*full vote.*cross-validated on 39 examples", str(table), re.DOTALL)
    assert re.search(r"stop_at=0.8, scores on 39 examples: vote \d+\.\d%, members \d+\.\d% / ", repr(ensemble))


def test_calibration_survives_saving_and_copying(ensemble, tmp_path, caplog):
    ensemble.save(tmp_path / "saved.json")
    ensemble.save(tmp_path / "pickled", save_program=True)
    assert json.loads((tmp_path / "saved.json").read_text())["version"] == 3
    loaded = Consensus.from_file(tmp_path / "saved.json", prompted(9))
    copies = [loaded, dspy.load(tmp_path / "pickled", allow_pickle=True), copy.deepcopy(ensemble), ensemble.deepcopy()]
    assert [behaviour(one) for one in copies] == [behaviour(ensemble)] * 4
    assert pickle.loads(pickle.dumps(ensemble(question=0))).ballot.confidence > 0
    assert "calibrat" not in caplog.text


def test_the_version_2_sample_answers_as_it_did(lm):
    ensemble = Consensus.from_file(SAMPLE, prompted(9))
    assert (ensemble.stop_at, ensemble.calibration.examples) == (0.8, 40)
    answers, confidences = zip(*behaviour(ensemble)[0], strict=True)
    assert answers == (1, 2, 3, 1, 2, 2, 1, 2, 1, 4)
    assert confidences == (0.933, 0.933, 0.449, 0.933, 0.933, 0.449, 0.933, 0.933, 0.933, 0.933)


CHANGES = {
    "order": lambda ensemble: ensemble.members.reverse(),
    "fewer": lambda ensemble: ensemble.members.pop(),
    "replaced": lambda ensemble: ensemble.members.__setitem__(0, prompted(2)),
    "demos": lambda ensemble: ensemble.members[1].demos.clear(),
    "instructions": lambda ensemble: setattr(ensemble.members[0], "signature", prompted(1).signature),
    "top_k": lambda ensemble: ensemble.members[0].config.update(top_k=3),
    "key": lambda ensemble: setattr(ensemble.aggregator, "key", str),
    "fields": lambda ensemble: setattr(ensemble.aggregator, "fields", ("answer",)),
    "temperature": lambda ensemble: ensemble.members[0].config.update(temperature=1.0),
    "rule": lambda ensemble: setattr(ensemble, "aggregator", "medoid"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_calibration_that_no_longer_fits_is_dropped_with_one_warning(ensemble, caplog, change):
    original = copy.deepcopy(ensemble)
    CHANGES[change](ensemble)
    ballots = [ensemble(question=n).ballot for n in range(3)]
    assert all(ballot.confidence is None and ballot.votes[-1].status == "voted" for ballot in ballots)
    assert caplog.text.count("calibration is dropped") == 1
    assert ensemble.stop_at is ensemble.dump_state()["calibration"] is None
    assert original.calibration


def test_a_file_that_was_edited_or_given_another_rule_loses_its_calibration(lm, tmp_path, caplog):
    (tmp_path / "edited.json").write_text(SAMPLE.read_text().replace("member 2", "member 0"))
    assert Consensus.from_file(tmp_path / "edited.json", prompted(9)).calibration is None
    assert Consensus.from_file(SAMPLE, prompted(9), aggregator="majority").calibration is None
    assert Consensus.from_file(SAMPLE, prompted(9), aggregator="weighted").calibration
    assert caplog.text.count("calibration is dropped") == 2


@pytest.mark.parametrize(
    "old, new",
    [('"stop_at": 0.8', '"stop_at": "high"'), ('"coefficients": [', '"coefficients": [1,'), ("collision", "x")],
)
def test_a_damaged_calibration_is_refused_at_loading(tmp_path, old, new):
    (tmp_path / "damaged.json").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(StoreError, match=r"damaged\.json.*damaged"):
        Consensus.from_file(tmp_path / "damaged.json", prompted(9))


def test_calibrating_promises_nothing_from_rows_that_a_search_saw():
    ensemble = Consensus(map(Listed, COLUMNS), "weighted")
    ensemble.seen = tuple(copy_keys(one.inputs() for one in EXAMPLES[:40]))
    assert ensemble.calibrate(EXAMPLES[:100], is_right, num_threads=1).calibration.examples == 60


def test_another_model_brings_one_warning(ensemble, caplog):
    ensemble.set_lm(scripted_lm(reply, model="scripted/other"))
    behaviour(ensemble)
    assert caplog.text.count("now run on ['scripted/other'") == 1


def test_other_sampling_settings_of_the_lm_bring_one_warning_each(ensemble, lm, caplog, tmp_path):
    ensemble.save(tmp_path / "saved.json")
    ensemble = Consensus.from_file(tmp_path / "saved.json", prompted(9))
    for count, settings in enumerate([{}, {"temperature": 1.8}, {"max_tokens": 500}]):
        other = scripted_lm(reply)
        other.kwargs.update(settings)
        ensemble.set_lm(other)
        behaviour(ensemble)
        assert caplog.text.count("calibrated with the LM settings") == count


def typed(annotation):
    return dspy.Predict(prompted(0).signature.with_updated_fields("answer", type_=annotation))


@pytest.mark.parametrize("labels", [lambda *all: Literal[all], lambda *all: enum.Enum("N", {f"n{n}": n for n in all})])
def test_a_program_with_other_labels_loses_the_calibration(lm, tmp_path, caplog, labels):
    path = tmp_path / "saved.json"
    Consensus([typed(labels(1, 2, 3, 4))]).calibrate(EXAMPLES[:3], is_right, num_threads=1).save(path)
    assert Consensus.from_file(path, typed(labels(4, 3, 2, 1))).calibration
    assert Consensus.from_file(path, typed(labels(1, 2, 3, 4, 5))).calibration is None
    assert "types or labels of the members' fields have changed" in caplog.text


def nth(inputs, predictions, place):
    return predictions[place]


class Nth:
    def __init__(self, place):
        self.place, self.calls = place, 0

    def __call__(self, inputs, predictions):
        self.calls += 1
        return predictions[self.place]


def counting(place):
    calls = 0

    def choose(inputs, predictions):
        nonlocal calls
        calls += 1
        return predictions[place]

    return choose


OWN_CODE = {
    "lambda": lambda n: [lambda _, given: given[0], lambda _, given: given[1]][n],
    "key": lambda n: Weighted(key=[lambda value: value + 1, lambda value: value - 1][n]),
    "operator": lambda n: Weighted(key=methodcaller("__add__", n)),
    "closure": counting,
    "partial": lambda n: partial(nth, place=n),
    "object": Nth,
}


@pytest.mark.parametrize("make", OWN_CODE.values(), ids=OWN_CODE)
def test_other_code_of_the_same_name_loses_the_calibration(make, tmp_path, caplog):
    ensemble, path = calibrated(make(0), count=5), tmp_path / "saved.json"
    assert ensemble(question=0).ballot.confidence
    ensemble.save(path)
    assert Consensus.from_file(path, ensemble.members, aggregator=make(0)).calibration
    assert ensemble.deepcopy().calibration
    ensemble.aggregator = make(1)
    assert ensemble.calibration is None and caplog.text.count("the aggregator has changed") == 1


def test_one_prompt_on_several_models():
    members = [prompted(0) for _ in range(3)]
    for member, (name, answers) in zip(members, {"a": [9] * 40, "b": [9] * 40, "c": TRUTHS}.items(), strict=True):
        member.lm = scripted_lm(
            lambda _, messages, answers=answers: (
                f"<answer>{answers[int(re.search('[0-9]+', messages[-1])[0])]}</answer>"
            ),
            model=f"scripted/{name}",
        )
    ensemble = Consensus(members, "weighted").calibrate(EXAMPLES[:30], is_right, num_threads=1)
    assert [ensemble(question=n).answer for n in range(30, 40)] == TRUTHS[30:40]


def test_prompts_are_what_is_sent(lm):
    member = dspy.ChainOfThought(dspy.Signature("question -> answer", "Answer as member 0."))
    member.predict.demos = [dspy.Example(question="First?", answer="1")]
    prompts = Consensus([prompted(1), member]).prompts()
    assert not lm.engine.requests
    assert str(prompts) == (
        "=== members[0] ===\nAnswer as member 1.\n\n"
        "=== members[1].predict ===\nAnswer as member 0.\n\nExample 1\nquestion: First?\nanswer: 1"
    )
    with dspy.context(lm=(echo := scripted_lm(lambda *_: "<plan>p</plan><answer>1</answer>"))):
        member(question="{question}")
    system, messages = echo.engine.requests[0]
    assert [message["content"] for message in prompts[1].messages] == [system, *messages]
    assert [message["role"] for message in prompts[1].messages] == ["system", "user", "assistant", "user"]
