"""The default strategy: the paper's islands and two stages, with races in place of full evaluations."""

from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..._util.checks import check_count
from ..individual import Group, Individual
from ..protocols import Evaluator, Forecast, Origin, Search, SearchObserver, StopReason, founders, seeded_rng
from ..result import EPSILON, Choice, choose_result, is_perfect
from ..scheduler import gather, run_tasks
from .estimates import Estimates
from .groups import GroupFitness
from .plan import BudgetPlan, plan_budget
from .population import Population
from .proposer import Operator, Proposer
from .races import Races
from .stage import Race, Stage
from .tuning import Tuning
from .voting_stage import VotingStage
from .warm_up import WarmUp

PATIENCE = 60  # children in a row of which none takes a seat, after which a stage ends
OVERDRAFT = 0.04  # of the rollouts for scoring the members, which may come from the part of a cap that is not planned
GROWTH, GROWTH_WITH_DEMOS = 2.0, 4.0  # a member's tokens as a multiple of the seed's, until there are members
MOST_UNWRITTEN = 18  # children being made at once


@dataclass(frozen=True)
class Racing:
    """C-Evolve for small budgets: a child is run only for as long as it may still win its island's seat.

        CEvolve(metric, strategy=Racing(max_demos=0))  # edit instructions only

    `max_demos` is the most demos that a member may gain, beyond the program's own.
    """

    max_demos: int = 8

    has_schedule: ClassVar[bool] = False
    votes_as_published: ClassVar[bool] = False
    revision: ClassVar[int] = 2

    def __post_init__(self) -> None:
        check_count("max_demos", self.max_demos, 0)

    def start(self, evaluator: Evaluator, observer: SearchObserver, num_islands: int, seed: int) -> Search:
        return RacingSearch(self, evaluator, observer, num_islands, seed)


class RacingSearch:
    """One run of `Racing`. In each stage, making children and racing them go on side by side."""

    def __init__(
        self,
        settings: Racing,
        evaluator: Evaluator,
        observer: SearchObserver,
        num_islands: int,
        seed: int,
        tuning: Tuning | None = None,
    ) -> None:
        self.evaluator, self.observer, self.num_islands = evaluator, observer, num_islands
        self.tuning = tuning = tuning or Tuning()
        self.growth = GROWTH_WITH_DEMOS if settings.max_demos else GROWTH
        self.founders = founders(evaluator)
        self.estimates = estimates = Estimates(self.founders, evaluator.metric_size)
        self.races = races = Races(evaluator, estimates)
        self.population = population = Population(evaluator, observer, estimates, tuning, num_islands)
        self.fitness = GroupFitness(evaluator, estimates, races, tuning, self._affords)
        rng = seeded_rng(seed, "racing")
        self.proposer = Proposer(
            evaluator, estimates, population, tuning.failures, settings.max_demos, rng, self._affords
        )
        self.warm_up = WarmUp(evaluator, observer, estimates, races, population, tuning)
        self.voting_stage = VotingStage(evaluator, observer, estimates, races, population, self.fitness)
        self.stage: Stage = self.warm_up
        self.result: Choice | None = None
        self.attempts = 0  # at making a child
        self.iteration = 0  # in one, every island makes an attempt
        self.reported = 0
        self.parents_in_use: list[Individual] = []  # one for each child that is being made
        self.running: list[Race] = []
        self.unrewarded = 0  # children since a seat last changed hands

    def forecast(self) -> Forecast:
        plan, evaluator = self._plan(), self.evaluator
        edits = plan.search / plan.per_child if evaluator.edit_cost() < np.inf else 0.0
        votes = plan.examples * (self.num_islands > 1)
        other = (edits * evaluator.edit_cost() if edits else 0) + votes * evaluator.vote_cost()
        return Forecast(max(0.0, evaluator.remaining_rollouts() - other), edits, votes)

    async def run(self) -> StopReason:
        if self.result and is_perfect(self.result.score):
            return "perfect"
        if self.result and self.evaluator.remaining_rollouts() < self.races.size:
            return "budget"  # raised by too little to score a new member
        plan = self._plan()
        self.races.size = plan.examples
        if await self._seed_is_perfect():
            self.observer.on_best_group((self.evaluator.seed,), self.races.examples)
            return "perfect"
        if len(self.founders) > 1 and self.result is None:  # from the start, a stopped run keeps what it was given
            await gather(self.races.run(one, self.races.examples) for one in self.founders)
            await self._last_check(self.evaluator.initial_group, exact=False)
        if self.stage is self.warm_up:
            await self._run_stage(plan, until=plan.voting, ahead=self.tuning.first_children * self.num_islands)
        if self.num_islands > 1:
            self.stage = self.voting_stage
        self.proposer.note_new_parent()
        await self._score_seats()
        if self.stage is self.voting_stage:
            await self.voting_stage.reseat()
            self.iteration += 1
            self._report_iteration()
            await self._run_stage(plan, until=0, ahead=self.num_islands)
        await self._choose_result()
        return self._stop_reason()

    def _plan(self) -> BudgetPlan:
        evaluator = self.evaluator
        known = {one: int((~np.isnan(evaluator.cached_scores(one, "metric"))).sum()) for one in self._to_score()}
        examples = max(self.races.size, known[evaluator.seed])
        return plan_budget(evaluator, self.tuning, self.num_islands, self.growth, examples, sum(known.values()))

    def _to_score(self) -> Group:
        return tuple(dict.fromkeys([*self.founders, *self.population.group]))

    def _available(self) -> float:
        """The rollouts that are left after the votes of the last check."""
        evaluator = self.evaluator
        votes = self.races.size * (1 + (len(self.founders) > 1))
        return evaluator.remaining_rollouts() - votes * evaluator.vote_cost()

    def _spare(self) -> float:
        """The rollouts that are not needed to score the seed and a full group on the examples in use."""
        needed = self.races.cost(self._to_score())
        if self.stage is self.warm_up:  # a seat may yet go to a child that has not been made
            children = [member for member in self.population.group if member in self.population.children]
            growth = max(map(self.evaluator.answer_cost, children), default=self.growth)
            needed += (self.num_islands - len(children)) * self.races.size * self.evaluator.rollout_cost(growth)
        return self._available() - needed

    def _affords(self, rollouts: float) -> bool:
        return self._spare() >= rollouts

    async def _seed_is_perfect(self) -> bool:
        """Takes in the rollouts that came before the search, and goes on while the seed makes no mistake."""
        seed = self.evaluator.seed
        for founder in self.founders:
            known = np.flatnonzero(~np.isnan(self.evaluator.cached_scores(founder, "metric")))
            await self.races.run(founder, known.tolist())
        if self.races.is_flawless(seed):
            await self.races.run(seed, self.races.examples)
        return self.races.is_flawless(seed)

    async def _run_stage(self, plan: BudgetPlan, until: float, ahead: int) -> None:
        """Spend all but `until` spare rollouts. Children come at an even pace, `ahead` of their races."""
        self.unrewarded = 0
        first_attempt = self.attempts
        allowance = self._spare() - until
        ahead = max(self.num_islands, min(ahead, int(allowance / plan.per_child / 2)))
        scoring = [one for one in self.founders if self.races.missing([one])]

        def next_task() -> Coroutine[Any, Any, None] | None:
            if self.stage.is_perfect():
                return None
            spare = self._spare() - until
            due = ahead + max(0, allowance - spare) / plan.per_child
            if self.attempts - first_attempt < due and (task := self._breed(plan, spare)):
                return task
            if scoring:  # fills the slots while the first children are written
                return self._score_in_full(scoring.pop(0))
            has_room = sum(len(race.examples) for race in self.running) < plan.in_flight
            first_batches = len(self.parents_in_use) * plan.batch  # of the children that are still being made
            race = self.stage.next_race(self.running, plan.batch, spare - first_batches) if has_room else None
            if race and not self._wastes_reserve(race):
                return self._race(race)
            is_idle = has_room and len(self.running) + len(self.parents_in_use) < self.num_islands
            return self._breed(plan, spare) if is_idle else None

        await run_tasks(next_task)
        self._report_iteration()

    def _wastes_reserve(self, race: Race) -> bool:
        """A member that cannot be scored in full must not spend what was set aside for the one before it."""
        return race.entrant in self.population.seats and self.races.cost([race.entrant]) > self._available()

    def _breed(self, plan: BudgetPlan, spare: float) -> Coroutine[Any, Any, None] | None:
        """A task that makes the next island's child, if there is room to judge it."""
        waiting = len(self.parents_in_use)
        if waiting >= MOST_UNWRITTEN or self.unrewarded >= PATIENCE:
            return None
        if self.attempts < self.num_islands:  # on a tiny budget, a smaller group is scored
            spare = self._available() - self.races.missing(self.founders) - self.races.size
        else:
            untried = sum(not self.races.count(one) for one in self.population.residents())
            spare -= self.stage.cost_of_judging(plan.batch) + (waiting + untried) * plan.batch
        index = self.attempts % self.num_islands
        parent, group = self.stage.parent(index)
        operator = self.proposer.choose(parent, spare)
        if operator is None:
            return None
        if index == 0 or self.iteration == self.reported:
            self._report_iteration()
            self.iteration += 1
        self.attempts += 1
        self.unrewarded += 1
        self.population.record(parent, kept=True)
        origin = Origin((parent,), index, self.stage.name, self.iteration, operator.name)
        return self._add_child(operator, origin, group)

    async def _add_child(self, operator: Operator, origin: Origin, group: Group) -> None:
        self.parents_in_use.append(origin.parents[0])
        child = await self.proposer.propose(operator, origin, self.attempts, group)
        self.parents_in_use.remove(origin.parents[0])
        if child is not None:
            self.population.add(child)
            self._eliminate(origin.island)

    async def _race(self, race: Race) -> None:
        self.running.append(race)
        before = set(self.population.group)
        await self.stage.run(race)
        self.running.remove(race)
        self._judge_against_parent(race)
        if before != set(self.population.group) and race.challenger in self.population.group:
            self.unrewarded = 0
            self.proposer.note_new_parent()

    def _judge_against_parent(self, race: Race) -> None:
        entrant, population = race.entrant, self.population
        child = population.children.get(entrant)
        if child is None or not self.estimates.tracks(parent := child.origin.parents[0]):
            return
        self.proposer.note_result(child, self.estimates.gap(entrant, parent))
        if not self.races.scores_alike(entrant, parent):
            return
        if self.stage is self.warm_up:
            population.seats = [None if seat == entrant else seat for seat in population.seats]
        if self._may_drop(entrant, race.island):
            self.proposer.note_no_effect(child)
            population.drop(entrant, race.island, "It scored the same as its parent on every example.")

    def _eliminate(self, index: int) -> None:
        island = self.population.islands[index]
        weakest_first = [one for one in self.stage.weakest_first(index) if self._may_drop(one, index)]
        for individual in weakest_first[: max(0, len(island) - self.tuning.island_size)]:
            self.population.drop(individual, index, self.stage.reason_to_drop)
        racing = [one for race in self.running for one in (race.challenger, race.entrant)]
        in_use = {*self.population.residents(), *self.founders, *self.parents_in_use, *racing}
        self.estimates.forget_oldest(in_use | set(self.result.group if self.result else ()))

    def _may_drop(self, individual: Individual, index: int) -> bool:
        island = self.population.islands[index]
        is_busy = any(individual in (race.challenger, race.entrant) for race in self.running)
        return individual in island and len(island) > 1 and individual not in self.population.seats and not is_busy

    def _report_iteration(self) -> None:
        """Each is reported once, and none before the seed's score is known, since fitness is measured from that."""
        if self.iteration > self.reported and self.races.is_complete(self.evaluator.seed):
            self.reported = self.iteration
            if self.stage is self.warm_up:
                self.warm_up.migrate(self.iteration)
            fittest = self.stage.fittest()
            for individual, _ in fittest:
                self.population.record(individual, kept=True)
            self.observer.on_iteration(self.stage.name, self.iteration, fittest)

    async def _score_in_full(self, individual: Individual) -> None:
        await self.races.run(individual, self.races.examples)
        if individual == self.evaluator.seed and self.result is None:
            self.warm_up.report_best()

    async def _score_seats(self) -> None:
        """Seat each island's best, as far as the budget can score them on all the examples in use."""
        starts = self.founders
        available = self._available()
        overdraft = OVERDRAFT * available

        def may_sit(individual: Individual, seated: Group) -> bool:
            cost = self.races.cost([*starts, *seated, individual])
            return cost <= max(available + overdraft, self.races.cost([*starts, *seated]))

        self.warm_up.migrate(self.iteration)
        self.population.seat_best(may_sit)
        await gather(self.races.run(one, self.races.examples) for one in self._to_score())

    async def _choose_result(self) -> None:
        group = await self.voting_stage.final_group()
        for member in group:
            self.population.record(member, kept=True)
        earlier, examples = self.result, self.races.examples
        self.result = await self._last_check(group, exact=True)
        if earlier and earlier.examples == examples and earlier.score >= self.result.score - EPSILON:
            self.result = earlier  # a raised budget must not make things worse
            self.observer.on_best_group(earlier.group, examples)
        for individual in self.population.residents():
            self.population.record(individual, kept=False, reason="It had won no seat when the search ended.")

    async def _last_check(self, group: Group, *, exact: bool) -> Choice:
        examples = self.races.examples
        return await choose_result(self.evaluator, self.observer, group, self.num_islands, examples, exact=exact)

    def _stop_reason(self) -> StopReason:
        if self.result and is_perfect(self.result.score):
            return "perfect"
        if not self.attempts:
            return "budget"
        return "stalled" if self.proposer.is_spent or self.unrewarded >= PATIENCE else "finished"
