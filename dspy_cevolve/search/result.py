"""The last check on what a strategy returns."""

from collections.abc import Sequence
from dataclasses import dataclass

from .individual import Group
from .protocols import Evaluator, SearchObserver

EPSILON = 1e-9


@dataclass(frozen=True)
class Choice:
    group: Group
    examples: Sequence[int]
    score: float


async def choose_result(
    evaluator: Evaluator,
    observer: SearchObserver,
    group: Group,
    seats: int,
    examples: Sequence[int],
    *,
    exact: bool = True,
) -> Choice:
    """Choose the group if its vote beats the seed; else its strongest member if that does; else the seed.

    A pair that was meant to be more has no one to break its ties, so it must also beat its stronger member.
    """
    seed = float((await evaluator.run(evaluator.seed, "metric", examples)).mean())
    vote = float((await evaluator.vote(group, "metric", examples, exact=exact)).mean())
    alone = float((await evaluator.run(group[0], "metric", examples)).mean())
    if vote > (max(seed, alone) if len(group) == 2 < seats else seed) + EPSILON:
        choice, score = group, vote
    elif alone > seed + EPSILON:
        choice, score = group[:1], float((await evaluator.vote(group[:1], "metric", examples, exact=exact)).mean())
    else:
        choice, score = (evaluator.seed,), seed
    observer.on_best_group(choice, examples)
    return Choice(choice, examples, score)


def is_perfect(score: float) -> bool:
    return score >= 1 - EPSILON
