"""What a search does differently when members may run on several models."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from .individual import Group, Individual
from .protocols import Evaluator, PlanScore

MOST_COMBINATIONS = 2_000  # of members, that are given a quick look
RESCUE_SHARE = 0.3  # of the rows that only some member gets right, those that a vote is guessed to win


def promising_cascades(evaluator: Evaluator, table: Mapping[Individual, PlanScore], size: int) -> dict[Group, float]:
    """Groups of at most `size` with a quick guess at their score within the cost limit. The best come first.

    The best group of each mix of models comes before the second best of any, since the guess is poor between mixes.
    """
    pool = by_turns([one for one in table if one.model in evaluator.models] or list(table))
    while math.comb(len(pool), size) > MOST_COMBINATIONS:
        pool.pop()
    pool.sort(key=list(table).index)
    guesses: dict[Group, float] = {}
    for members in range(1, min(size, len(pool)) + 1):
        places = np.array(list(itertools.combinations(range(len(pool)), members)))
        groups = (tuple(pool[place] for place in group) for group in places)
        guesses.update(zip(groups, _guesses(evaluator, [table[one] for one in pool], places).tolist(), strict=True))
    seen: Counter[tuple[str, ...]] = Counter()
    ranks = {}
    for group in sorted(guesses, key=lambda group: -guesses[group]):
        mix = tuple(sorted(one.model for one in group))
        ranks[group], seen[mix] = (guesses[group] < 0, seen[mix]), seen[mix] + 1
    return {group: guesses[group] for group in sorted(ranks, key=ranks.__getitem__)}


def _guesses(evaluator: Evaluator, plans: Sequence[PlanScore], places: np.ndarray) -> np.ndarray:
    """From the cheapest member's score towards the vote's, as far as the limit pays. Below 0 if it pays for none."""
    scores = np.array([plan.scores for plan in plans])[places]  # by group, member and row
    own, costs = (np.array([getattr(plan, name) for plan in plans])[places] for name in ("score", "cost"))
    vote = np.maximum(np.median(scores, axis=1).mean(axis=1), scores.mean(axis=2).max(axis=1))
    vote += RESCUE_SHARE * (scores.max(axis=1).mean(axis=1) - vote) + (own - scores.mean(axis=2)).mean(axis=1)
    first, least = own[np.arange(len(places)), costs.argmin(axis=1)], costs.min(axis=1)
    sent_on = np.clip((evaluator.max_answer_cost - least) / np.maximum(costs.sum(axis=1) - least, 1e-9), 0, 1)
    guesses = vote - (vote - first) * (1 - sent_on) ** 2  # the first inputs that are sent on gain the most
    return np.where(least <= evaluator.max_answer_cost, guesses, -least).round(9)


def by_turns(ranked: Sequence[Individual]) -> list[Individual]:
    """The best of each model, then the second best of each, and so on."""
    turns = {one: sum(other.model == one.model for other in ranked[:place]) for place, one in enumerate(ranked)}
    return sorted(ranked, key=turns.__getitem__)


def islands_for(evaluator: Evaluator, parents: Sequence[Individual], children: int, spent: list[float]) -> list[int]:
    """The island of each child. Islands get equal money, so most children are on the cheap ones. Adds to `spent`."""
    if not evaluator.models:
        return [number % len(parents) for number in range(children)]
    costs, islands = [max(round(evaluator.answer_cost(one), 6), 1e-3) for one in parents], []
    for _ in range(children):
        islands.append(min(range(len(parents)), key=lambda island: (round(spent[island], 6), costs[island])))
        spent[islands[-1]] += costs[islands[-1]]
    return islands
