import collections
import dataclasses
import datetime as dt
import enum
import json
import sys
import threading
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import dspy
import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dspy_cevolve._util.values import Unencodable, decode, encode

pytestmark = pytest.mark.quick
Pair = collections.namedtuple("Pair", "left right")


class Level(str, enum.Enum):
    LOW = "low"


@dataclasses.dataclass(frozen=True, slots=True)
class Span:
    level: Level
    ends: tuple


class Doubling(pydantic.BaseModel, extra="allow"):
    number: int = pydantic.Field(alias="Number")
    span: Span | None = None

    @pydantic.field_validator("number")
    @classmethod
    def double(cls, number):
        return 2 * number


def again(value):
    return decode(json.loads(json.dumps(encode(value), allow_nan=False)))


CALLS = dspy.ToolCalls.from_dict_list([{"name": "search", "args": {"query": "x"}}])


@pytest.mark.parametrize(
    "value",
    [
        {"$": "tuple", "value": []},
        {(1, 2): b"\xff", None: {3}},
        Decimal("1.50"),
        Fraction(1, 3),
        dt.datetime(2020, 1, 2, 3, tzinfo=dt.timezone.utc),
        [dt.date(2020, 1, 2), dt.time(3, 4), dt.timedelta(1, 2, 3), uuid.UUID(int=5), Path("a/b"), 1j],
        [np.float32(0.1), np.float64(2), np.int8(3), np.True_],
        Pair(1, Level.LOW),
        collections.Counter("aab"),
        Doubling(Number=2, span=Span(Level.LOW, (1, 2)), more=[1]),
        pydantic.RootModel[list[int]]([1]),
        dspy.Image("data:image/png;base64,QUJD"),
        dspy.History(messages=[{"thought": dspy.Reasoning(content="so"), "tool_calls": CALLS}]),
        dspy.Example(question="q", answer=1).with_inputs("question"),
        dspy.Prediction(inner=dspy.Prediction(answer="a")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_come_back_with_their_types(value):
    result = again(value)
    assert result == value and type(result) is type(value) and repr(result) == repr(value)


atoms = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()


@given(st.recursive(atoms, lambda v: st.lists(v) | st.tuples(v, v) | st.dictionaries(atoms, v), max_leaves=8))
def test_any_plain_value_comes_back(value):
    assert repr(again(value)) == repr(value)


def test_sets_are_sorted_and_plain_json_is_unchanged():
    assert encode(set("cab")) == {"$": "set", "value": ["a", "b", "c"]}
    assert encode({"a": ["b", 1, None]}) == {"a": ["b", 1, None]}


def test_a_class_defined_twice_comes_back_as_the_one_in_use():
    def make():
        class Local(pydantic.BaseModel):
            x: int

        return Local(x=1)

    for value in (make(), make()):
        assert type(again(value)) is type(value)


def test_a_class_of_the_saving_script_is_found_under_its_module_name():
    data = {"$": "dataclass", "class": "__main__:Pin", "value": {"number": 4}}

    with pytest.raises(Unencodable, match="Pin"):
        decode(data)
    pin = dataclasses.make_dataclass("Pin", ["number"])
    assert decode(data) == pin(4)


def test_decoding_imports_no_other_module_and_calls_no_other_class():
    for kind, name in [("model", "this:Zen"), ("enum", "pathlib:Path"), ("dataclass", "pathlib:Path"), ("code", "")]:
        with pytest.raises(Unencodable):
            decode({"$": kind, "class": name, "value": "x"})
    assert "this" not in sys.modules


def test_what_cannot_be_stored_is_refused():
    loop = []
    loop.append(loop)
    for value in (threading.Lock(), loop, Span, pydantic.SecretStr("key")):
        with pytest.raises(Unencodable):
            encode(value)
