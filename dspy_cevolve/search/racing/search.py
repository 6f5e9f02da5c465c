"""The default strategy: the paper's islands and two stages, in rounds whose children are halved."""

import math
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..._util.checks import check_choice, check_count
from ..individual import Group, Individual
from ..models import islands_for, promising_cascades
from ..protocols import Evaluator, Forecast, Origin, PlanScore, Search, SearchObserver, StopReason, given, seeded_rng
from ..result import (
    choose_finalists,
    choose_rule,
    clearly_beats,
    fittest_group,
    is_perfect,
    promising_groups,
    score_each,
    worth,
)
from ..scheduler import gather
from .budget import Allowance
from .children import BATCH, Breeder
from .population import Population

FIRST_CHILDREN, CHILDREN = 12, 6  # in the first round, where edits gain most, and in a later one
PATIENCE = 10  # rounds in a row that no child wins, after which a stage ends; one with no new child counts five times

Ranking = Callable[[list[Individual], list[int]], Coroutine[Any, Any, list[Individual]]]  # on these rows, best first


@dataclass(frozen=True)
class Racing:
    """C-Evolve for small budgets: each round's children are run on a few examples, and the better half on more.

        CEvolve(metric, strategy=Racing(max_demos=0))  # edit instructions only

    `max_demos` is the most demos that a predictor may gain, beyond its own: fixed ones, or from 100 training
    rows on, the nearest rows to each input. With `classifier`, a word classifier fitted to the training rows may join
    a vote on labels. `max_demos=0` keeps that out too.
    """

    max_demos: int = 8
    classifier: bool = True

    has_schedule: ClassVar[bool] = False
    votes_as_published: ClassVar[bool] = False
    confirms: ClassVar[bool] = True  # its choice, on rows that are kept from it
    revision: ClassVar[int] = 6

    def __post_init__(self) -> None:
        check_count("max_demos", self.max_demos, 0)
        check_choice("classifier", self.classifier, (True, False))

    @property
    def keeps_text(self) -> bool:
        """Whether hashes of the rows' wording may reach the ensemble."""
        return self.max_demos > 0

    def start(self, evaluator: Evaluator, observer: SearchObserver, num_islands: int, seed: int) -> Search:
        return RacingSearch(self, evaluator, observer, num_islands, seed)


class RacingSearch:
    """One run of `Racing`."""

    def __init__(
        self, settings: Racing, evaluator: Evaluator, observer: SearchObserver, num_islands: int, seed: int
    ) -> None:
        self.evaluator, self.observer, self.size = evaluator, observer, num_islands
        self.population = Population(evaluator, observer, num_islands)
        self.breeder = Breeder(evaluator, settings.max_demos, seeded_rng(seed, "children"), lambda: self.allowance)
        self.rng = seeded_rng(seed, "rows")
        self.result = evaluator.initial_group
        self.rows = range(0)  # those that choose the result
        self.spent = [0.0] * num_islands  # on each island's children, in answers of the seed
        self.iteration = 0
        self.tried: Group = ()  # the group that chose the rule
        self.allowance: Allowance

    def forecast(self) -> Forecast:
        evaluator, allowance = self.evaluator, Allowance(self.evaluator, self.size, self.result)
        edits = max(0.0, allowance.spendable()) / (4 * allowance.step * len(self.breeder.kinds) + evaluator.edit_cost())
        votes = (len(allowance.rows) + len(allowance.fresh)) * (self.size > 1)
        other = (edits and edits * evaluator.edit_cost()) + votes * evaluator.vote_cost()
        return Forecast(max(0.0, evaluator.remaining_rollouts() - other), edits, votes)

    async def run(self) -> StopReason:
        evaluator = self.evaluator
        allowance = Allowance(evaluator, self.size, self.result, self.allowance if self.rows else None)
        if self.rows and allowance.spendable() < sum(allowance.cost(one, allowance.rows) for one in allowance.starts):
            return "budget"  # raised by too little to confirm another result
        self.allowance, self.rows, stalled = allowance, allowance.rows, False
        await score_each(evaluator, allowance.starts, self.rows)
        if evaluator.models and not self.iteration:
            await self._choose_models()
        if not self.iteration:  # from the start, a stopped run keeps what it was given
            await evaluator.plan_score(self.result, self.rows)
            self.observer.on_best_group(self.result, self.rows)
        if not any([await self._is_perfect(one) for one in allowance.starts]):
            stalled = await self._warm_up()
            if self.size > 1:
                await self._fill_table(0.4)
                await self._choose_rule()
                stalled = await self._voting_stage() or stalled
            await self._fill_table(0.7)
            await self._fill_table(1, parts=(1,))
        table = await score_each(evaluator, self.population.scored(self.rows), self.rows)
        await gather(evaluator.run(one, "metric", allowance.fresh) for one in given(evaluator))
        winner, start = await choose_finalists(
            evaluator, table, self.result, self.size, self.rows, allowance.fresh, allowance.spendable(), self.tried
        )
        self.result = winner if await self._confirms(winner, start) else start
        self.population.report(self.result, kept=True)
        await self._add_fresh_rows([self.result], 2 * len(allowance.fresh))  # they set its confidence
        self.observer.on_best_group(self.result, self.rows, allowance.fresh)
        if is_perfect((await evaluator.plan_score(self.result, self.rows, exact=True)).score):
            return "perfect"
        return "stalled" if stalled else "finished" if self.breeder.attempts else "budget"

    async def _choose_models(self) -> None:
        """The best plan of the first prompts is the result so far, and gives each island its model."""
        evaluator, rows = self.evaluator, self.rows
        table = await score_each(evaluator, self.allowance.starts, rows)
        group, plan = await fittest_group(evaluator, table, self.size, rows, self.allowance.spendable() / 9)
        if len(self.result) == 1 or worth(plan) > worth(await evaluator.plan_score(self.result, rows)):
            self.result = group
        cheapest_first = sorted(self.result, key=evaluator.answer_cost)
        self.population.parents = [cheapest_first[island % len(self.result)] for island in range(self.size)]

    async def _choose_rule(self) -> None:
        """Once, as soon as there are members to vote, so that the voting stage breeds for the rule that is served."""
        scored = self.population.scored(self.rows)
        if len(self.evaluator.rules) > 1 and not self.tried and len(scored) >= self.size:
            table = await score_each(self.evaluator, scored, self.rows)
            self.tried = await choose_rule(self.evaluator, table, self.size, self.rows, self.allowance.spendable)

    async def _confirms(self, winner: Group, start: Group) -> bool:
        """A pipeline ends with the calls left that its shared stages saved. They settle a lead that is in doubt."""

        async def compare() -> list[PlanScore]:
            rows = [*self.rows, *self.allowance.fresh]
            return await gather(self.evaluator.plan_score(plan, rows, exact=True) for plan in (winner, start))

        new, old = await compare()
        is_in_doubt = winner != start and not clearly_beats(new, old) and not clearly_beats(old, new)
        if is_in_doubt and self.evaluator.has_stages:
            while await self._add_fresh_rows([winner, start], len(self.allowance.unused)):
                pass  # each batch is priced in full, and hands back what it shared
            new, old = await compare()
        return clearly_beats(new, old)

    async def _add_fresh_rows(self, plans: list[Group], most: int) -> int:
        """Runs the plans on as many more rows as the budget allows, and returns their number."""
        evaluator, allowance, before = self.evaluator, self.allowance, len(self.allowance.fresh)
        everyone = list(dict.fromkeys([*given(evaluator), *(one for plan in plans for one in plan)]))
        each = sum(evaluator.rollout_cost(evaluator.answer_cost(one)) for one in everyone)
        each += len(plans) * evaluator.vote_cost()
        more = int(min(max(0.0, evaluator.remaining_rollouts()) / each, most))
        allowance.fresh = allowance.unused[: before + more]
        await gather(evaluator.run(one, "metric", allowance.fresh) for one in everyone)
        for plan in plans:
            await evaluator.plan_score(plan, [*self.rows, *allowance.fresh], exact=True)
        return len(allowance.fresh) - before

    async def _warm_up(self) -> bool:
        """Children live by their own score. Returns whether they stopped winning before the budget ran out."""
        population, allowance, idle, is_first = self.population, self.allowance, 0, True
        while idle < PATIENCE and (children := await self._breed("warmup", ())) is not None:
            order, step, survivors = self._shuffled(allowance.pool), max(allowance.step, 8 * is_first), []
            for model in dict.fromkeys(one.model for one in children):  # a prompt evolves for its own model
                entrants = [one for one in dict.fromkeys([*children, *population.parents]) if one.model == model]
                survivors += await self._halve(entrants, order, (step, 2 * step, 4 * step), self._by_own_score, 2)
            winners = self._end_round(children, survivors)
            idle = 0 if survivors and survivors[0] in winners else idle + (1 if children else 5)
            for island, parent in enumerate(population.parents):  # at first each breeds on from its own best
                peers = [one for one in survivors if one.model == parent.model] or [parent]
                own = [one for one in peers if one in children and population.children[one].origin.island == island]
                population.settle(island, own[0] if own and is_first else peers[0], self.iteration)
            if is_first:
                allowance.saved, is_first = self._saved_for_voting(), False
            fittest = [(one, population.estimate(one)) for one in population.parents]
            self.observer.on_iteration("warmup", self.iteration, fittest)
            if survivors:
                self._offer(survivors[0])
                if await self._is_perfect(survivors[0]):
                    break
        allowance.saved = 0.0
        return idle >= PATIENCE

    def _saved_for_voting(self) -> float:
        """The more that children differ from their parent, the less they inherit and the more a vote can gain."""
        difference = round(self.population.differed.sum() / max(1, self.population.compared.sum()), 9)
        individuals = max(2, 250 * difference**2 * (self.size > 1))  # that could be scored in full
        each = len(self.rows) * self.evaluator.rollout_cost(self.allowance.growth)
        return min(individuals * each, 0.85 * self.allowance.spendable())

    async def _fill_table(self, share: float, parts: tuple[int, ...] = (4, 2, 1)) -> None:
        """Run the best partners on every row that chooses the result, for about this share of what is left."""
        population, rows = self.population, self.rows
        scored = population.scored(rows)
        entrants = [one for one in dict.fromkeys([*population.shortlist, *population.children]) if one not in scored]
        count = len(self.allowance.affordable(entrants, rows, share * self.allowance.spendable()))
        count = min(max(count, self.size + 1 - len(scored)), 3 * self.size)
        entrants = entrants[: parts[0] * count]
        if entrants and not any(is_perfect(population.scores(one)[rows].min()) for one in filter(self._fits, scored)):
            unpaid = np.isnan([population.scores(one) for one in entrants]).sum(axis=0)
            order = sorted(self._shuffled(rows), key=unpaid.__getitem__)
            steps = tuple(max(1, len(rows) // part) for part in parts)
            await self._halve(entrants, order, steps, self._by_best_group, fewest=count)

    async def _voting_stage(self) -> bool:
        """Children are written from the group's failures, and live by what they add to a group."""
        self.iteration += 1
        idle, steps = 0, (2 * self.allowance.step, 4 * self.allowance.step, len(self.rows))
        group, score = await self._seat_group()
        while idle < PATIENCE and not is_perfect(score):
            if (children := await self._breed("voting", group)) is None:
                break
            survivors = await self._halve(children, self._shuffled(self.rows), steps, self._by_best_group, fewest=1)
            self._end_round(children, survivors)
            before, (group, score) = score, await self._seat_group()
            idle = 0 if score > before else idle + (1 if children else 5)
        return idle >= PATIENCE

    async def _seat_group(self) -> tuple[Group, float]:
        """Each member of the fittest group becomes the parent of an island."""
        evaluator, population, for_votes = self.evaluator, self.population, self.allowance.spendable() / 9
        table = await score_each(evaluator, population.scored(self.rows), self.rows)
        group, plan = await fittest_group(evaluator, table, self.size, self.rows, for_votes, tries=3)
        population.report(group, kept=True)
        waiting = [one for one in group if one not in population.parents]
        for island, parent in enumerate(population.parents):
            if parent not in group or parent in population.parents[:island]:
                population.settle(island, waiting.pop(0) if waiting else group[0], self.iteration)
        self.observer.on_iteration("voting", self.iteration, [(one, plan.score) for one in population.parents])
        self._offer(group[0])
        return group, round(max(plan.score, table[group[0]].score * self._fits(group[0])), 9)

    async def _breed(self, stage: str, group: Group) -> list[Individual] | None:
        """A round's new children, all written at once. None if the budget cannot judge a round."""
        evaluator, population, allowance = self.evaluator, self.population, self.allowance
        is_first = not self.breeder.attempts
        needed: float = BATCH + len(self.rows) * is_first
        if group:  # the partners' runs on the failures, the winner's on every row, and their votes
            needed += 2 * BATCH * len(group) + len(self.rows) * (1 + 2 * evaluator.vote_cost(exact=False))
        each = (3 * allowance.step + 1) * evaluator.rollout_cost(allowance.growth)
        wanted = max(self.size, FIRST_CHILDREN if is_first else CHILDREN)
        kinds = self.breeder.choose_kinds(min(wanted, int((allowance.spendable() - needed) / each)))
        if len(kinds) < (1 if is_first else 3):
            return None
        self.iteration += 1
        known, origins = len(population.children), []
        for island, kind in zip(islands_for(evaluator, population.parents, len(kinds), self.spent), kinds, strict=True):
            origins.append(Origin((population.parents[island],), island, stage, self.iteration, kind))
        for child in await gather(self.breeder.breed(origin, group) for origin in origins):
            if child and child.individual not in allowance.starts:
                population.children.setdefault(child.individual, child)
        children = list(population.children)[known:]
        allowance.growth = max(map(evaluator.answer_cost, [*children, *population.parents]))
        if is_first:
            allowance.shrink_for_growth()
            self.rows = allowance.rows
        return children

    async def _halve(
        self, entrants: list[Individual], order: list[int], steps: tuple[int, ...], rank: Ranking, fewest: int
    ) -> list[Individual]:
        """Runs all on the first rows in `order`, the better half on more, and so on. Returns the last, best first."""
        survivors: list[Individual] = []
        for number, size in enumerate(steps, 1):
            amount = self.allowance.spendable() / (1 if number == len(steps) else 2)
            if entrants := self.allowance.affordable(entrants, order[:size], amount):
                survivors = await rank(entrants, order[:size])
                entrants = survivors[: max(fewest, math.ceil(len(survivors) / 2))]
        return survivors

    async def _by_own_score(self, entrants: list[Individual], rows: list[int]) -> list[Individual]:
        """Of equals, one with fewer demos comes first, and then a child before its parent."""
        table = await score_each(self.evaluator, entrants, rows)
        return sorted(entrants, key=lambda one: (-round(table[one].merit, 9), len(one.demos) + len(one.nearest)))

    async def _by_best_group(self, entrants: list[Individual], rows: list[int]) -> list[Individual]:
        """By the best group that each can form with the others, and with any individual that is scored in full."""
        everyone = list(dict.fromkeys([*entrants, *self.population.scored(self.rows)]))
        table = await score_each(self.evaluator, everyone, rows)
        if self.evaluator.models:
            guesses = promising_cascades(self.evaluator, table, self.size)
            groups = sorted(guesses, key=lambda group: -guesses[group])
        else:
            groups = promising_groups(table, self.size, 100)
        members = [one for group in groups for one in group]
        return [one for one in dict.fromkeys([*members, *table]) if one in entrants]

    def _shuffled(self, rows: range) -> list[int]:
        """In a new order, so that no parent keeps its luck. Rows on which children have differed tend to come first."""
        weights = ((self.population.differed + 0.3) / (self.population.compared + 2)) ** 2
        return sorted(rows, key=lambda row: round(self.rng.expovariate(float(weights[row])), 6))

    def _end_round(self, children: list[Individual], survivors: list[Individual]) -> list[Individual]:
        winners = self.population.end_round(children, survivors)
        for one in winners:
            self.breeder.credit(self.population.children[one])
        return winners

    async def _is_perfect(self, individual: Individual) -> bool:
        """Runs it on more rows for as long as it makes no mistake."""
        allowance = self.allowance
        for rows in (range(0), self.rows, allowance.pool):
            if not (
                self._fits(individual)
                and allowance.affordable([individual], rows, allowance.spendable() + allowance.saved)
            ):
                return False
            await self.evaluator.run(individual, "metric", rows)
            if not is_perfect(np.nanmin(self.population.scores(individual))):
                return False
        return True

    def _fits(self, individual: Individual) -> bool:
        """Whether it could be the result by itself. On one model, no other is bred."""
        evaluator = self.evaluator
        return not evaluator.models or evaluator.answer_cost(individual) <= evaluator.max_answer_cost

    def _offer(self, leader: Individual) -> None:
        """For a run that is stopped before it has a result: the leader, if it beats the seed so far."""
        lead = self.population.scores(leader) - self.population.scores(self.evaluator.seed)
        if self.result == (self.evaluator.seed,) and round(np.nansum(lead), 9) > 0:
            self.observer.on_best_group((leader,), np.flatnonzero(~np.isnan(lead)).tolist())
