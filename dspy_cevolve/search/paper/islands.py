"""The paper's populations."""

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..individual import Group, Individual
from .scores import sample


@dataclass(frozen=True)
class Resident:
    """An individual on one island. Its feedback is kept as a recipe, and paid for only if it becomes a parent."""

    individual: Individual
    score: float  # its individual score
    fitness: float  # the individual score in warm-up, then the smoothed voting score
    minibatch: tuple[int, ...]
    groups: tuple[tuple[Group, float], ...] = ()
    carried: bool = True  # the fitness is still a score from warm-up
    seats: int = 0  # groups that it has sat in

    def rank(self) -> tuple[float, float, int]:
        return self.fitness, self.score, -self.individual.length


class Island:
    """A population, whose residents breed among themselves."""

    def __init__(self, residents: Sequence[Resident]) -> None:
        self.residents = {resident.individual: resident for resident in residents}

    def put(self, resident: Resident) -> None:
        self.residents[resident.individual] = resident

    def sample(self, temperature: float, rng: random.Random, without: Collection[Individual] = ()) -> Resident | None:
        pool = self.others(without)
        return pool[sample([resident.fitness for resident in pool], temperature, rng)] if pool else None

    def fittest(self) -> Resident:
        return max(self.residents.values(), key=Resident.rank)

    def eliminate(self, size: int) -> None:
        while len(self.residents) > size:
            del self.residents[min(self.residents.values(), key=Resident.rank).individual]

    def others(self, without: Collection[Individual]) -> list[Resident]:
        return [resident for individual, resident in self.residents.items() if individual not in without]


def sample_group(islands: Sequence[Island], temperature: float, rng: random.Random) -> Group:
    """One resident of each island. A seat stays empty rather than repeat a member."""
    seated: dict[Individual, Resident] = {}
    for island in islands:
        if resident := island.sample(temperature, rng, without=seated):
            seated[resident.individual] = resident
    return _strongest_first(seated)


def final_group(islands: Sequence[Island]) -> Group:
    """Each island's fittest, or its next if another island has seated that one."""
    seated: dict[Individual, Resident] = {}
    for island in islands:
        if pool := island.others(seated):
            resident = max(pool, key=Resident.rank)
            seated[resident.individual] = resident
    return _strongest_first(seated)


def migrate(islands: Sequence[Island], rate: float, rng: random.Random) -> list[tuple[Individual, int, int]]:
    """With probability `rate`, each island sends a copy of its fittest to the next in the ring."""
    leaving = [(source, island.fittest()) for source, island in enumerate(islands) if rng.random() < rate]
    moves = []
    for source, resident in leaving:
        target = (source + 1) % len(islands)
        if resident.individual not in islands[target].residents:
            islands[target].put(resident)
            moves.append((resident.individual, source, target))
    return moves


def _strongest_first(seated: dict[Individual, Resident]) -> Group:
    return tuple(sorted(seated, key=lambda one: (-seated[one].score, one.length, one.id)))
