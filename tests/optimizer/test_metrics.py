"""The shapes of metric that users bring."""

import functools
import math

import dspy
import numpy as np
import pytest

from dspy_cevolve import CEvolve, ConfigError, MetricError, Paper, ProgramError
from tests.support.scripted import scripted_lm
from tests.support.topics import Bench, accuracy, exact, examples, instructions, seed_program

HINT = "Mind the species."


@pytest.mark.parametrize(
    ("wrap", "has_feedback"),
    [
        (bool, False),
        (np.float32, False),
        (np.bool_, False),
        (lambda right: dspy.Prediction(score=float(right), feedback=HINT), True),
        (lambda right: {"score": int(right), "feedback": HINT}, True),
    ],
)
def test_any_kind_of_score_works_and_feedback_reaches_the_evolver(wrap, has_feedback):
    bench = Bench()
    ensemble = bench.compile(metric=lambda gold, pred: wrap(exact(gold, pred)))
    assert ensemble.run.scores.seed == 0.25
    assert accuracy(ensemble, bench.task) > 0.5
    assert (HINT in bench.requests[0]) == has_feedback


def strict_when_traced(gold, pred, trace=None):
    return exact(gold, pred) * 0.5 if trace is None else True


def needs_trace(gold, pred, trace):
    return strict_when_traced(gold, pred, trace)


def gepa_style(gold, pred, trace, pred_name, pred_trace):
    return strict_when_traced(gold, pred, trace)


async def awaited(gold, pred):
    return strict_when_traced(gold, pred)


class AsModule(dspy.Module):
    def forward(self, gold, pred, trace):
        return dspy.Prediction(score=strict_when_traced(gold, pred, trace))


class AsAsyncModule(dspy.Module):
    async def aforward(self, gold, pred):
        return strict_when_traced(gold, pred)


@pytest.mark.parametrize(
    "metric",
    [
        strict_when_traced,
        needs_trace,
        gepa_style,
        awaited,
        AsModule(),
        AsAsyncModule(),
        functools.partial(lambda weight, gold, pred: weight * exact(gold, pred), 0.5),
    ],
)
def test_any_signature_works_and_is_scored_without_a_trace(metric):
    assert Bench().compile(metric=metric, strategy=Paper(1, 0)).run.scores.seed == 0.125


def test_a_gepa_metric_advises_each_predictor_from_its_own_trace():
    def metric(gold, pred, trace=None, pred_name=None, pred_trace=None):
        advice = f"{pred_name} wrote {pred_trace[0][2].answer}" if pred_name else "overall"
        return dspy.Prediction(score=exact(gold, pred), feedback=advice)

    bench = Bench()
    bench.compile(seed_program(dspy.ChainOfThought), metric=metric)
    assert "Feedback for predict: predict wrote no idea" in bench.requests[0]


def test_a_metric_that_cannot_be_called_is_refused_at_once():
    with pytest.raises(ConfigError, match=r"\(example, prediction\)"):
        CEvolve(lambda pred: 1)


def returns_none(gold, pred):
    return None


def returns_text(gold, pred):
    return "0.5"


def returns_nan(gold, pred):
    return math.nan


def raises(gold, pred):
    raise KeyError("label")


@pytest.mark.parametrize(
    ("metric", "value"), [(returns_none, "None"), (returns_text, "'0.5'"), (returns_nan, "nan"), (raises, "KeyError")]
)
def test_a_broken_metric_is_named_within_the_first_rollouts(metric, value):
    bench = Bench()
    with pytest.raises(MetricError) as caught:
        bench.compile(metric=metric)
    assert all(part in str(caught.value) for part in (metric.__name__, value, "A question about"))
    assert bench.calls <= 8


@pytest.mark.parametrize(
    ("strategy", "ranges"),
    [
        (Paper(2, 2), [(0, 1), (0, 100), (-7, -2), (3, 0)]),
        ("racing", [(0, 1), (0, 100)]),
        ("racing", [(-1, 0), (-7, -2), (3, 0)]),  # on a scale of costs, it weights each class back to its share
    ],
)
def test_another_score_range_gives_the_same_search(strategy, ranges):
    def search(worst, best):
        def scaled(gold, pred):
            return worst + (best - worst) * exact(gold, pred)

        return Bench().compile(metric=scaled, score_range=(worst, best), strategy=strategy)

    first, *others = (search(*one) for one in ranges)
    for other in others:
        assert other.run.lineage == first.run.lineage
        assert list(map(instructions, other.members)) == list(map(instructions, first.members))


@pytest.mark.parametrize("factor", [100, -1])
def test_a_score_out_of_range_names_the_argument(factor):
    bench = Bench()
    with pytest.raises(MetricError, match="score_range"):
        bench.compile(metric=lambda gold, pred: factor * exact(gold, pred))
    assert bench.calls <= 8


class Fragile(dspy.Module):
    def __init__(self, poison):
        self.solve, self.poison = seed_program(), poison

    def forward(self, question):
        if question in self.poison:
            raise RuntimeError("cannot digest this")
        return self.solve(question=question)


def test_one_poisonous_example_fails_for_everyone_and_moves_no_other_score():
    valset = examples(40, start=100)
    poison = valset[0].question  # about ants, which the seed knows
    run = Bench().compile(Fragile({poison}), valset=valset, strategy=Paper(2, 0), budget=None).run
    for case in run.cases:
        poisoned = case.inputs == f"question: {poison}"
        assert case.seed_score == ("ants" in case.inputs and not poisoned)
        assert case.member_scores == tuple(float(answer == case.expected) for answer in case.member_answers)
        assert (set(case.member_answers) == {None}) == poisoned
    assert run.failures == len(run.lineage)
    assert f"{run.failures} rollouts raised" in run.summary()
    assert "cannot digest this" in run.summary()


def test_max_errors_limits_the_examples_on_which_the_seed_may_raise():
    valset = examples(16, start=100)
    program = Fragile({one.question for one in valset[:3]})
    assert Bench().compile(program, valset=valset, max_errors=3).run.failures >= 3
    with pytest.raises(ProgramError, match=r"max_errors=2.*cannot digest"):
        Bench().compile(program, valset=valset, max_errors=2)


def test_a_program_that_always_raises_stops_at_once():
    with pytest.raises(ProgramError, match="cannot digest"):
        Bench().compile(Fragile({one.question for one in examples(200)}))


def test_a_model_that_never_follows_the_adapter_is_reported():
    bench = Bench(task=lambda system, messages: "Hello!")
    with pytest.raises(ProgramError, match="adapter"):
        bench.compile(trainset=examples(600), budget=None)
    assert bench.calls < 200


def test_a_judge_is_counted_and_sees_each_answer_once():
    judge = scripted_lm(
        lambda system, messages: str(len(set(messages[-1].split("|")[1:])) == 1), model="scripted/judge"
    )

    def judged(gold, pred):
        return judge(f"{gold.question}|{gold.answer}|{pred.answer}")[0] == "True"

    bench = Bench()
    run = bench.compile(metric=judged, num_threads=8).run
    asked = [messages[-1] for _, messages in judge.engine.requests]
    assert len(asked) == len(set(asked)) == run.spend_by_role["judge"].calls < run.spend.rollouts
    assert run.spend.calls == bench.calls + len(asked)
