"""What the seed's first rollouts show to have no effect, so that the search spends nothing on it."""

from collections.abc import Iterable, Sequence

from ..errors import ConfigError
from ..evaluation.evaluator import ProgramEvaluator
from ..evaluation.worker import Rollout, RolloutJob
from ..search.scheduler import drive

_MOST_EXAMPLES = 48  # on which a program may skip all its predictors before it is refused
_BATCH = 8


def check_predictors_are_used(
    evaluator: ProgramEvaluator, names: Sequence[str], probed: Sequence[Rollout]
) -> list[str]:
    """Warnings for the user. Raises if no instruction that could be edited has any effect.

    `probed` are the seed's rollouts on the first examples of the metric set.
    """
    rollouts, most = list(probed), min(_MOST_EXAMPLES, evaluator.metric_size)
    if any(rollout.trace_length is None for rollout in rollouts):  # stored by release 0.1.0
        return []
    while _is_conclusive(rollouts) and not any(one.reached for one in rollouts) and len(rollouts) < most:
        batch = range(len(rollouts), min(len(rollouts) + _BATCH, most))
        drive(evaluator.run(evaluator.seed, "metric", batch))
        rollouts += [evaluator.rollout_scores.rollout(RolloutJob(evaluator.seed, "metric", index)) for index in batch]
    if any(rollout.blame in ("program", "format") for rollout in rollouts) and not _is_conclusive(rollouts):
        return []  # a call that fails leaves no trace
    unused = [name for name in names if not any(name in rollout.reached for rollout in rollouts)]
    findings = [_finding(name, rollouts) for name in unused]
    if len(unused) == len(names) and _is_conclusive(rollouts):
        raise ConfigError(
            f"{' '.join(findings)} No edit could change an answer. "
            "Call the predictor in forward, with its own signature."
        )
    return [f"{finding} Its instruction is edited only from examples that use it." for finding in findings]


def check_demos(names: Sequence[str], probed: Sequence[Rollout]) -> tuple[bool, list[str]]:
    """Whether demos could change the prompt of any of these predictors, and a note on each that can have none."""
    notes = []
    for name in names:
        reasons = [rollout.no_demo.get(name) for rollout in probed if name in rollout.reached]
        if reasons and all(reasons):
            notes.append(f"The predictor {name} gets no demos, because {reasons[0]}. Only its instruction evolves.")
    return len(notes) < len(names), notes


def scored_fields(outputs: Iterable[str], probed: Sequence[Rollout]) -> list[str]:
    """The outputs that the metric reads; all of them if the rollouts do not show which."""
    names = list(outputs)
    if not any(rollout.score > 0 for rollout in probed):
        return names  # a metric may stop reading at the first field that is wrong
    return [name for name in names if any(name in rollout.scored for rollout in probed)] or names


def _is_conclusive(rollouts: Sequence[Rollout]) -> bool:
    """Whether the traces account for every request. They miss those of a thread that the program starts itself."""
    return sum(rollout.bill.own.calls for rollout in rollouts) <= sum(one.trace_length or 0 for one in rollouts)


def _finding(name: str, rollouts: Sequence[Rollout]) -> str:
    where = f"the first {len(rollouts)} validation examples"
    if any(name in rollout.overridden for rollout in rollouts):
        return f"The predictor {name} was always called with another signature= on {where}."
    return f"The predictor {name} was not seen to run on {where}."
