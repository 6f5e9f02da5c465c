"""The default strategy: the paper's islands and two stages, spending only where a result can change a decision."""

import math
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._util.checks import check_count
from ..individual import Group, Individual
from ..protocols import Evaluator, Forecast, SearchObserver, StopReason, missing, seeded_rng
from ..result import Choice, is_perfect
from ..scheduler import run_tasks
from .breeding import Breeder
from .effects import Effects
from .finals import Finals
from .heats import Heat, Heats
from .lessons import Lessons
from .pool import Pool
from .tuning import Tuning

FINALISTS = 8
SEED_FILLER = 48  # examples on which the seed is run when a heat has no runners
LARGE = 1000  # rollouts of search, from which batches are twice as long
BATCH = 6
DRAFT_DELAY = 2.5  # turns of all lanes that pass while a child is made
HEAT_ROOM = 150  # rollouts of search for each heat in progress, so that a small run still learns as it goes


@dataclass(frozen=True)
class Racing:
    """Tests many children in each rollout, and each only for as long as its worth is in doubt.

        CEvolve(metric, strategy=Racing(max_demos=0))  # edit instructions only

    `max_demos` is the most worked examples that a member may gain, beyond the program's own demos.
    """

    max_demos: int = 8

    def __post_init__(self) -> None:
        check_count("max_demos", self.max_demos, 0)


class RacingSearch:
    def __init__(
        self,
        settings: Racing,
        evaluator: Evaluator,
        observer: SearchObserver,
        num_islands: int,
        seed: int,
        tuning: Tuning | None = None,
    ) -> None:
        self.evaluator, self.observer, self.islands = evaluator, observer, num_islands
        self.tuning = tuning = tuning or Tuning()
        self.rng = seeded_rng(seed, "racing")
        self.effects = Effects(
            evaluator.seed, {"edit": tuning.spread, "examples": 2 * tuning.spread}, learn=tuning.learn
        )
        self.pool = Pool(evaluator, observer, self.effects, tuning, num_islands)
        self.heats = Heats(evaluator, self.effects, self.pool, tuning, self._spare)
        self.lessons = Lessons(evaluator, tuning.failures, num_islands)
        self.breeder = Breeder(
            evaluator,
            self.effects,
            self.pool,
            self.heats,
            self.lessons,
            settings.max_demos,
            lambda n: self._spare() >= n,
        )
        self.kept = 0.0  # of the lab's room, for the finals
        self.search = 0.0  # and for the search
        self.tested_before = 0.0  # the breeder's count when the budget was last raised
        self.unscored = 0  # the last examples, on which the seed is run late to fill idle slots
        self.lanes = 0  # that run the metric set
        self.seed_beaten = False  # by a champion, which then stands as the best so far
        self.result: Choice | None = None
        self.perfect: Individual | None = None

    def forecast(self) -> Forecast:
        self._plan()
        edits = max(0.0, self.search) * (1 - self.tuning.closing) / self._room_a_child()
        votes = self.heats.size * (self.islands > 1)
        other = (edits * self.evaluator.edit_cost() if edits else 0) + votes * self.evaluator.vote_cost()
        return Forecast(max(0.0, self.evaluator.remaining_rollouts() - other), edits, votes)

    async def run(self) -> StopReason:
        evaluator = self.evaluator
        self._plan()
        if self.result and is_perfect(self.result.score):
            return "perfect"
        if is_perfect(np.nanmin(evaluator.cached_scores(evaluator.seed, "metric"), initial=1)) and is_perfect(
            await self._score_seed()
        ):
            return "perfect"
        if self.result and self.kept < self.heats.size:
            return "budget"  # raised by too little to score a new champion
        await run_tasks(self._next_lane)
        await self._score_seed()
        earlier, result = self.result, await self._finals()
        if earlier and earlier.examples == result.examples and earlier.score >= result.score:
            result = earlier  # a raised budget must not make things worse
            self.observer.on_best_group(result.group, result.examples)
        self.result = result
        if is_perfect(result.score):
            return "perfect"
        if not self.breeder.testing:
            return "budget"
        return "stalled" if self.breeder.spent else "finished"

    def _plan(self) -> None:
        """Set aside what scoring the seed and the final group takes, and leave the rest to the search."""
        evaluator, heats = self.evaluator, self.heats
        scored = int((~np.isnan(evaluator.cached_scores(evaluator.seed, "metric"))).sum())
        room, each = evaluator.remaining_rollouts() + scored, self.islands + 1 + evaluator.vote_cost()
        size = evaluator.metric_size if each * evaluator.metric_size <= 0.8 * room else int(0.5 * room / each)
        size = heats.size = max(heats.size, min(evaluator.metric_size, max(size, scored)))
        # On a tiny budget the finals seat fewer members, rather than leave nothing to make them with.
        self.kept = min(size * (each - 1), max(room - size - 2 * self.islands * BATCH, 0.6 * (room - size)))
        self.unscored, self.search = size - scored, room - size - self.kept
        self.tested_before = self.breeder.testing
        heats.batch_size = heats.batch_size or BATCH * (1 + (self.search >= LARGE))

    def _spare(self) -> float:
        rest = range(self.heats.size - self.unscored, self.heats.size)
        return self.evaluator.remaining_rollouts() - self.kept - missing(self.evaluator, [self.evaluator.seed], rest)

    def _room_a_child(self) -> float:
        """A larger budget goes equally into more children and into testing each of them better."""
        return self.tuning.pace * math.sqrt(max(self.search, 100)) + self.evaluator.edit_cost()

    def _next_lane(self) -> Coroutine[Any, Any, None] | None:
        if self.perfect is not None:
            return None
        tuning, spare = self.tuning, self._spare()
        self.pool.stage = "voting" if spare < (1 - tuning.warmup) * self.search else "warmup"
        if self._children_due(spare) and (lane := self._iteration(spare)):
            return lane
        if self.lanes >= self._most_lanes():
            return None
        if heat := self.heats.plan(self.rng):
            return self._in_lane(self._race(heat))
        if not self.breeder.busy and not self.lanes and (lane := self._iteration(spare)):
            return lane
        return self._in_lane(self._score_seed(SEED_FILLER)) if self.unscored else None

    def _children_due(self, spare: float) -> bool:
        """Children are made ahead of their testing, so that the pool is full from the start."""
        each = self._room_a_child()
        ahead = min(self.search / 2, self.tuning.pool * each * 2 / 3)
        allowed = min(self.search - spare + ahead, (1 - self.tuning.closing) * self.search)
        in_time = spare >= DRAFT_DELAY * self._most_lanes() * self.tuning.runners * self.heats.batch_size
        wanted = self.breeder.testing - self.tested_before < allowed / each
        return in_time and wanted and self.breeder.busy < self.tuning.pool

    def _most_lanes(self) -> float:
        return min(self.tuning.heats, max(1, self.search // HEAT_ROOM))

    def _iteration(self, spare: float) -> Coroutine[Any, Any, None] | None:
        """Until there are children enough for a group, one is made even if it cannot be tested."""
        if len(self.pool.changes) + self.breeder.busy >= self.islands:
            spare -= 2 * self.heats.batch_size + self.breeder.busy * min(self.evaluator.edit_cost(), self.search)
        if not (operators := self.breeder.choose(self.islands, spare, self.rng, frugal=self.search < LARGE)):
            return None
        self.pool.iteration += 1
        parted = spare >= self.islands * self.lessons.batch
        seats = self._seats() if parted else (self.pool.champion,) * self.islands
        # With fewer than three different members the strongest decides every vote.
        group = tuple(dict.fromkeys(seats)) if len(set(seats)) > 2 else ()
        self._report(seats)
        return self.breeder.breed(operators, seats, group, self.rng)

    def _seats(self) -> Group:
        """Each island's fittest: in warm-up the champion, and then a neighbour of it on every island but one."""
        seats = self.pool.ranked()[: self.islands] if self.pool.stage == "voting" else []
        for island, one in enumerate(seats):
            self.pool.seat(one, island)
        return (*seats, *[self.pool.champion] * (self.islands - len(seats)))

    def _report(self, seats: Group) -> None:
        seed = float(np.nanmean(self.evaluator.cached_scores(self.evaluator.seed, "metric")))
        fittest = [(one, seed if (level := self.effects.level(one)) is None else level) for one in seats]
        self.observer.on_iteration(self.pool.stage, self.pool.iteration, fittest)

    async def _in_lane(self, work: Coroutine[Any, Any, Any]) -> None:
        self.lanes += 1
        await work
        self.lanes -= 1

    async def _score_seed(self, count: int | None = None) -> float:
        """On `count` more examples, or on all; returns its score on those handed out so far."""
        self.unscored = 0 if count is None else max(0, self.unscored - count)
        examples = range(self.heats.size - self.unscored)
        score = float((await self.evaluator.run(self.evaluator.seed, "metric", examples)).mean())
        if not self.seed_beaten and self.result is None:
            self.observer.on_best_group((self.evaluator.seed,), examples)
        return score

    async def _race(self, heat: Heat) -> None:
        champion = self.pool.champion
        await self.heats.run(heat)
        for child in self.pool.decide():
            self.breeder.adopted(child)
        if champion != self.evaluator.seed:
            await self._check(champion)

    async def _check(self, champion: Individual) -> None:
        """Keep a best so far, for a run that is stopped; and test to the end a champion that has not failed once."""
        evaluator = self.evaluator
        while True:
            known = evaluator.cached_scores(champion, "metric")[: self.heats.size]
            examples, rest = np.flatnonzero(~np.isnan(known)).tolist(), np.flatnonzero(np.isnan(known)).tolist()
            if not examples or not is_perfect(known[examples].min()) or self.perfect is not None:
                break
            if not rest:
                self.perfect = champion
            elif self._spare() >= len(rest[: len(examples)]):
                await evaluator.run(champion, "metric", rest[: len(examples)])
            else:
                break
        # The seed is scored on every example in the end, so this costs nothing extra.
        if (
            examples
            and known[examples].sum() > (await evaluator.run(evaluator.seed, "metric", examples)).sum()
            and not self.result
        ):
            self.seed_beaten = True
            self.observer.on_best_group((champion,), examples)

    async def _finals(self) -> Choice:
        pool = self.pool
        if self.breeder.testing:
            pool.stage, pool.iteration = "voting", pool.iteration + 1
            self._report(self._seats())
        finalists = [self.perfect] if self.perfect else pool.ranked()[: max(FINALISTS, self.islands)]
        leads = {one: self.effects.gain(pool.champion, one) for one in finalists}
        result = await Finals(self.evaluator, self.observer, leads, self.islands, self.heats.size, pool.seat).run()
        for change in pool.changes.values():
            pool.record(change.child, kept=False)
        return result
