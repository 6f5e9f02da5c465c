"""The paper's Algorithms 2 and 3."""

from dataclasses import dataclass, replace
from typing import ClassVar

from ..individual import Group
from ..protocols import Evaluator, Forecast, MutationRequest, Origin, Search, SearchObserver, StopReason, seeded_rng
from ..result import is_perfect
from ..scheduler import gather
from .islands import Island, Resident, final_group, migrate, sample_group
from .result import choose_result
from .schedule import GROUPS_SHOWN, Schedule
from .scores import ema, group_scores, voting_score
from .settings import PaperSettings

MOST_FAILED_ITERATIONS = 5  # in a row with no new individual, after which a stage gives up


@dataclass(frozen=True)
class Paper(PaperSettings):
    """C-Evolve as published. The schedule shrinks to fit the budget; in full it takes about 90,000 rollouts.

        CEvolve(metric, strategy=Paper(), budget=Budget(rollouts=100_000))

    The paper's ablations: `warmup_iterations=0`, `smoothing="average"`, `voting_score="max"`. Its AlphaEvolve
    baseline is `voting_iterations=0`.
    """

    has_schedule: ClassVar[bool] = True  # so it says itself whether a budget cut it short
    votes_as_published: ClassVar[bool] = True  # the paper's rules, and its lots where there is no majority
    confirms: ClassVar[bool] = False
    max_demos: ClassVar[int] = 0
    classifier: ClassVar[bool] = False
    keeps_text: ClassVar[bool] = True
    revision: ClassVar[int] = 1  # raise it when stored runs can no longer be replayed

    def start(self, evaluator: Evaluator, observer: SearchObserver, num_islands: int, seed: int) -> Search:
        return PaperSearch(self, evaluator, observer, num_islands, seed)


class PaperSearch:
    """One run of `Paper`. `_warm_up` is Algorithm 2, and `_voting_stage` is Algorithm 3."""

    def __init__(
        self, settings: PaperSettings, evaluator: Evaluator, observer: SearchObserver, num_islands: int, seed: int
    ) -> None:
        self.settings, self.evaluator, self.observer = settings, evaluator, observer
        self.num_islands, self.random_seed = num_islands, seed
        self.schedule = Schedule(settings, evaluator, num_islands)
        self.islands: list[Island] = []
        self.examples = range(0)  # the validation set, or as much of it as the budget allows
        self.stage = "warmup"
        self.iteration = 0
        self.failed_iterations = 0  # in a row
        self.seen = set(evaluator.initial_group)

    def forecast(self) -> Forecast:
        return self.schedule.forecast()

    async def run(self) -> StopReason:
        if not self.islands:
            await self._seed_islands()
        if self.iteration == 0 and is_perfect(self.islands[0].fittest().score):
            await self._choose_result(exact=True)
            return "perfect"
        if self.stage == "warmup":
            await self._warm_up(self.schedule.warmup_iterations(len(self.examples)))
        last = self.settings.warmup_iterations + self.settings.voting_iterations
        if self.settings.voting_iterations:
            if self._is_stalled() and self.stage == "warmup":  # feedback on groups may yet bring new children
                last = self.iteration + self.settings.voting_iterations
                self.failed_iterations = 0
            await self._voting_stage(last)
        await self._choose_result(exact=True)
        if self._is_stalled() or (self.iteration > 0 and len(self.seen) == len(self.evaluator.initial_group)):
            return "stalled"
        return "finished" if self.iteration >= last else "budget"

    async def _warm_up(self, last: int) -> None:
        while self._may_continue(last, voting=False):
            await self._evolve()
            self._migrate_and_eliminate()
            await self._report()

    async def _voting_stage(self, last: int) -> None:
        while self._may_continue(last, voting=True):
            self.stage = "voting"
            await self._evolve()  # step 1
            groups = self._form_groups()  # step 2
            scored = await self._evaluate_consensus(groups)  # step 3
            self._update_voting_scores(scored)  # step 4
            self._migrate_and_eliminate()  # step 5
            await self._report()

    async def _evolve(self) -> None:
        """Each island draws a parent, and gains its child."""
        self.iteration += 1
        before = len(self.seen)
        await gather(self._add_child(index) for index in range(self.num_islands))
        self.failed_iterations = 0 if len(self.seen) > before else self.failed_iterations + 1

    def _form_groups(self) -> list[Group]:
        rng = seeded_rng(self.random_seed, "groups", self.iteration)
        return [sample_group(self.islands, self.settings.temperature, rng) for _ in range(self.settings.groups)]

    async def _evaluate_consensus(self, groups: list[Group]) -> list[tuple[Group, float]]:
        votes = await gather(self.evaluator.vote(group, "metric", self.examples) for group in groups)
        return [(group, float(scores.mean())) for group, scores in zip(groups, votes, strict=True)]

    def _update_voting_scores(self, scored: list[tuple[Group, float]]) -> None:
        minibatch = self._minibatch("groups")
        for island in self.islands:
            for individual, resident in list(island.residents.items()):
                if own := {group: score for group, score in scored if individual in group}:
                    shown = tuple(own.items())[:GROUPS_SHOWN]
                    island.put(replace(updated(resident, scored, self.settings), minibatch=minibatch, groups=shown))

    def _migrate_and_eliminate(self) -> None:
        rng = seeded_rng(self.random_seed, "migration", self.iteration)
        for individual, source, target in migrate(self.islands, self.settings.migration_rate, rng):
            self.observer.on_migration(individual, source, target, self.iteration)
        for island in self.islands:
            island.eliminate(self.settings.island_size)

    async def _seed_islands(self) -> None:
        """Every island starts with the seed, or with its share of the members of an earlier ensemble."""
        self.examples = range(self.schedule.affordable_examples())
        members = self.evaluator.initial_group
        scores = await gather(self.evaluator.run(member, "metric", self.examples) for member in members)
        self.observer.on_best_group((self.evaluator.seed,), self.examples)
        self.islands = [Island([]) for _ in range(self.num_islands)]
        for number in range(max(self.num_islands, len(members))):
            index, member = number % self.num_islands, number % len(members)
            score = float(scores[member].mean())
            self.islands[index].put(Resident(members[member], score, score, self._minibatch("seed", index)))

    async def _add_child(self, index: int) -> None:
        island = self.islands[index]
        parent = island.sample(self.settings.temperature, seeded_rng(self.random_seed, "parent", self.iteration, index))
        assert parent is not None
        shown = [(parent.individual,), *(group for group, _ in parent.groups)]
        await gather(self.evaluator.vote(group, "feedback", parent.minibatch) for group in shown)
        serial = (self.iteration - 1) * self.num_islands + index
        focus = (self.iteration - 1 + index) % len(parent.individual.instructions)
        request = MutationRequest(parent.individual, parent.minibatch, serial, focus, parent.groups)
        draft = await self.evaluator.evolve(request)
        child, minibatch = draft.child, self._minibatch("child", index)
        if child is None or child in island.residents:
            island.put(replace(parent, minibatch=minibatch))  # the same feedback would fail again
            return
        score = float((await self.evaluator.run(child, "metric", self.examples)).mean())
        fitness = score if self.stage == "warmup" else parent.fitness
        island.put(Resident(child, score, fitness, minibatch, carried=parent.carried))
        if child not in self.seen:
            self.seen.add(child)
            origin = Origin((parent.individual,), index, self.stage, self.iteration, "edit")
            self.observer.on_child(child, origin, kept=True, draft=draft)

    async def _report(self) -> None:
        await self._choose_result(exact=False)
        fittest = [island.fittest() for island in self.islands]
        self.observer.on_iteration(self.stage, self.iteration, [(one.individual, one.fitness) for one in fittest])

    async def _choose_result(self, *, exact: bool) -> None:
        group = final_group(self.islands)
        await choose_result(self.evaluator, self.observer, group, self.num_islands, self.examples, exact=exact)

    def _may_continue(self, last: int, *, voting: bool) -> bool:
        if self.iteration >= last or self._is_stalled():
            return False
        return self.schedule.affords_iteration(len(self.examples), voting=voting)

    def _is_stalled(self) -> bool:
        return self.failed_iterations >= MOST_FAILED_ITERATIONS

    def _minibatch(self, *purpose: object) -> tuple[int, ...]:
        size = min(self.settings.minibatch, self.evaluator.feedback_size)
        rng = seeded_rng(self.random_seed, "minibatch", self.iteration, *purpose)
        return tuple(rng.sample(range(self.evaluator.feedback_size), size))


def updated(resident: Resident, scored: list[tuple[Group, float]], settings: PaperSettings) -> Resident:
    """Algorithm 3, lines 29 to 34, for a resident that sat in at least one of the scored groups."""
    scores = group_scores(resident.individual, scored)
    voting = max(scores) if settings.voting_score == "max" else voting_score(resident.individual, scored)
    seats = resident.seats + len(scores)
    if resident.carried:
        fitness = voting
    elif settings.smoothing == "average":
        fitness = (resident.fitness * resident.seats + voting * len(scores)) / seats
    else:
        fitness = ema(resident.fitness, voting, settings.alpha)
    return replace(resident, fitness=fitness, carried=False, seats=seats)
