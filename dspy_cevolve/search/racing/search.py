"""The default strategy: the paper's islands and two stages, with races in place of full evaluations."""

from contextlib import closing
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..._util.checks import check_count
from ..individual import Group, Individual
from ..protocols import Evaluator, Forecast, Origin, Search, SearchObserver, StopReason, founders, seeded_rng
from ..result import EPSILON, Choice, choose_result, is_perfect
from ..scheduler import Task, TaskLoop, gather
from .estimates import Estimates
from .groups import GroupFitness
from .plan import BudgetPlan, plan_budget
from .population import Population
from .proposer import Operator, Proposer
from .races import Races
from .reserve import Reserve
from .stage import Race, Stage
from .tuning import Tuning
from .voting_stage import VotingStage
from .warm_up import WarmUp

PATIENCE = 60  # children in a row of which none takes a seat, after which a stage ends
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
    revision: ClassVar[int] = 3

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
        self.founders = founders(evaluator)
        self.estimates = estimates = Estimates(self.founders, evaluator.metric_size)
        self.races = races = Races(evaluator, estimates)
        self.population = population = Population(evaluator, observer, estimates, tuning, num_islands)
        self.reserve = Reserve(evaluator, races, population, GROWTH_WITH_DEMOS if settings.max_demos else GROWTH)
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
        self.proposer.sampler.first_batch = plan.first_feedback
        if await self._seed_is_perfect():
            self.observer.on_best_group((self.evaluator.seed,), self.races.examples)
            return "perfect"
        if len(self.founders) > 1 and self.result is None:  # from the start, a stopped run keeps what it was given
            await gather(self.races.run(one, self.races.examples) for one in self.founders)
            await self._last_check(self.evaluator.initial_group, exact=False)
        with closing(TaskLoop()) as loop:
            await self._run_stages(loop, plan)
        await self._choose_result()
        return self._stop_reason()

    def _plan(self) -> BudgetPlan:
        evaluator = self.evaluator
        known = {one: int((~np.isnan(evaluator.cached_scores(one, "metric"))).sum()) for one in self.reserve.to_score()}
        examples = max(self.races.size, known[evaluator.seed])
        return plan_budget(evaluator, self.tuning, self.num_islands, self.reserve.growth, examples, sum(known.values()))

    def _spare(self) -> float:
        return self.reserve.spare(in_warm_up=self.stage is self.warm_up)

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

    async def _run_stages(self, loop: TaskLoop, plan: BudgetPlan) -> None:
        if self.stage is self.warm_up:
            first_children = self.tuning.first_children * self.num_islands
            await self._run_stage(loop, plan, until=plan.voting, ahead=first_children)
        if self.num_islands > 1:
            self.stage = self.voting_stage
        self.proposer.note_new_parent()
        self.warm_up.migrate(self.iteration)
        can_score = self.reserve.seating_test()
        # A large warm-up leaves children whose first scores are still out. They can win a seat as challengers.
        self.population.seat_best(
            lambda one, seated: can_score(one, seated) and (not plan.backlog or self.warm_up.has_evidence(one))
        )
        self.voting_stage.has_voted = False
        if not (plan.backlog and self.stage is self.voting_stage):  # or else the stage scores them as it goes
            await gather(self.races.run(one, self.races.examples) for one in self.reserve.to_score())
        if self.stage is self.voting_stage:
            await self.voting_stage.reseat()
            self.iteration += 1
            self._report_iteration()
            await self._run_stage(loop, plan, until=0, ahead=self.num_islands)

    async def _run_stage(self, loop: TaskLoop, plan: BudgetPlan, until: float, ahead: int) -> None:
        """Spend all but `until` spare rollouts. Children come at an even pace, `ahead` of their races."""
        self.unrewarded = 0
        first_attempt = self.attempts
        allowance = self._spare() - until
        ahead = max(self.num_islands, min(ahead, int(allowance / plan.per_child / 2)))
        hands_over = plan.backlog > 0 and self.stage is self.warm_up and self.num_islands > 1

        def is_open() -> bool:
            """A large warm-up ends as soon as it has nothing left to spend. The voting stage takes over what is out."""
            return not hands_over or self._spare() - until >= (len(self.parents_in_use) + 1) * plan.batch

        def next_task() -> Task | None:
            if self.stage.is_perfect() or not is_open():
                return None
            spare = self._spare() - until
            due = ahead + max(0, allowance - spare) / plan.per_child
            if self.attempts - first_attempt < due and (task := self._breed(plan, spare)):
                return task
            return self._next_rollouts(plan, spare)

        await loop.run(next_task, is_open)
        self._report_iteration()

    def _next_rollouts(self, plan: BudgetPlan, spare: float) -> Task | None:
        """The scoring that the stage rests on comes first, then the races, and then more children."""
        in_flight = self.races.in_flight.total()
        if unscored := [one for one in self._baseline() if self.races.missing([one])]:
            if not plan.backlog or in_flight < plan.scoring_backlog:
                return self._score(unscored[0], plan)
            if self.stage is self.voting_stage:
                return None
        has_room = sum(len(race.examples) for race in self.running) < plan.in_flight
        if has_room or in_flight < plan.backlog:
            first_batches = len(self.parents_in_use) * plan.batch  # of the children that are still being made
            race = self.stage.next_race(self.running, plan.batch, spare - first_batches, overlap=plan.backlog > 0)
            if race and not self.reserve.is_wasted_on(race.entrant):
                return self._race(race)
        is_idle = has_room and len(self.running) + len(self.parents_in_use) < self.num_islands
        return self._breed(plan, spare) if is_idle else None

    def _baseline(self) -> Group:
        """Those whose scores this stage's fitness is measured from."""
        return self.founders if self.stage is self.warm_up else self.reserve.to_score()

    def _breed(self, plan: BudgetPlan, spare: float) -> Task | None:
        """A task that makes the next island's child, if there is room to judge it."""
        waiting = len(self.parents_in_use)
        if waiting >= MOST_UNWRITTEN or self.unrewarded >= PATIENCE:
            return None
        if self.attempts < self.num_islands:  # on a tiny budget, a smaller group is scored
            spare = self.reserve.available() - self.races.missing(self.founders) - self.races.size
        else:
            untried = sum(not self.races.count(one) for one in self.population.residents())
            spare -= self.stage.cost_of_judging(plan.batch) + (waiting + untried) * plan.batch
            # While the child is written, a backlog's worth is spent on races, unless there is scoring to do instead.
            spare -= max(0, plan.backlog - self.races.missing(self._baseline()))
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
        stage, before = self.stage, set(self.population.group)
        await self.races.run(race.entrant, race.examples)
        if stage is self.stage:
            await stage.judge(race)
        else:
            await self._reseat_after(race.entrant)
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
        """Each is reported once, and none before its fitness can be told."""
        if self.iteration > self.reported and self.stage.is_measured():
            self.reported = self.iteration
            if self.stage is self.warm_up:
                self.warm_up.migrate(self.iteration)
            fittest = self.stage.fittest()
            for individual, _ in fittest:
                self.population.record(individual, kept=True)
            self.observer.on_iteration(self.stage.name, self.iteration, fittest)

    async def _score(self, individual: Individual, plan: BudgetPlan) -> None:
        """Run it on the examples that it lacks. A large search does so in parts, so that other work can go between."""
        examples = self.races.open_examples(individual).tolist()
        if plan.backlog:
            examples = examples[: max(plan.batch, plan.scoring_backlog // 16)]
        await self.races.run(individual, examples)
        if self.stage is self.voting_stage:
            await self._reseat_after(individual)
        elif individual == self.evaluator.seed and self.result is None:
            self.warm_up.report_best()

    async def _reseat_after(self, individual: Individual) -> None:
        if self.races.is_complete(individual):
            await self.voting_stage.reseat()
            self._report_iteration()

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
