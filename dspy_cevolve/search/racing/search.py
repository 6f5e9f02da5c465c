"""The default strategy: the paper's islands and two stages, in rounds whose children are halved."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..._util.checks import check_choice, check_count
from ..individual import Group, Individual
from ..protocols import Evaluator, Forecast, Origin, Search, SearchObserver, StopReason, founders, seeded_rng
from ..result import choose_result, fittest_group, is_perfect, promising_groups, score_each
from ..scheduler import gather
from .budget import Allowance
from .children import BATCH, Breeder, Child
from .halving import Differences, halve

FIRST_CHILDREN, CHILDREN = 12, 6  # in the first round, where edits gain most, and in a later one
PATIENCE = 10  # rounds in a row that no child wins, after which a stage ends; one with no new child counts five times
FIRST_STEP = 8  # the fewest rows for each child of the first round
SAVED_ROWS, MOST_SAVED = 150, 0.85  # see `_saved_for_voting`
FILL = 0.4


@dataclass(frozen=True)
class Racing:
    """C-Evolve for small budgets: each round's children are run on a few examples, and the better half on more.

        CEvolve(metric, strategy=Racing(max_demos=0))  # edit instructions only

    `max_demos` is the most demos that a member may gain, beyond the program's own: fixed ones, or from 100 training
    rows on, the nearest rows to each input. With `classifier`, a word classifier fitted to the training rows may join
    a vote on labels. `max_demos=0` keeps that out too.
    """

    max_demos: int = 8
    classifier: bool = True

    has_schedule: ClassVar[bool] = False
    votes_as_published: ClassVar[bool] = False
    revision: ClassVar[int] = 4

    def __post_init__(self) -> None:
        check_count("max_demos", self.max_demos, 0)
        check_choice("classifier", self.classifier, (True, False))

    def start(self, evaluator: Evaluator, observer: SearchObserver, num_islands: int, seed: int) -> Search:
        return RacingSearch(self, evaluator, observer, num_islands, seed)


class RacingSearch:
    """One run of `Racing`."""

    def __init__(
        self, settings: Racing, evaluator: Evaluator, observer: SearchObserver, num_islands: int, seed: int
    ) -> None:
        self.evaluator, self.observer, self.size = evaluator, observer, num_islands
        self.breeder = Breeder(evaluator, settings.max_demos, seeded_rng(seed, "children"), lambda: self.allowance)
        self.differences = Differences(evaluator, seeded_rng(seed, "rows"))
        self.result = evaluator.initial_group
        self.parents = [self.result[island % len(self.result)] for island in range(num_islands)]
        self.children: dict[Individual, Child] = {}
        self.shortlist: list[Individual] = []  # those that lasted to the end of a round, the latest first
        self.rows = range(0)  # those that choose the result
        self.iteration = 0
        self.allowance: Allowance

    def forecast(self) -> Forecast:
        evaluator, allowance = self.evaluator, Allowance(self.evaluator, self.size, self.result)
        per_edit = 7 * allowance.step * len(self.breeder.kinds) ** 0.5 + evaluator.edit_cost()
        edits = max(0.0, allowance.spendable()) / per_edit
        votes = (len(allowance.rows) + len(allowance.fresh)) * (self.size > 1)
        other = (edits and edits * evaluator.edit_cost()) + votes * evaluator.vote_cost()
        return Forecast(max(0.0, evaluator.remaining_rollouts() - other), edits, votes)

    async def run(self) -> StopReason:
        evaluator, attempts = self.evaluator, self.breeder.attempts.total()
        allowance = Allowance(evaluator, self.size, self.result, self.rows)
        if self.rows and allowance.spendable() < sum(allowance.cost(one, allowance.rows) for one in allowance.starts):
            return "budget"  # raised by too little to confirm another result
        self.allowance, self.rows, stalled = allowance, allowance.rows, False
        await score_each(evaluator, allowance.starts, self.rows)
        if not attempts:  # from the start, a stopped run keeps what it was given
            await evaluator.plan_score(self.result, self.rows)
            self.observer.on_best_group(self.result, self.rows)
        if not any([await self._is_perfect(one) for one in allowance.starts]):
            stalled = await self._warm_up()
            if self.size > 1:
                await self._fill_table(FILL)
                stalled = await self._voting_stage() or stalled
            await self._fill_table(0.7)
            await self._fill_table(1, parts=(1,))
        table = await score_each(evaluator, self._scored(), self.rows)
        await gather(evaluator.run(one, "metric", allowance.fresh) for one in founders(evaluator))
        self.result = await choose_result(
            evaluator, table, self.result, self.size, self.rows, allowance.fresh, allowance.spendable()
        )
        self._report(self.result, kept=True)
        self.observer.on_best_group(self.result, self.rows, allowance.fresh)
        if is_perfect((await evaluator.plan_score(self.result, self.rows, exact=True)).score):
            return "perfect"
        return "stalled" if stalled else "finished" if self.breeder.attempts else "budget"

    async def _warm_up(self) -> bool:
        """Children live by their own score. Returns whether they stopped winning before the budget ran out."""
        allowance, idle, is_first = self.allowance, 0, True
        while idle < PATIENCE and (children := await self._breed("warmup", ())) is not None:
            order = self.differences.shuffled(allowance.pool)
            steps = [order[: max(allowance.step, FIRST_STEP * is_first) * times] for times in (1, 2, 4)]
            entrants = list(dict.fromkeys([*children, *self.parents])) if children else []
            survivors = await halve(entrants, steps, self._by_own_score, allowance, fewest=2)
            winners = self._take_note(children, survivors)
            idle = 0 if survivors and survivors[0] in winners else idle + (1 if children else 5)
            for island in range(self.size if survivors else 0):
                natives = [one for one in survivors if one in children and self.children[one].origin.island == island]
                self._settle(island, natives[0] if natives and is_first else survivors[0])
            if is_first:
                allowance.saved, is_first = self._saved_for_voting(), False
            self.observer.on_iteration("warmup", self.iteration, [(one, self._estimate(one)) for one in self.parents])
            if survivors and await self._is_perfect(survivors[0]):
                break
            self._offer_leader(survivors)
        allowance.saved = 0.0
        return idle >= PATIENCE

    def _saved_for_voting(self) -> float:
        """The more that children differ from their parent, the less they inherit and the more a vote can gain."""
        members = max(2, SAVED_ROWS * self.differences.mean() ** 2 * (self.size > 1))
        return min(members * len(self.rows), MOST_SAVED * self.allowance.spendable())

    async def _fill_table(self, share: float, parts: tuple[int, ...] = (4, 2, 1)) -> None:
        """Run the best partners on every row that chooses the result. That takes about this share of what is left."""
        scored, allowance = self._scored(), self.allowance
        if any(is_perfect(self.evaluator.cached_scores(one, "metric")[self.rows].min()) for one in scored):
            return
        entrants = [one for one in dict.fromkeys([*self.shortlist, *self.children]) if one not in scored]
        count = len(allowance.affordable(entrants, self.rows, share * allowance.spendable()))
        count = min(max(count, self.size + 1 - len(scored)), 3 * self.size)
        entrants = entrants[: parts[0] * count]
        unpaid = sum(
            (np.isnan(self.evaluator.cached_scores(one, "metric")[self.rows]) for one in entrants),
            np.zeros(len(self.rows)),
        )
        order = sorted(self.differences.shuffled(self.rows), key=unpaid.__getitem__)
        steps = [order[: max(1, len(order) // part)] for part in parts]
        await halve(entrants, steps, self._by_best_group, allowance, fewest=count)

    async def _voting_stage(self) -> bool:
        """Children are written from the group's failures, and live by what they add to a group."""
        self.iteration += 1
        idle, (group, score) = 0, await self._seat_group()
        while (
            idle < PATIENCE and not is_perfect(score) and (children := await self._breed("voting", group)) is not None
        ):
            order, step = self.differences.shuffled(self.rows), self.allowance.step
            steps = [order[: 2 * step], order[: 4 * step], order]
            self._take_note(children, await halve(children, steps, self._by_best_group, self.allowance, fewest=1))
            before, (group, score) = score, await self._seat_group()
            idle = 0 if score > before else idle + (1 if children else 5)
        return idle >= PATIENCE

    async def _seat_group(self) -> tuple[Group, float]:
        """Each member of the fittest group becomes the parent of an island."""
        table = await score_each(self.evaluator, self._scored(), self.rows)
        group, plan = await fittest_group(
            self.evaluator, table, self.size, self.rows, self.allowance.spendable() / 9, 3
        )
        self._report(group, kept=True)
        waiting = [one for one in group if one not in self.parents]
        for island, parent in enumerate(self.parents):
            if parent not in group or parent in self.parents[:island]:
                self._settle(island, waiting.pop(0) if waiting else group[0])
        self.observer.on_iteration("voting", self.iteration, [(one, plan.score) for one in self.parents])
        self._offer_leader(group)
        return group, round(max(plan.score, table[group[0]].score), 9)

    async def _breed(self, stage: str, group: Group) -> list[Individual] | None:
        """A round's new children, all written at once. None if the budget cannot judge three."""
        allowance, is_first = self.allowance, not self.breeder.attempts
        needed = BATCH + len(self.rows) * is_first
        if group:  # the partners' runs on the failures, the winner's on every row, and their votes
            needed += 2 * BATCH * len(group) + len(self.rows) * (1 + 2 * self.evaluator.vote_cost(exact=False))
        count = int(
            (allowance.spendable() - needed) / (3 * allowance.step + 1) / self.evaluator.rollout_cost(allowance.growth)
        )
        kinds = self.breeder.choose_kinds(min(count, max(self.size, FIRST_CHILDREN if is_first else CHILDREN)))
        if len(kinds) < (1 if is_first else 3):
            return None
        self.iteration += 1
        islands = [number % self.size for number in range(len(kinds))]
        origins = [
            Origin((self.parents[at],), at, stage, self.iteration, kind)
            for at, kind in zip(islands, kinds, strict=True)
        ]
        known = len(self.children)
        for child in await gather(self.breeder.breed(origin, group) for origin in origins):
            if child and child.individual not in allowance.starts:
                self.children.setdefault(child.individual, child)
        children = list(self.children)[known:]
        allowance.growth = max(map(self.evaluator.answer_cost, [*children, *self.parents]))
        return children

    async def _by_own_score(self, entrants: list[Individual], rows: list[int]) -> list[Individual]:
        """Of equals, one with fewer demos comes first, and then a child before its parent."""
        table = await score_each(self.evaluator, entrants, rows)
        return sorted(entrants, key=lambda one: (-round(table[one].score, 9), len(one.demos) + len(one.nearest)))

    async def _by_best_group(self, entrants: list[Individual], rows: list[int]) -> list[Individual]:
        """By the best group that each can form with the others and with any individual that is scored in full."""
        table = await score_each(self.evaluator, [*entrants, *self._scored(entrants)], rows)
        members = [one for group in promising_groups(table, self.size, 100) for one in group]
        return [one for one in dict.fromkeys([*members, *table]) if one in entrants]

    async def _is_perfect(self, individual: Individual) -> bool:
        """Runs it on more rows for as long as it makes no mistake."""
        allowance = self.allowance
        for rows in (range(0), self.rows, allowance.pool):
            if not allowance.affordable([individual], rows, allowance.spendable() + allowance.saved):
                return False
            await self.evaluator.run(individual, "metric", rows)
            if not is_perfect(np.nanmin(self.evaluator.cached_scores(individual, "metric"))):
                return False
        return True

    def _scored(self, but: list[Individual] | None = None) -> list[Individual]:
        """All that have been run on every row that chooses the result."""
        everyone = [one for one in dict.fromkeys([*self.allowance.starts, *self.children]) if one not in (but or ())]
        return [one for one in everyone if not np.isnan(self.evaluator.cached_scores(one, "metric")[self.rows]).any()]

    def _settle(self, island: int, parent: Individual) -> None:
        child = self.children.get(parent)
        if child and child.origin.island != island and parent != self.parents[island]:
            self.observer.on_migration(parent, child.origin.island, island, self.iteration)
        self.parents[island] = parent

    def _take_note(self, children: list[Individual], survivors: list[Individual]) -> list[Individual]:
        """Of how a round went. Returns the children that lasted and beat their parents."""
        leads = {one: self.differences.compare(one, self.children[one].origin.parents[0]) for one in children}
        winners = [one for one in survivors if leads.get(one, 0) > 0]
        self.breeder.wins.update(self.children[one].origin.operator for one in winners)
        self.shortlist = list(dict.fromkeys([*survivors, *self.shortlist]))
        for one in children:
            self._report([one], kept=one in survivors)
        return winners

    def _report(self, individuals: Group | list[Individual], *, kept: bool) -> None:
        reason = "" if kept else "Others in its round did better on the same examples."
        for one in filter(self.children.__contains__, individuals):
            child, estimate = self.children[one], self._estimate(one)
            self.observer.on_child(one, child.origin, kept=kept, draft=child.draft, estimate=estimate, reason=reason)

    def _offer_leader(self, ranked: Group | list[Individual]) -> None:
        """For a run that is stopped before it has a result: the leader, if it beats the seed so far."""
        if ranked and self.result == (self.evaluator.seed,):
            ours, seeds = (self.evaluator.cached_scores(one, "metric") for one in (ranked[0], self.evaluator.seed))
            if round(np.nansum(ours - seeds), 9) > 0:
                self.observer.on_best_group((ranked[0],), np.flatnonzero(~np.isnan(ours - seeds)).tolist())

    def _estimate(self, individual: Individual) -> float:
        """Its mean score, with its nearest ancestor's in place of each that it lacks."""
        scores = self.evaluator.cached_scores(individual, "metric")
        while individual in self.children:
            individual = self.children[individual].origin.parents[0]
            scores = np.where(np.isnan(scores), self.evaluator.cached_scores(individual, "metric"), scores)
        return float(np.nanmean(scores))
