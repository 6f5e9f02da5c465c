"""Choosing what to serve from all that a search has scored, and confirming it on rows that chose nothing."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from .individual import Group, Individual
from .models import promising_cascades
from .protocols import CALL_PRICE, COST_PRICE, Evaluator, PlanScore
from .scheduler import gather

EPSILON = 1e-9
OWN_WEIGHT = 0.4  # of the members' own scores beside their vote's, which alone would fit noise
RESCUE_WEIGHT = 0.3  # of the rows that any member gets right, since one more such member would win them
COVERING_WEIGHT = 3.0  # in its place, for a rule that can pick the right answer from a minority
MOST_COMBINATIONS = 5_000  # of members, that are given a quick look
MOST_GROUPS = 12  # of those, that are scored as they would be served

Table = dict[Individual, PlanScore]  # how each does alone on the same rows, best first


def is_perfect(score: float) -> bool:
    return score >= 1 - EPSILON


def worth(plan: PlanScore) -> float:
    """Its score less the price of its calls, or of its dollars."""
    price = CALL_PRICE * (plan.calls - 1) if plan.cost is None else COST_PRICE * plan.cost
    return round(plan.merit - price, 9) if plan.fits else -math.inf


async def score_each(evaluator: Evaluator, individuals: Sequence[Individual], rows: Sequence[int]) -> Table:
    """Of equals, the shortest comes first."""
    plans = await gather(evaluator.plan_score((one,), rows) for one in individuals)
    pairs = zip(individuals, plans, strict=True)
    return dict(sorted(pairs, key=lambda pair: (-round(pair[1].merit, 9), pair[0].length)))


def promising_groups(table: Table, size: int, count: int, rescue: float = RESCUE_WEIGHT) -> list[Group]:
    """The best by a quick guess at their fitness, in which a vote scores as its middle member does."""
    pool = list(table)
    while math.comb(len(pool), size) > MOST_COMBINATIONS:
        pool.pop()
    places = np.array(list(itertools.combinations(range(len(pool)), min(size, len(pool)))))
    scores = np.array([table[one].scores for one in pool])[places]  # by group, member and row
    votes = (np.median(scores, axis=1) + rescue * scores.max(axis=1)).mean(axis=1)
    own = np.array([table[one].score for one in pool])[places].mean(axis=1)
    order = np.argsort(-np.round(votes + OWN_WEIGHT * own, 9), kind="stable")
    return [tuple(pool[place] for place in group) for group in places[order[:count]]]


async def fittest_group(
    evaluator: Evaluator, table: Table, size: int, rows: Sequence[int], allowance: float, tries: int = MOST_GROUPS
) -> tuple[Group, PlanScore]:
    """It is smaller if none of that size fits the cost limit. Where votes are paid for, they may take `allowance`."""
    if cost := len(rows) * evaluator.vote_cost(exact=False):
        tries = max(1, int(min(tries, allowance / cost)))
    if evaluator.models:
        guesses = dict(itertools.islice(promising_cascades(evaluator, table, size).items(), tries))
        plans = await gather(evaluator.plan_score(group, rows, exact=len(group) == 1) for group in guesses)
        best = int(np.round([worth(plan) for plan in plans] + OWN_WEIGHT * np.array([*guesses.values()]), 9).argmax())
        return list(guesses)[best], plans[best]
    for members in range(min(size, len(table)), 1, -1):
        groups = promising_groups(table, members, tries)
        plans = await gather(evaluator.plan_score(group, rows) for group in groups)
        own = np.array([[table[one].merit for one in group] for group in groups]).mean(axis=1)
        best = int(np.round([worth(plan) for plan in plans] + OWN_WEIGHT * own, 9).argmax())
        if plans[best].fits:
            return groups[best], plans[best]
    alone = max(table, key=lambda one: worth(table[one]))
    return (alone,), table[alone]


async def choose_rule(evaluator: Evaluator, table: Table, size: int, rows: range, left: Callable[[], float]) -> Group:
    """Puts the best rule in use, and returns its best group. A later rule must clearly win.

    Each is tried on the most promising group and on the one that covers the most rows, within half of what is `left`.
    """
    groups = dict.fromkeys([*promising_groups(table, size, 1, COVERING_WEIGHT), *promising_groups(table, size, 1)])

    async def trial(rule: str) -> tuple[Group, PlanScore] | None:
        evaluator.use_rule(rule)
        plans = [
            (group, await evaluator.plan_score(group, rows, exact=True))
            for group in groups
            if len(rows) * evaluator.vote_cost() <= max(0.0, left() / 2)
        ]
        return max(plans, key=lambda pair: worth(pair[1]), default=None)

    chosen, *others = evaluator.rules
    if (best := await trial(chosen)) is None:
        return ()
    for rule in others:
        if (rival := await trial(rule)) and clearly_beats(rival[1], best[1]):
            chosen, best = rule, rival
    evaluator.use_rule(chosen)
    return best[0]


async def choose_finalists(
    evaluator: Evaluator,
    table: Table,
    start: Group,
    size: int,
    rows: range,
    fresh: range,
    allowance: float,
    tried: Group,
) -> tuple[Group, Group]:
    """The best plan of at most `size` members, and the one that it has to beat: the better of `start` and the seed.

    `tried` is the group that chose the rule, if any did. A quick look may miss it.
    """

    async def worth_most(*groups: Group) -> Group:
        plans = await gather(evaluator.plan_score(group, rows, exact=True) for group in groups)
        return groups[int(np.argmax([worth(plan) for plan in plans]))]

    alone, own = await fittest_group(evaluator, table, 1, rows, allowance)
    group, vote = await fittest_group(evaluator, table, size, rows, allowance)
    # One member, read that well, is seldom worse than several. A sharper probability alone does not earn a call.
    if vote.pooled and not clearly_beats(replace(vote, soft_scores=None), replace(own, soft_scores=None)):
        group = alone
    start = await worth_most(tuple(one for one in table if one in start), (evaluator.seed,))
    winner = await worth_most(start, alone, group, *filter(None, [tried]))
    new, _ = await gather(evaluator.plan_score(plan, [*rows, *fresh], exact=True) for plan in (winner, start))
    if not new.fits:  # a vote can stop early enough on the rows that chose it, and not on the others
        winner = await worth_most(start, *((one,) for one in winner))
    return winner, start


def clearly_beats(new: PlanScore, old: PlanScore) -> bool:
    """By a standard error, since the winner of a contest was lucky in it."""
    ours, theirs = (plan.scores if plan.soft_scores is None else plan.soft_scores for plan in (new, old))
    error = float(np.linalg.norm(ours - theirs)) / len(ours)
    return worth(new) - worth(old) > error + EPSILON
