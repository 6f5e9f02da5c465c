"""Divides a budget between scoring the result, warm-up and the voting stage, and sets the pace of the children."""

import math
from dataclasses import dataclass

from ..protocols import Evaluator, founders
from .feedback import BATCH
from .tuning import Tuning

FEWEST_EXAMPLES = 32  # of the validation set that are used, where the budget can score a group on them at all
MOST_FOR_SCORING = 0.8  # of the budget
LARGE_SEARCH = 1500  # rollouts; a smaller search cannot spare those that it would hand out before it knew better


@dataclass(frozen=True)
class BudgetPlan:
    """Amounts are in rollouts."""

    examples: int  # of the validation set in use
    search: float  # what is left once the seed and one group are scored on them
    voting: float  # the voting stage's part of that
    per_child: float
    in_flight: float  # more would keep more threads busy, and fewer would let the search learn sooner
    batch: int
    backlog: int  # with fewer than this in flight, the search hands out more without waiting for results
    first_feedback: int  # the training examples that the seed is run on at once, for all its first children

    @property
    def scoring_backlog(self) -> int:
        """The same while the seed or the members are scored in full, which no result would change."""
        return max(self.backlog, int(0.4 * self.examples))


def plan_budget(
    evaluator: Evaluator, tuning: Tuning, num_islands: int, growth: float, examples: int, scored: int
) -> BudgetPlan:
    """`examples` are in use already, and `scored` rollouts on them count towards scoring the result.

    A member is expected to take `growth` times the seed's tokens.
    """
    budget, whole = evaluator.remaining_rollouts() + scored, evaluator.metric_size
    starts = len(founders(evaluator))
    per_example = starts + num_islands * evaluator.rollout_cost(growth) + evaluator.vote_cost() * (1 + (starts > 1))
    size = tuning.validation_share * budget / per_example
    # An earlier ensemble is replaced only on the evidence of the whole set, if that can be had.
    wanted = whole if starts > 1 else FEWEST_EXAMPLES
    if wanted > size:
        size = min(wanted, MOST_FOR_SCORING * budget / per_example)
    if size > 0.85 * whole and per_example * whole <= MOST_FOR_SCORING * budget:
        size = whole
    size = min(whole, max(int(size), examples))
    search = max(0.0, budget - size * per_example)
    backlog = tuning.backlog if search >= LARGE_SEARCH else 0
    voting = tuning.voting_share * search + backlog / 2  # a seat that changes late takes its rollouts from here
    return BudgetPlan(
        examples=size,
        search=search,
        voting=voting if num_islands > 1 else 0.0,
        per_child=tuning.pace * math.sqrt(max(search, 400)) + min(evaluator.edit_cost(), search / 4),
        in_flight=max(2 * tuning.batch, tuning.in_flight * math.sqrt(search)),
        batch=max(tuning.batch, int(math.sqrt(search) / 8)),
        backlog=backlog,
        first_feedback=8 * BATCH if backlog else BATCH,
    )
