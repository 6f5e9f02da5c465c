"""What evolves."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from .._util.digest import digest

if TYPE_CHECKING:
    from ..text.bank import Nearest

NO_EXAMPLE = -1  # a demo that came with an ensemble was made from no example of this run
SEEDS_MODEL = ""
Retrieved = tuple[tuple[str, "Nearest"], ...]  # a predictor's name, and the demos that it finds for each input


@dataclass(frozen=True)
class Demo:
    """A demo made from one example of the feedback set."""

    example: int
    steps: tuple[tuple[str, str], ...]  # a predictor's name, and its inputs and outputs as JSON


@dataclass(frozen=True)
class Individual:
    """An instruction for each editable predictor, the demos that the search added, and the model."""

    instructions: tuple[str, ...]
    demos: tuple[Demo, ...] = ()
    nearest: Retrieved = ()
    model: str = SEEDS_MODEL  # or the name of another

    @cached_property
    def id(self) -> str:
        retrieved = [(name, nearest.dump()) for name, nearest in self.nearest]
        return digest(self.instructions, [demo.steps for demo in self.demos], *retrieved, *filter(None, [self.model]))[
            :12
        ]

    @cached_property
    def length(self) -> int:
        demos = sum(len(text) for demo in self.demos for _, text in demo.steps)
        return sum(map(len, self.instructions)) + demos + sum(nearest.length for _, nearest in self.nearest)

    def without_demos(self, names: Collection[str]) -> "Individual":
        """Of these predictors, fixed or retrieved."""
        demos = [Demo(one.example, tuple(step for step in one.steps if step[0] not in names)) for one in self.demos]
        nearest = tuple(pair for pair in self.nearest if pair[0] not in names)
        return replace(self, demos=tuple(demo for demo in demos if demo.steps), nearest=nearest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Individual) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)


Group = tuple[Individual, ...]  # distinct members, strongest first
