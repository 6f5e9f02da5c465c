"""A user's own aggregator, behind the interface of the built-in rules."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import dspy

from .rule import Rule, function_name


class Custom(Rule):
    """Wraps a function, or a subclass of a rule, which may vote otherwise than its base. Every member is asked."""

    name = "custom"
    custom = True

    def __init__(self, function: Any, types: Mapping[str, Any] | None = None) -> None:
        self.function = function
        self._reader = function if isinstance(function, Rule) else Rule()
        super().__init__(self._reader.fields)
        self.types = dict(self._reader.types if types is None else types)
        self.uses_model = getattr(function, "uses_model", False)
        self.lm = getattr(function, "lm", None)
        self.__name__ = function_name(function)  # for messages

    def __call__(self, inputs: Mapping[str, Any], predictions: Sequence[dspy.Prediction]) -> Any:
        return self.function(inputs, predictions)

    def settled(self, answers: Sequence[Hashable], waiting: int) -> bool:
        return False

    def answer(self, prediction: dspy.Prediction) -> Hashable:
        self._reader.types = self.types
        return self._reader.answer(prediction)

    def backs(self, prediction: dspy.Prediction, result: dspy.Prediction) -> bool:
        """The function may add fields or drop some, so only those on both sides are compared."""
        shared = [name for name in prediction.keys() if name in result]  # noqa: SIM118
        theirs, ours = (dspy.Prediction({name: side[name] for name in shared}) for side in (prediction, result))
        return bool(shared) and super().backs(theirs, ours)

    def dump(self) -> dict[str, Any]:
        state: dict[str, Any] = {"name": self.name, "function": self.__name__}
        if self._reader is self.function:
            state["fields"] = list(self.fields) if self.fields else None
        return state
