import enum
from typing import Literal

import dspy
import pydantic
import pytest
from dspy.utils.exceptions import AdapterParseError

from dspy_cevolve.local import PlainAdapter
from tests.support.scripted import scripted_lm

pytestmark = pytest.mark.quick


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Person(pydantic.BaseModel):
    name: str
    age: int


Mood = Literal["good", "very good", "bad"]


def ask(program, reply, **inputs):
    lm = scripted_lm(lambda system, messages: reply)
    with dspy.context(lm=lm, adapter=PlainAdapter()):
        return program(**inputs), lm.engine.requests


def typed(annotation):
    return dspy.Predict(
        dspy.Signature({"text": (str, dspy.InputField()), "out": (annotation, dspy.OutputField())}, "Go.")
    )


def test_prompt_is_the_instruction_the_labels_and_demos_as_turns():
    program = typed(Mood)
    program.demos = [dspy.Example(text="Fine", out="good"), {"text": "no answer"}, {"text": "Ugh", "out": "bad"}]
    _, requests = ask(program, "Out: bad", text="Meh")
    assert requests == [
        (
            "Go.\nThe out is one of good, very good, bad.",
            ["Text: Fine", "Out: good", "Text: Ugh", "Out: bad", "Text: Meh"],
        )
    ]


@pytest.mark.parametrize(
    ("annotation", "reply", "value"),
    [
        (Mood, "very good", "very good"),
        (Mood, "**Out:** Very Good.", "very good"),
        (Mood, "Let me see.\nout: it is bad\nThat is not good.", "bad"),
        (Literal["C", "C++"], "Out: C++.", "C++"),
        (Literal[1, 2], "Out: 2", 2),
        (Colour, "Out: Blue", Colour.BLUE),
        (bool, "Out: yes", True),
        (bool, "false", False),
        (int, "Out: about -1,200.", -1200),
        (float, "Out: 1.5e3", 1500.0),
        (str, "Out: two\nlines: here", "two\nlines: here"),
        (list[str], 'Out: ["a, b", "c"]', ["a, b", "c"]),
        (list[str], "Out:\n- a, b\n- c", ["a, b", "c"]),
        (list[int], "Out: 1, 2", [1, 2]),
        (Person, 'Out: {"name": "Ann", "age": 31}', Person(name="Ann", age=31)),
    ],
)
def test_reads_replies_of_any_lm(annotation, reply, value):
    assert ask(typed(annotation), reply, text="x")[0].out == value


@pytest.mark.parametrize(
    ("annotation", "reply"),
    [(Mood, "good or bad"), (Mood, "goodness"), (int, "3 or 4"), (int, "2.5"), (bool, "maybe"), (Person, "{}")],
)
def test_does_not_guess(annotation, reply):
    with pytest.raises(AdapterParseError):
        ask(typed(annotation), reply, text="x")


def test_chain_of_thought_with_several_inputs_and_labelled_demos():
    program = dspy.ChainOfThought("background, user_question -> answer: int")
    program.predict.demos = [{"background": "b", "user_question": "q", "answer": 1}]
    prediction, [(system, messages)] = ask(program, "Add.\nCarry.\nAnswer: 12", background="sums", user_question="5+7")
    assert (str(prediction.reasoning), prediction.answer) == ("Add.\nCarry.", 12)
    assert messages == ["Background: b\nUser question: q", "Answer: 1", "Background: sums\nUser question: 5+7"]
    assert system.endswith('Reply with "Plan:", then "Answer:", each starting a line.')


def test_a_missing_field_is_an_error():
    with pytest.raises(AdapterParseError):
        ask(dspy.Predict("text -> title, summary"), "Title: only this", text="x")
