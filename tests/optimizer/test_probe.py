"""What the first rollouts show: which fields the metric reads, and whether demos can be had."""

import base64
import random

import dspy
import pytest

from dspy_cevolve import Budget
from dspy_cevolve.program.template import ProgramTemplate
from tests.support.topics import Bench, answer, examples, seed_program

pytestmark = pytest.mark.quick
SMALL = Budget(rollouts=150)


def explained(system, messages):
    words = random.Random(system + messages[-1]).choices(["because", "since", "the", "facts", "show", "so"], k=60)
    return f"{answer(system, messages)}<why>{' '.join(words)}</why>"


@pytest.mark.parametrize(
    ("metric", "fields"),
    [
        (lambda example, prediction: example.truth == prediction.answer, ("answer",)),
        (lambda example, prediction: example.truth == prediction.get("answer") and bool(prediction["why"]), None),
        (lambda example, prediction: example.truth in prediction.toDict().values(), None),
    ],
)
def test_the_vote_is_on_what_the_metric_reads(metric, fields):
    rows = [dspy.Example(question=one.question, truth=one.answer).with_inputs("question") for one in examples(32)]
    program = dspy.Predict(dspy.Signature("question -> answer, why", "Answer the question. Know ants. Know bees."))
    ensemble = Bench(explained).compile(program, metric=metric, trainset=rows[:16], valset=rows[16:], budget=SMALL)
    assert ensemble.aggregator.fields == (fields or ("answer", "why"))
    assert not (fields and ensemble.aggregator.uses_model)


class OwnDemos(dspy.Module):
    def __init__(self):
        self.reply = seed_program()

    def forward(self, question):
        return self.reply(question=question, demos=[])


def with_input(kind, value):
    """A program with a further input, and a function that gives each example its value."""
    signature = seed_program().signature.prepend("extra", dspy.InputField(), kind)
    return dspy.Predict(signature), lambda one: one.copy(extra=value(one.question)).with_inputs("question", "extra")


def picture(text):
    return dspy.Image("data:image/png;base64," + base64.b64encode(text.encode() * 300).decode())


@pytest.mark.parametrize(
    ("program", "extend", "reason"),
    [
        (OwnDemos(), lambda one: one, "other demos"),
        (*with_input(str, lambda text: f"{text}. " * 300), "extra makes a demo longer"),
        (*with_input(dspy.Image, picture), "extra makes a demo longer"),
        (*with_input(dspy.History, lambda text: dspy.History(messages=[])), "History"),
    ],
)
def test_where_demos_cannot_be_had_no_child_has_any_and_a_note_says_why(program, extend, reason, monkeypatch):
    built, build = [], ProgramTemplate.build
    monkeypatch.setattr(ProgramTemplate, "build", lambda self, one: built.append(one) or build(self, one))
    rows = [extend(one) for one in examples(32)]
    ensemble = Bench().compile(program, trainset=rows[:16], valset=rows[16:], budget=SMALL)
    assert len(set(built)) > 1
    assert not any(one.demos for one in built)
    assert sum("gets no demos" in note and reason in note for note in ensemble.run.notes) == 1


def test_a_program_that_can_have_demos_gets_no_such_note():
    assert not any("gets no demos" in note for note in Bench().compile(budget=SMALL).run.notes)
