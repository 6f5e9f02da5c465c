"""What the voting rules have in common."""

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, TypeVar

import dspy

from .._util.equality import canonical
from ..errors import ConfigError, VoteError
from .answers import medoid, plurality, voting_fields
from .trust import Trust

T = TypeVar("T")
Aggregator = Callable[[dict[str, Any], list[dspy.Prediction]], dspy.Prediction]
Fields = str | Iterable[str] | None
# A list of answers or of predictions is in the members' order. Where a method says so, None marks a member that failed.
Predictions = Sequence[dspy.Prediction | None]

_UNSEEN = ("an answer", "that no member has given")


class Rule:
    """An answer that more than half of the members give wins; `decide` settles the other cases.

    The class attributes tell the rest of the package how a rule behaves, so that nothing has to test its type.
    """

    name: ClassVar[str]
    options: ClassVar[tuple[str, ...]] = ()  # the arguments that are saved, beside `fields`
    copied_with_program = True  # it holds what its ensemble has learned, so two ensembles never share one
    custom = False  # the user's code, of which nothing is known
    uses_model = False
    returns_member = False  # the result is always one member's own prediction
    counts_answers = False  # and `leader` names that member, from the answers alone
    learns = False  # it takes a `trust` from calibration
    skip_empty = False  # an empty answer abstains
    lm: Any = None
    trust: Trust | None = None
    types: Mapping[str, Any] = MappingProxyType({})  # the annotation of each output field; not saved

    def __init__(self, fields: Fields = None) -> None:
        self.fields = field_names(fields)

    def __call__(self, inputs: Mapping[str, Any], predictions: Sequence[dspy.Prediction]) -> dspy.Prediction:
        if not predictions:
            raise VoteError("There is no prediction to vote on.")
        answers = [self.answer(prediction) for prediction in predictions]
        if not self.counts_answers and self.settled(answers, 0):
            return predictions[plurality(answers)]
        return self.decide(inputs, predictions, answers)

    def vote(self, inputs: Mapping[str, Any], predictions: Predictions) -> Any:
        """The result of asking the first members, with None for those that failed."""
        return self(inputs, given(predictions))

    def decide(
        self, inputs: Mapping[str, Any], predictions: Sequence[dspy.Prediction], answers: Sequence[Hashable]
    ) -> dspy.Prediction:
        raise NotImplementedError

    def leader(self, inputs: Mapping[str, Any], answers: Sequence[Hashable]) -> int:
        """The member that wins, or whose answer is likely to be nearest to the result. Some answers may be None."""
        voted = given(answers)
        commonest = voted[plurality(voted)]
        return answers.index(commonest if 2 * voted.count(commonest) > len(voted) else voted[medoid(voted)])

    def settled(self, answers: Sequence[Hashable], waiting: int) -> bool:
        """Whether the leader wins, whatever `waiting` weaker members say and even if they fail. Some may be None."""
        voted = given(answers)
        return bool(voted) and 2 * voted.count(voted[plurality(voted)]) > len(voted) + waiting

    def could_settle(self, answers: Sequence[Hashable], joining: int, waiting: int) -> bool:
        """Whether the vote is settled if the next `joining` members all give the right one of the possible answers."""
        choices = {*given(answers), _UNSEEN}
        return any(self.settled([*answers, *[choice] * joining], waiting) for choice in choices)

    def can_stop(self, answers: Sequence[Hashable]) -> bool:
        """Whether the result from these answers alone is the leader's own prediction."""
        return self.settled(answers, 0)

    def answer(self, prediction: dspy.Prediction) -> Hashable:
        """The voting fields in a form that equal answers share."""
        return tuple([self.form(prediction.get(name), self.types.get(name)) for name in self.names(prediction)])

    def read(self, prediction: dspy.Prediction | None) -> Hashable:
        """A member's answer, or None if it failed or the rule's `key` cannot read it."""
        try:
            return None if prediction is None else self.answer(prediction)
        except Exception:
            return None

    def read_fields(self, values: Any, names: Sequence[str]) -> Hashable:
        """Such as an example's labels, in the form of an answer. None unless it has each of these fields."""
        if values is None or not names or not all(name in values for name in names):
            return None
        return self.read(dspy.Prediction({name: values[name] for name in names}))

    def form(self, value: Any, annotation: Any = None) -> Hashable:
        return canonical(value, annotation)

    def names(self, prediction: dspy.Prediction) -> Sequence[str]:
        return self.fields or sorted(voting_fields(prediction.keys()))

    def backs(self, prediction: dspy.Prediction, result: dspy.Prediction) -> bool:
        return self.answer(prediction) == self.answer(result)

    def field_backers(self, result: dspy.Prediction, predictions: Sequence[dspy.Prediction]) -> dict[str, int]:
        """For a result that was put together from parts, how many members back each part, by its path."""
        return {}

    def trusting(self, trust: Trust | None) -> "Rule":
        """The rule with what calibration has learned, if it learns."""
        if trust is None:
            return self
        rule = copy.copy(self)
        rule.trust = trust
        return rule

    def adopt(self, settings: Mapping[str, Any]) -> None:
        """Take from a run's or a file's settings those that the user left open."""

    def dump(self) -> dict[str, Any]:
        """The settings as JSON. Of a user's function only the name is kept, and of an LM nothing."""
        options = {name: getattr(self, name) for name in self.options}
        return {"name": self.name, **options, "fields": list(self.fields) if self.fields else None}

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in ("fields", *self.options))
        return f"{type(self).__name__}({settings})"


class FieldRule(Rule):
    """A rule that settles each field apart, so that its result may be no member's."""

    def merge(self, inputs: Mapping[str, Any], name: str, values: list[Any]) -> Any:
        raise NotImplementedError

    def decide(
        self, inputs: Mapping[str, Any], predictions: Sequence[dspy.Prediction], answers: Sequence[Hashable]
    ) -> dspy.Prediction:
        merged = {name: self.merge(inputs, name, values) for name, values in self.values(predictions).items()}
        result = predictions[0].copy(**merged)
        answer = self.answer(result)
        return predictions[answers.index(answer)] if answer in answers else result

    def values(self, predictions: Sequence[dspy.Prediction]) -> dict[str, list[Any]]:
        """The members' values of each voting field that any of them has."""
        found = {name: [one[name] for one in predictions if name in one] for name in self.names(predictions[0])}
        return {name: values for name, values in found.items() if values}

    def field_backers(self, result: dspy.Prediction, predictions: Sequence[dspy.Prediction]) -> dict[str, int]:
        if any(self.backs(prediction, result) for prediction in predictions):
            return {}
        return self.all_backers(result, predictions)

    def all_backers(self, result: dspy.Prediction, predictions: Sequence[dspy.Prediction]) -> dict[str, int]:
        counts: dict[str, int] = {}
        for name, values in self.values(predictions).items():
            counts.update(self.count_backers(name, result.get(name), values, self.types.get(name)))
        return counts

    def count_backers(self, name: str, merged: Any, values: list[Any], annotation: Any) -> dict[str, int]:
        """How many of the members' values back the merged value of one field, or each of its parts."""
        return {name: [self.form(value, annotation) for value in values].count(self.form(merged, annotation))}


def given(items: Sequence[T | None]) -> list[T]:
    """The answers or predictions of the members that did not fail."""
    return [item for item in items if item is not None]


def commonest(values: Sequence[Any], annotation: Any) -> Any:
    return values[plurality([canonical(value, annotation) for value in values])]


def function_name(function: Any) -> str:
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)


def field_names(fields: Fields) -> tuple[str, ...] | None:
    if fields is None:
        return None
    names = (fields,) if isinstance(fields, str) or not isinstance(fields, Iterable) else tuple(fields)
    if not all(isinstance(name, str) and name for name in names):
        raise ConfigError(f"fields must be the names of output fields, such as ['answer']; got {fields!r}.")
    return (tuple(sorted(names)) if isinstance(fields, set | frozenset) else names) or None
