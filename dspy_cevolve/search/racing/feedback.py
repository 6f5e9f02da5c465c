"""Which training examples the evolver is shown."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from ..individual import Group, Individual
from ..protocols import Evaluator
from ..result import is_perfect

BATCH = 8
MOST_BATCHES = 5  # in which to look for failures, for one child
NEW_FAILURES = 2  # that no sibling was shown, at least
SUCCESSES = 2  # shown beside the failures
EASY = 0.3  # the relative chance of an example that was right at its last rollout


class FeedbackSampler:
    """Runs a parent on training examples until it has failures to learn from, other ones for each child."""

    def __init__(self, evaluator: Evaluator, wanted: int, rng: random.Random, affords: Callable[[float], bool]) -> None:
        self._evaluator, self._wanted, self._rng, self._affords = evaluator, wanted, rng, affords
        self.first_batch = BATCH  # of the seed
        sizes = Counter(evaluator.classes)
        self._rarity = np.array([sizes[name] ** -0.5 for name in evaluator.classes])  # favours rare classes
        self._easy = np.zeros(evaluator.feedback_size, dtype=bool)
        self._orders: dict[Individual, list[int]] = {}
        self._shown: dict[Individual, Counter[int]] = defaultdict(Counter)

    async def failures(self, parent: Individual, focus: int | None, group: Group) -> list[int]:
        """Failures that reach the predictor in focus. Those that cost the group its vote come first."""
        shown = self._shown[parent]
        for _ in range(MOST_BATCHES):
            scores = self._scores(parent)
            size = self.first_batch if parent == self._evaluator.seed and not scores else BATCH
            unseen = [example for example in self._order(parent) if example not in scores][:size]
            new = [example for example in self._failures(parent, focus) if not shown[example]]
            if len(new) >= NEW_FAILURES or not unseen or (scores and not self._affords(len(unseen))):
                break
            results = await self._evaluator.run(parent, "feedback", unseen)
            self._easy[unseen] = [is_perfect(score) for score in results]
        scores = self._scores(parent)
        failures = sorted(self._failures(parent, focus), key=lambda one: (shown[one], scores[one]))[: self._wanted]
        shown.update(failures)
        return await self._decisive_first(parent, group, failures) if group and failures else failures

    def successes(self, parent: Individual, failures: Sequence[int]) -> list[int]:
        """A few examples to keep right. If there are no failures to show either, any few."""
        scores = self._scores(parent)
        pool = [example for example, score in scores.items() if is_perfect(score)]
        if not pool and not failures:
            pool = list(scores)
        return self._rng.sample(pool, min(SUCCESSES, len(pool)))

    async def _decisive_first(self, parent: Individual, group: Group, failures: list[int]) -> list[int]:
        """Votes that were lost though a partner was right; then those that all missed; then those that were won."""
        votes = await self._evaluator.vote(group, "feedback", failures, exact=False)
        partners = [self._evaluator.cached_scores(one, "feedback")[failures] for one in group if one != parent]
        order = np.lexsort((-np.max(partners, axis=0), votes))
        return [failures[place] for place in order]

    def _failures(self, parent: Individual, focus: int | None) -> list[int]:
        failed = [example for example, score in self._scores(parent).items() if not is_perfect(score)]
        return [one for one in failed if focus is None or self._evaluator.reaches(parent, one, focus)]

    def _scores(self, parent: Individual) -> dict[int, float]:
        scores = self._evaluator.cached_scores(parent, "feedback")
        return {int(example): float(scores[example]) for example in np.flatnonzero(~np.isnan(scores))}

    def _order(self, parent: Individual) -> list[int]:
        """One for each parent, so that children made side by side share its rollouts."""
        if parent not in self._orders:
            weights = self._rarity * np.where(self._easy, EASY, 1.0)
            draws = np.random.default_rng(self._rng.getrandbits(64)).exponential(size=len(weights))
            self._orders[parent] = np.argsort(draws / weights, kind="stable")[: 10 * MOST_BATCHES * BATCH].tolist()
        return self._orders[parent]
