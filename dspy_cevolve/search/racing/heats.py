"""A heat runs the champion and a few mixtures of the changes under test, all on one batch of the metric set."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..individual import Individual
from ..protocols import Evaluator, missing
from ..scheduler import gather
from .effects import Effects
from .pool import Pool
from .tuning import Tuning

SETTLED = 0.0002  # a doubt this small is not worth a rollout
BATCHES_TRIED = 40  # in search of one on which the runners are new


@dataclass(frozen=True)
class Heat:
    runners: tuple[Individual, ...]
    batch: range


class Heats:
    def __init__(
        self, evaluator: Evaluator, effects: Effects, pool: Pool, tuning: Tuning, spare: Callable[[], float]
    ) -> None:
        self._evaluator, self._effects, self._pool, self._tuning, self._spare = evaluator, effects, pool, tuning, spare
        self.size = self.batch_size = 0  # of the metric set in use, and of a batch
        self.running: list[Heat] = []
        self._turns = 0

    def next_batch(self) -> range:
        starts = range(0, self.size, self.batch_size)
        start = starts[self._turns % len(starts)]
        self._turns += 1
        return range(start, min(start + self.batch_size, self.size))

    def plan(self, rng: random.Random) -> Heat | None:
        """None if no change is in doubt, if there is no room, or if the runners have used up the examples."""
        spare = self._spare()
        if spare < self.batch_size:
            return None
        doubts = {one: doubt for one in self._pool.changes if (doubt := self._pool.doubt(one)) > SETTLED}
        if not doubts:
            return None
        weights = {one: doubt**self._tuning.focus for one, doubt in doubts.items()}
        entrants = [self._pool.champion]
        for _ in range(3 * self._tuning.runners):  # changes that exclude each other give the same mixtures again
            if len(entrants) < self._tuning.runners and (one := self._mixture(weights, rng)) not in entrants:
                entrants.append(one)
        for _ in range(BATCHES_TRIED):
            batch = self.next_batch()
            runners = [one for one in entrants if self._is_new(one, batch)]
            while missing(self._evaluator, runners, batch) > spare:
                runners.pop()
            if missing(self._evaluator, runners, batch):
                # The seed is run on every example in the end, so at first it is a yardstick that costs nothing.
                first_pass = (self._turns - 1) * self.batch_size < self.size
                return Heat(tuple(dict.fromkeys([*runners, *[self._evaluator.seed] * first_pass])), batch)
        return None

    async def run(self, heat: Heat) -> np.ndarray:
        self.running.append(heat)
        scores = np.array(await gather(self._evaluator.run(one, "metric", heat.batch) for one in heat.runners))
        self.running.remove(heat)
        self._effects.observe(heat.runners, heat.batch, scores)
        return scores

    def _mixture(self, weights: dict[Individual, float], rng: random.Random) -> Individual:
        """About half of the changes, as that tells most about each."""
        count = max(1, min(self._tuning.mixed, rng.getrandbits(len(weights)).bit_count()))
        drawn = sorted(weights, key=lambda one: rng.expovariate(weights[one]))[:count]
        return self._pool.mix(self._pool.changes[one] for one in drawn)

    def _is_new(self, one: Individual, batch: range) -> bool:
        entered = any(heat.batch == batch and one in heat.runners for heat in self.running)
        return not entered and not self._effects.has_score(one, batch)
