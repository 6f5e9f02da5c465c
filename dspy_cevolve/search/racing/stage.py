"""What differs between warm-up and the voting stage: who breeds, who races, and who takes a seat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ..individual import Group, Individual


@dataclass(frozen=True)
class Race:
    """One step of a challenger's race for an island's seat: it, or the member that it challenges, is run."""

    challenger: Individual
    island: int
    entrant: Individual
    examples: tuple[int, ...]


class Stage(Protocol):
    """Warm-up or the voting stage."""

    name: str
    reason_to_drop: str

    def parent(self, index: int) -> tuple[Individual, Group]:
        """Of the island's next child, and the group whose failures that is to be written from."""

    def next_race(self, running: Sequence[Race], batch: int, spare: float, *, overlap: bool) -> Race | None:
        """With `overlap`, a challenger may be given its next step before its last one has come back."""

    async def judge(self, race: Race) -> None:
        """Once it has been run, give the seats to those who now deserve them."""

    def cost_of_judging(self, batch: int) -> float:
        """The rollouts that must be left for a new child to be worth making."""

    def weakest_first(self, index: int) -> list[Individual]:
        """The residents that the island could do without."""

    def is_perfect(self) -> bool: ...

    def is_measured(self) -> bool:
        """Whether the scores are known that `fittest` rests on."""

    def fittest(self) -> list[tuple[Individual, float]]:
        """Each island's best, and its fitness."""
