"""The last check on what `Paper` returns."""

from collections.abc import Sequence

from ..individual import Group
from ..protocols import Evaluator, SearchObserver
from ..result import EPSILON
from ..scheduler import gather


async def choose_result(
    evaluator: Evaluator,
    observer: SearchObserver,
    group: Group,
    seats: int,
    examples: Sequence[int],
    *,
    exact: bool = True,
) -> None:
    """The group, unless its best member scores more alone; and what the search began with, unless that is beaten."""
    chosen, score = await _vote_or_best_member(evaluator, group, seats, examples, exact)
    starts: list[Group] = [(evaluator.seed,)]
    if evaluator.initial_group not in starts:
        starts.append(evaluator.initial_group)
    for start in starts:
        fallback, fallback_score = await _vote_or_best_member(evaluator, start, len(start), examples, exact)
        if score <= fallback_score + EPSILON:
            chosen, score = fallback, fallback_score
    observer.on_best_group(chosen, examples)


async def _vote_or_best_member(
    evaluator: Evaluator, group: Group, seats: int, examples: Sequence[int], exact: bool
) -> tuple[Group, float]:
    scores = await gather(evaluator.run(member, "metric", examples) for member in group)
    means = {member: round(float(own.mean()), 9) for member, own in zip(group, scores, strict=True)}
    group = tuple(sorted(group, key=lambda member: -means[member]))
    affordable = [member for member in group if evaluator.answer_cost(member) <= evaluator.max_answer_cost]
    alone = affordable[0] if affordable else evaluator.seed
    if len(group) > 1 and (await evaluator.plan_score(group, examples)).fits:
        vote = float((await evaluator.plan_score(group, examples, exact=exact)).scores.mean())
        # A pair that was meant to be more has no one to break its ties, so it must do better than equal.
        margin = EPSILON if len(group) == 2 < seats else -EPSILON
        if vote > means[group[0]] + margin:
            return group, vote
    if alone == evaluator.seed:
        return (alone,), float((await evaluator.run(alone, "metric", examples)).mean())
    return (alone,), float((await evaluator.vote((alone,), "metric", examples, exact=exact)).mean())
