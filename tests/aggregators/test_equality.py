"""Equality follows from a field's declared type, and what is not an answer does not vote."""

import dataclasses
import enum
from typing import Annotated, Literal, NamedTuple, Optional

import dspy
import pydantic
import pytest
from typing_extensions import TypedDict

from dspy_cevolve import ConfigError, Consensus, Fieldwise, Weighted
from dspy_cevolve._util.equality import canonical, declared_labels, form_for, match_label
from dspy_cevolve.aggregators import resolve_rule
from dspy_cevolve.aggregators.answers import answer_code
from dspy_cevolve.aggregators.registry import RULES

pytestmark = pytest.mark.quick
Version = Literal["3.1", "3.10"]


class Mood(enum.Enum):
    GLAD = "yes"
    SAD = "no"


class Release(pydantic.BaseModel):
    version: Version
    size: str = "1"


@dataclasses.dataclass
class Build:
    version: Version


class Entry(TypedDict):
    version: Version


class Pair(NamedTuple):
    size: str
    version: Version


class Says(dspy.Module):
    """Declares its output `answer`, and always gives the same fields."""

    def __init__(self, annotation, answer, **others):
        super().__init__()
        self.predict = dspy.Predict(dspy.Signature("text -> answer").with_updated_fields("answer", type_=annotation))
        self.fields = {"answer": answer, **others}

    def forward(self, text):
        return dspy.Prediction(**self.fields)


SHAPES = [
    (Version, lambda version: version),
    (Optional[Version], lambda version: version),  # noqa: UP045
    (Annotated[Version, "a note"] | int, lambda version: version),
    (list[Version], lambda version: [version]),
    (set[Version], lambda version: {version}),
    (tuple[str, Version], lambda version: ("a", version)),
    (dict[str, list[Version]], lambda version: {"a": [version]}),
    (dict[Version, int], lambda version: {version: 1}),
    (Release, lambda version: Release(version=version)),
    (list[Release], lambda version: [{"version": version}]),
    (Build, Build),
    (Entry, lambda version: {"version": version}),
    (Pair, lambda version: Pair("1", version)),
]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("annotation", "shape"), SHAPES)
def test_declared_labels_stay_different_in_every_shape_and_rule(annotation, shape, rule):
    members = [Says(annotation, shape(version)) for version in ("3.1", "3.10", "3.10")]
    result = Consensus(members, rule)(text="?")
    assert result.answer == shape("3.10")
    assert result.ballot.agreement == pytest.approx(2 / 3)


def test_a_function_s_ballot_tells_labels_apart():
    members = [Says(Version, version) for version in ("3.1", "3.10", "3.10")]
    result = Consensus(members, lambda inputs, predictions: predictions[1])(text="?")
    assert [vote.agrees for vote in result.ballot.votes] == [False, True, True]


def test_labels_stay_apart_where_parts_are_merged():
    releases = [Release(version="3.1", size="7"), Release(version="3.10", size="7.0"), Release(version="3.10")]
    result = Consensus([Says(Release, release) for release in releases], "fieldwise")(text="?")
    assert result.answer == Release(version="3.10", size="7.0")

    tags = [["3.1", "a"], ["3.10", "b"], ["3.10", "c"]]
    annotation = list[Literal["3.1", "3.10", "a", "b", "c"]]
    assert Consensus([Says(annotation, some) for some in tags], "set")(text="?").answer == ["3.10"]


def test_a_label_is_no_other_wording_of_a_label():
    rule = resolve_rule(Fieldwise(), types={"answer": list[Literal["refund", "refunds", "late"]]})
    predictions = [dspy.Prediction(answer=tags) for tags in (["refund", "late"], ["refunds"], ["late"])]
    assert rule({}, predictions).answer == ["late"]


def test_free_answers_stay_equal_beside_labels():
    assert form_for(str)("4") == form_for(float)(4.0)
    form = form_for(Release)
    assert form(Release(version="3.1", size="3.1")) == form({"version": "3.1", "size": "3.10"})


def test_labels_that_do_not_collide_keep_the_codes_that_calibrations_hold():
    form = form_for(Literal["Tech_Support", "3.1", "3.10", 7, True])
    for label, saved in (("Tech_Support", "tech support"), (7, "7"), (True, "true")):
        assert answer_code.__wrapped__((form(label),)) == answer_code.__wrapped__((saved,))
    assert canonical(Mood.GLAD) == "yes"


@pytest.mark.parametrize(
    ("annotation", "labels"),
    [
        (Version | None, ("3.1", "3.10")),
        (Literal["a", None] | Literal["b"], ("a", "b")),
        (Mood, (Mood.GLAD, Mood.SAD)),
        (bool, (True, False)),
        (Version | str, ()),
        (list[Version], ()),
        (None, ()),
    ],
)
def test_declared_labels(annotation, labels):
    assert declared_labels(annotation) == labels


@pytest.mark.parametrize(
    ("reply", "labels", "label"),
    [
        (" Tech Support.", ("tech_support", "sales"), "tech_support"),
        ("True", ("true", "false"), "true"),
        ("false", (True, False), False),
        ("2.0", (1, 2), 2),
        ("3.10.", ("3.1", "3.10"), "3.10"),
        ("3.100", ("3.1", "3.10"), None),
        ("us", ("US", "us"), "us"),
        ("Us", ("US", "us"), None),
        ("1", (1, "1"), "1"),
        ("YES", tuple(Mood), Mood.GLAD),
        ("sad", tuple(Mood), Mood.SAD),
        ("other", ("a", "b"), None),
        (None, ("none", "b"), None),
        (["a"], ("a", "b"), None),
    ],
)
def test_the_label_that_a_reply_means(reply, labels, label):
    found = match_label(reply, labels)
    assert (type(found), found) == (type(label), label)


@pytest.mark.parametrize("rule", [*RULES, lambda inputs, predictions: predictions[1]])
def test_log_probabilities_do_not_vote(rule):
    answers = enumerate(["spam", "ham", "ham"])
    members = [Says(str, answer, logprobs=[{"token": answer, "logprob": -index}]) for index, answer in answers]
    result = Consensus(members, rule)(text="?")
    assert (result.answer, result.ballot.agreement) == ("ham", pytest.approx(2 / 3))


@pytest.mark.parametrize("rule", RULES)
def test_tool_calls_are_compared_without_their_ids(rule):
    def call(number, city):
        one = dspy.ToolCalls.ToolCall(id=f"call_{number}", name="weather", args={"city": city})
        return Says(dspy.ToolCalls, dspy.ToolCalls(tool_calls=[one]))

    result = Consensus([call(1, "Rome"), call(2, "Oslo"), call(3, "Oslo")], rule)(text="?")
    (winner,) = result.answer.tool_calls
    assert (winner.id, winner.args, result.ballot.agreement) == ("call_2", {"city": "Oslo"}, pytest.approx(2 / 3))


def test_a_subclass_of_weighted_that_changes_the_vote_is_refused():
    class Last(Weighted):
        def __call__(self, inputs, predictions):
            return predictions[-1]

    with pytest.raises(ConfigError, match=r"Last overrides __call__.*not supported"):
        Consensus([Says(str, "a")], Last())


def test_a_prediction_inside_an_answer_is_compared_without_its_log_probabilities():
    assert canonical(dspy.Prediction(label="a", logprobs=[-1])) == canonical(dspy.Prediction(label="A"))
