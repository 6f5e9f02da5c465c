"""Fits the paper's schedule to a budget: how many examples to score on, and how many iterations of each stage."""

from ..protocols import Evaluator, Forecast
from .settings import PaperSettings

GROUPS_SHOWN = 3  # of those that hold a parent, to keep the evolver's request short
FEWEST_EXAMPLES = 8


class Schedule:
    """All costs are in rollouts, and `size` is the number of validation examples in use."""

    def __init__(self, settings: PaperSettings, evaluator: Evaluator, num_islands: int) -> None:
        self._settings, self._evaluator, self._num_islands = settings, evaluator, num_islands

    def affordable_examples(self) -> int:
        """The whole validation set if each stage can have an iteration on it; else a part that gives each two."""
        budget, whole = self._evaluator.remaining_rollouts(), self._evaluator.metric_size
        if self._search_cost(whole, iterations=1) <= budget:
            return whole
        fixed = self._search_cost(0, iterations=2)
        per_example = self._search_cost(1, iterations=2) - fixed
        size = (budget - fixed) / per_example if fixed < budget else 0
        return min(whole, max(int(size), FEWEST_EXAMPLES))

    def warmup_iterations(self, size: int) -> int:
        return self._warmup_share(size, self._evaluator.remaining_rollouts() - self._final_vote_cost(size))

    def affords_iteration(self, size: int, *, voting: bool) -> bool:
        needed = self._iteration_cost(size, voting=voting) + self._final_vote_cost(size)
        return self._evaluator.remaining_rollouts() >= needed

    def forecast(self) -> Forecast:
        settings, size = self._settings, self.affordable_examples()
        budget = self._evaluator.remaining_rollouts() - size - self._final_vote_cost(size)
        warmup_cost, voting_cost = self._iteration_cost(size, voting=False), self._iteration_cost(size, voting=True)
        warmup = min(self._warmup_share(size, budget), max(0, budget) // warmup_cost)
        budget -= warmup * warmup_cost
        left = settings.warmup_iterations + settings.voting_iterations - warmup if settings.voting_iterations else 0
        voting = min(left, max(0, budget) // voting_cost)
        children = self._num_islands * (warmup + voting)
        return Forecast(size + children * (size + settings.minibatch), children, size * (1 + voting * settings.groups))

    def _warmup_share(self, size: int, budget: float) -> int:
        """The iterations of warm-up, when both stages are cut in the same proportion."""
        settings = self._settings
        if not settings.voting_iterations or not settings.warmup_iterations:
            return settings.warmup_iterations
        warmup, voting = self._iteration_cost(size, voting=False), self._iteration_cost(size, voting=True)
        share = budget / (settings.warmup_iterations * warmup + settings.voting_iterations * voting)
        if not share > 0:
            return 1
        return int(max(1, min(round(settings.warmup_iterations * min(share, 1)), (budget - voting) / warmup)))

    def _search_cost(self, size: int, iterations: int) -> float:
        """Of scoring the seed, that many iterations of each stage, and the final vote."""
        cost = size + self._final_vote_cost(size)
        for voting, most in ((False, self._settings.warmup_iterations), (True, self._settings.voting_iterations)):
            if most:
                cost += min(iterations, most) * self._iteration_cost(size, voting=voting)
        return cost

    def _iteration_cost(self, size: int, *, voting: bool) -> float:
        """The most that one iteration can take."""
        settings, evaluator = self._settings, self._evaluator
        vote_cost = evaluator.vote_cost()
        shown = GROUPS_SHOWN if voting else 0
        feedback = settings.minibatch * (1 + shown * (self._num_islands - 1 + vote_cost))
        feedback = min(feedback, evaluator.feedback_size * (1 + shown * vote_cost))
        votes = (settings.groups * vote_cost if voting else 0) + evaluator.vote_cost(exact=False)
        return self._num_islands * (size + feedback + evaluator.edit_cost()) + votes * size

    def _final_vote_cost(self, size: int) -> float:
        return size * self._evaluator.vote_cost()
