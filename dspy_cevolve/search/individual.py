"""What evolves."""

from dataclasses import dataclass
from functools import cached_property

from .._util.digest import digest

NO_EXAMPLE = -1  # a demo that came with an ensemble was made from no example of this run


@dataclass(frozen=True)
class Demo:
    """A demo made from one example of the feedback set."""

    example: int
    steps: tuple[tuple[str, str], ...]  # a predictor's name, and its inputs and outputs as JSON


@dataclass(frozen=True)
class Individual:
    """An instruction for each editable predictor, and the demos that the search added."""

    instructions: tuple[str, ...]
    demos: tuple[Demo, ...] = ()

    @cached_property
    def id(self) -> str:
        return digest(self.instructions, [demo.steps for demo in self.demos])[:12]

    @cached_property
    def length(self) -> int:
        return sum(map(len, self.instructions)) + sum(len(text) for demo in self.demos for _, text in demo.steps)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Individual) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)


Group = tuple[Individual, ...]  # distinct members, strongest first
