"""The middle number wins."""

from collections.abc import Mapping
from typing import Any

from .._util.equality import as_number
from .rule import FieldRule, commonest


class Median(FieldRule):
    """The middle value of each field; of two middle values, the stronger member's.

        Median(fields=["price"])

    Values that are not finite numbers are left out. A field with no number goes to its commonest value.
    """

    name = "median"

    def merge(self, inputs: Mapping[str, Any], name: str, values: list[Any]) -> Any:
        numbers = [as_number(value) for value in values]
        ordered = sorted(number for number in numbers if number is not None)
        if not ordered:
            return commonest(values, self.types.get(name))
        middle = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]
        central = [value for value, number in zip(values, numbers, strict=True) if number in middle]
        return commonest(central, self.types.get(name)) if middle[0] == middle[1] else central[0]
