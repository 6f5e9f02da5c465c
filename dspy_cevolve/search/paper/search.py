"""The paper's Algorithms 2 and 3."""

from dataclasses import dataclass, replace
from typing import Literal

from ..._util.checks import check_choice, check_count, check_number
from ...errors import ConfigError
from ..individual import Group, Individual
from ..protocols import Evaluator, Forecast, MutationRequest, Origin, SearchObserver, StopReason, seeded_rng
from ..result import choose_result, is_perfect
from ..scheduler import gather
from .islands import Island, Resident, final_group, migrate, sample_group
from .scores import ema, group_scores, voting_score

GROUPS_SHOWN = 3  # of those that hold a parent, to keep the evolver's request short
MOST_FAILED_ITERATIONS = 5  # in a row with no new individual, after which a stage gives up


@dataclass(frozen=True)
class Paper:
    """C-Evolve as published. The schedule shrinks to fit the budget; in full it takes about 90,000 rollouts.

        CEvolve(metric, strategy=Paper(), budget=Budget(rollouts=100_000))

    The paper's ablations: `warmup_iterations=0`, `smoothing="average"`, `voting_score="max"`. Its AlphaEvolve
    baseline is `voting_iterations=0`.
    """

    warmup_iterations: int = 50
    voting_iterations: int = 50
    island_size: int = 10
    groups: int = 10
    alpha: float = 0.8
    minibatch: int = 3
    migration_rate: float = 0.1
    temperature: float = 1.0
    smoothing: Literal["ema", "average"] = "ema"
    voting_score: Literal["mean", "max"] = "mean"

    def __post_init__(self) -> None:
        for name in ("warmup_iterations", "voting_iterations"):
            check_count(name, getattr(self, name), 0)
        for name in ("island_size", "groups", "minibatch"):
            check_count(name, getattr(self, name), 1)
        for name in ("alpha", "migration_rate"):
            check_number(name, getattr(self, name), 0, 1)
        check_number("temperature", self.temperature, 1e-9)
        check_choice("smoothing", self.smoothing, ("ema", "average"))
        check_choice("voting_score", self.voting_score, ("mean", "max"))
        if self.warmup_iterations + self.voting_iterations == 0:
            raise ConfigError("Paper needs warmup_iterations or voting_iterations above 0.")


def updated(resident: Resident, scored: list[tuple[Group, float]], settings: Paper) -> Resident:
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


class PaperSearch:
    def __init__(
        self, settings: Paper, evaluator: Evaluator, observer: SearchObserver, num_islands: int, seed: int
    ) -> None:
        self.settings, self.evaluator, self.observer, self.num_islands, self.seed = (
            settings,
            evaluator,
            observer,
            num_islands,
            seed,
        )
        self.islands: list[Island] = []
        self.examples = range(0)  # the metric set, or as much of it as the budget allows
        self.iteration = 0
        self.voting = False
        self.barren = 0
        self.seen = {evaluator.seed}

    async def run(self) -> StopReason:
        settings = self.settings
        if not self.islands:
            await self._start()
        if self.iteration == 0 and is_perfect(self.islands[0].fittest().score):
            return "perfect"
        if not self.voting:
            size = len(self.examples)
            warmup = self._warmup_iterations(
                size, self.evaluator.remaining_rollouts() - size * self.evaluator.vote_cost()
            )
            while self.iteration < warmup and self._goes_on(voting=False):
                await self._warmup_iteration()
        last = settings.warmup_iterations + settings.voting_iterations
        if settings.voting_iterations:
            if self.barren >= MOST_FAILED_ITERATIONS and not self.voting:
                last, self.barren = self.iteration + settings.voting_iterations, 0
            while self.iteration < last and self._goes_on(voting=True):
                self.voting = True
                await self._voting_iteration()
        await choose_result(self.evaluator, self.observer, final_group(self.islands), self.num_islands, self.examples)
        if self.barren >= MOST_FAILED_ITERATIONS or (self.iteration > 0 and len(self.seen) == 1):
            return "stalled"
        return "finished" if self.iteration >= last else "budget"

    def forecast(self) -> Forecast:
        settings, size = self.settings, self._affordable_examples()
        room = self.evaluator.remaining_rollouts() - size * (1 + self.evaluator.vote_cost())
        warmup = min(self._warmup_iterations(size, room), max(0, room) // self._cost(size, voting=False))
        room -= warmup * self._cost(size, voting=False)
        left = settings.warmup_iterations + settings.voting_iterations - warmup if settings.voting_iterations else 0
        voting = min(left, max(0, room) // self._cost(size, voting=True))
        children = self.num_islands * (warmup + voting)
        return Forecast(size + children * (size + settings.minibatch), children, size * (1 + voting * settings.groups))

    async def _start(self) -> None:
        self.examples = range(self._affordable_examples())
        score = float((await self.evaluator.run(self.evaluator.seed, "metric", self.examples)).mean())
        self.observer.on_best_group((self.evaluator.seed,), self.examples)
        self.islands = [
            Island([Resident(self.evaluator.seed, score, score, self._minibatch("seed", index))])
            for index in range(self.num_islands)
        ]

    async def _warmup_iteration(self) -> None:
        """Algorithm 2, lines 3 to 14."""
        await self._breed("warmup")
        await self._end_iteration("warmup")

    async def _voting_iteration(self) -> None:
        """Algorithm 3, steps 1 to 5."""
        await self._breed("voting")
        rng = seeded_rng(self.seed, "groups", self.iteration)
        groups = [sample_group(self.islands, self.settings.temperature, rng) for _ in range(self.settings.groups)]
        votes = await gather(self.evaluator.vote(group, "metric", self.examples) for group in groups)
        scored = [(group, float(scores.mean())) for group, scores in zip(groups, votes, strict=True)]
        minibatch = self._minibatch("groups")
        for island in self.islands:
            for individual, resident in list(island.residents.items()):
                if own := {group: score for group, score in scored if individual in group}:
                    shown = tuple(own.items())[:GROUPS_SHOWN]
                    island.put(replace(updated(resident, scored, self.settings), minibatch=minibatch, groups=shown))
        await self._end_iteration("voting")

    async def _breed(self, stage: str) -> None:
        self.iteration += 1
        before = len(self.seen)
        await gather(self._add_child(index, stage) for index in range(self.num_islands))
        self.barren = 0 if len(self.seen) > before else self.barren + 1

    async def _add_child(self, index: int, stage: str) -> None:
        island = self.islands[index]
        parent = island.sample(self.settings.temperature, seeded_rng(self.seed, "parent", self.iteration, index))
        assert parent is not None
        await gather(
            self.evaluator.vote(group, "feedback", parent.minibatch)
            for group in [(parent.individual,), *(group for group, _ in parent.groups)]
        )
        serial = (self.iteration - 1) * self.num_islands + index
        focus = (self.iteration - 1 + index) % len(parent.individual.instructions)
        draft = await self.evaluator.evolve(
            MutationRequest(parent.individual, parent.minibatch, serial, focus, parent.groups)
        )
        minibatch = self._minibatch("child", index)
        child: Individual | None = draft.child
        if child is None or child in island.residents:
            island.put(replace(parent, minibatch=minibatch))  # the same feedback would fail again
            return
        score = float((await self.evaluator.run(child, "metric", self.examples)).mean())
        fitness = score if stage == "warmup" else parent.fitness
        island.put(Resident(child, score, fitness, minibatch, carried=parent.carried))
        if child not in self.seen:
            self.seen.add(child)
            origin = Origin((parent.individual,), index, stage, self.iteration, "edit")
            self.observer.on_child(child, origin, kept=True, draft=draft)

    async def _end_iteration(self, stage: str) -> None:
        rng = seeded_rng(self.seed, "migration", self.iteration)
        for individual, source, target in migrate(self.islands, self.settings.migration_rate, rng):
            self.observer.on_migration(individual, source, target, self.iteration)
        for island in self.islands:
            island.eliminate(self.settings.island_size)
        await choose_result(
            self.evaluator, self.observer, final_group(self.islands), self.num_islands, self.examples, exact=False
        )
        fittest = [island.fittest() for island in self.islands]
        self.observer.on_iteration(stage, self.iteration, [(one.individual, one.fitness) for one in fittest])

    def _minibatch(self, *purpose: object) -> tuple[int, ...]:
        size = min(self.settings.minibatch, self.evaluator.feedback_size)
        rng = seeded_rng(self.seed, "minibatch", self.iteration, *purpose)
        return tuple(rng.sample(range(self.evaluator.feedback_size), size))

    def _cost(self, examples: int, *, voting: bool) -> float:
        """The most that one iteration takes from the lab's room."""
        settings, evaluator = self.settings, self.evaluator
        shown = GROUPS_SHOWN if voting else 0
        feedback = settings.minibatch * (1 + shown * (self.num_islands - 1 + evaluator.vote_cost()))
        feedback = min(feedback, evaluator.feedback_size * (1 + shown * evaluator.vote_cost()))
        votes = (settings.groups * evaluator.vote_cost() if voting else 0) + evaluator.vote_cost(exact=False)
        return self.num_islands * (examples + feedback + evaluator.edit_cost()) + votes * examples

    def _goes_on(self, *, voting: bool) -> bool:
        size = len(self.examples)
        needed = self._cost(size, voting=voting) + size * self.evaluator.vote_cost()
        return self.barren < MOST_FAILED_ITERATIONS and self.evaluator.remaining_rollouts() >= needed

    def _warmup_iterations(self, size: int, room: float) -> int:
        """Warm-up's part of the schedule, when both stages are cut in the same proportion."""
        settings = self.settings
        if not settings.voting_iterations or not settings.warmup_iterations:
            return settings.warmup_iterations
        warmup, voting = self._cost(size, voting=False), self._cost(size, voting=True)
        share = room / (settings.warmup_iterations * warmup + settings.voting_iterations * voting)
        if not share > 0:
            return 1
        return int(max(1, min(round(settings.warmup_iterations * min(share, 1)), (room - voting) / warmup)))

    def _affordable_examples(self) -> int:
        """The whole metric set if each stage can have an iteration on it; else a part that gives each two."""
        settings, room = self.settings, self.evaluator.remaining_rollouts()

        def needed(size: int, iterations: int) -> float:
            stages = [(False, settings.warmup_iterations), (True, settings.voting_iterations)]
            search = sum(min(iterations, most) * self._cost(size, voting=voting) for voting, most in stages if most)
            return size * (1 + self.evaluator.vote_cost()) + search

        whole = self.evaluator.metric_size
        if needed(whole, 1) <= room:
            return whole
        fixed = needed(0, 2)
        size = (room - fixed) / (needed(1, 2) - fixed) if fixed < room else 0
        return min(whole, max(int(size), 8))
