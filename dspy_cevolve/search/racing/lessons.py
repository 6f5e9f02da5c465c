"""Which examples of the feedback set a parent is shown."""

import random
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from ..individual import Group, Individual
from ..protocols import Evaluator
from ..result import is_perfect

LOOKS = 5  # batches in which to look for failures
KEPT_RIGHT = 2  # successes shown beside them
EASY = 0.3  # the relative chance of an example that was right at its last rollout


class Lessons:
    def __init__(self, evaluator: Evaluator, wanted: int, islands: int) -> None:
        self._evaluator, self._wanted = evaluator, wanted
        self.batch = wanted + KEPT_RIGHT + islands - 1
        sizes = Counter(evaluator.classes)
        # Rare classes get more than their share.
        self._rarity = np.array([sizes[name] ** -0.5 for name in evaluator.classes])
        self._easy = np.zeros(evaluator.feedback_size, dtype=bool)
        self._shown = np.zeros(evaluator.feedback_size)

    def draw(self, rng: random.Random) -> list[int]:
        """The examples to look through in one iteration. Islands with the same parent share its rollouts on them."""
        weights = self._rarity * np.where(self._easy, EASY, 1.0) / (1 + self._shown)
        draws = np.random.default_rng(rng.getrandbits(64)).exponential(size=len(weights))
        return np.argsort(draws / weights, kind="stable")[: LOOKS * self.batch].tolist()

    async def find(
        self, parent: Individual, focus: int, order: Sequence[int], affords: Callable[[float], bool]
    ) -> tuple[list[int], list[int]]:
        """Failures of the parent that reach the predictor in focus, worst first, and a few successes."""
        evaluator = self._evaluator
        scores: dict[int, float] = {}
        failures: list[int] = []
        while order and 2 * len(failures) < self._wanted and (not scores or affords(self.batch)):
            batch, order = order[: self.batch], order[self.batch :]
            scores.update(zip(batch, await evaluator.run(parent, "feedback", batch), strict=True))
            self._easy[batch] = [is_perfect(scores[example]) for example in batch]
            failures += [one for one in batch if not is_perfect(scores[one]) and evaluator.reaches(parent, one, focus)]
        failures = sorted(failures, key=lambda one: (scores[one], self._shown[one]))[: self._wanted]
        self._shown[failures] += 1
        successes = [example for example, score in scores.items() if is_perfect(score)][:KEPT_RIGHT]
        return failures, successes if failures or successes else list(scores)[:KEPT_RIGHT]

    async def lost_first(self, group: Group, failures: Sequence[int], successes: Sequence[int]) -> list[int]:
        """The failures that the group lost too, before those on which the partners made up for them."""
        votes = await self._evaluator.vote(group, "feedback", [*failures, *successes], exact=False)
        return [example for _, example in sorted(zip(votes, failures, strict=False), key=lambda pair: pair[0])]
