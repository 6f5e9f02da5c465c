"""Whether an ensemble is still what was calibrated: a check that is cheap enough for every answer."""

from collections.abc import Sequence
from typing import Any

import dspy

from ..aggregators import as_rule
from ..program.copying import all_predictors
from ..program.nearest import nearest_of
from .settings import is_private

_NO_EFFECT = ("timeout", "num_retries", "cache")  # on what a model answers


class Watch:
    """Holds the objects that the prompts and the rule were made of. Copies of a program share those."""

    def __init__(self, members: Sequence[dspy.Module], aggregator: Any) -> None:
        self.prompts = _prompt_parts(members)
        self.rule = as_rule(aggregator).dump()
        self.function, self.key = _own_code(aggregator)

    def change(self, members: Sequence[dspy.Module], aggregator: Any) -> str:
        """What has changed, as the subject of a sentence; empty if nothing has."""
        parts = _prompt_parts(members)
        if len(parts) != len(self.prompts) or not all(map(_same, parts, self.prompts)):
            return "the members' prompts or settings have"
        if as_rule(aggregator).dump() != self.rule or _own_code(aggregator) != (self.function, self.key):
            return "the aggregator has"
        return ""


def _own_code(aggregator: Any) -> tuple[Any, Any]:
    return aggregator if as_rule(aggregator).custom else None, getattr(aggregator, "key", None)


def _prompt_parts(members: Sequence[dspy.Module]) -> list[Any]:
    parts: list[Any] = []
    for member in members:
        for predictor in all_predictors(member).values():
            parts += [predictor.signature, predictor.signature.__doc__, nearest_of(predictor)]
            parts += [part for demo in predictor.demos for item in demo.items() for part in item]
            for name, value in predictor.config.items():
                if name not in _NO_EFFECT and not is_private(name, value):
                    parts += [name, value]
    return parts


def _same(first: Any, second: Any) -> bool:
    return first is second or (type(first) is type(second) and type(first) in (str, int, float) and first == second)
