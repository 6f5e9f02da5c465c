"""DSPy's own optimizers, each sized to a budget of calls, for a program that makes one call a rollout.

None of them has a hard cap, so they are sized to use the budget on average. Report what the server counted.
"""

import contextlib
import io
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import dspy
from gepa.strategies.proposal_sampling import IndependentSampling

SMALL_BUDGET = 200  # rollouts


@dataclass(frozen=True)
class Job:
    """What every optimizer is given. The task model is the configured one."""

    program: dspy.Module
    trainset: list[dspy.Example]
    valset: list[dspy.Example]
    evolver: dspy.LM
    calls: int
    seed: int = 0
    threads: int = 1


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """The baselines print and draw progress bars whatever their settings."""
    logging.disable(logging.INFO)
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def gepa(
    job: Job,
    metric: Callable,
    spent: Callable[[], int],
    valset_size: int | None = None,
    proposals: int = 1,
    proposer: Any = None,
) -> list[dspy.Module]:
    """GEPA's candidates, best first. `spent()` is the calls so far: its own cap leaves out the reflection model's.

    It scores each accepted child on the whole valset, so its manual advises a small one: `valset_size` cuts it.
    `proposals` is the number of children that it writes side by side in one iteration.
    """
    valset = job.valset[:valset_size]
    optimizer = dspy.GEPA(
        metric,
        max_metric_calls=job.calls,
        reflection_lm=job.evolver,
        instruction_proposer=proposer,
        num_threads=job.threads,
        seed=job.seed,
        track_stats=True,
        gepa_kwargs={
            "stop_callbacks": lambda state: spent() >= job.calls - len(valset) // 2,
            "sampling_strategy": IndependentSampling(proposals) if proposals > 1 else None,
        },
    )
    result = optimizer.compile(job.program, trainset=job.trainset, valset=valset).detailed_results
    others = [index for index in range(len(result.candidates)) if index != result.best_idx]
    others.sort(key=lambda index: -result.val_aggregate_scores[index])
    return [result.candidates[index] for index in [result.best_idx, *others]]


def mipro(job: Job, metric: Callable, extra: int = 0) -> dspy.Module:
    """MIPROv2 with the candidates and valset of its light or heavy preset, and as many trials as the budget buys.

    A budget that the light preset's preparation would use up gets half the candidates, proposed in one call each.
    `extra` rollouts buy more trials of the same candidates.
    """
    candidates, valset = (6, job.valset[:100]) if job.calls < 3000 else (18, job.valset)
    is_small = job.calls < SMALL_BUDGET
    if is_small:
        candidates //= 2
    minibatch, trials_between_full_evaluations = min(35, len(valset)), 5
    preparation = 11 + 9 * candidates + len(valset)  # data summary; proposals and bootstrapping; the seed's score
    trials = round((job.calls + extra - preparation) / (minibatch + len(valset) / trials_between_full_evaluations))
    optimizer = dspy.MIPROv2(
        metric, prompt_model=job.evolver, auto=None, num_candidates=candidates, num_threads=job.threads, seed=job.seed
    )
    sizes: dict[str, Any] = {"num_trials": max(trials, 1), "minibatch_size": minibatch}
    return optimizer.compile(
        job.program, trainset=job.trainset, valset=valset, program_aware_proposer=not is_small, **sizes
    )


def bootstrap(job: Job, metric: Callable) -> dspy.Module:
    """BootstrapFewShotWithRandomSearch with as many sets of demos as the budget buys."""
    valset = job.valset[:100] if job.calls < 3000 else job.valset
    programs = round(job.calls / (len(valset) + 5))  # three of them are built in
    optimizer = dspy.BootstrapFewShotWithRandomSearch(
        metric, num_candidate_programs=max(programs - 3, 1), num_threads=job.threads
    )
    return optimizer.compile(job.program, trainset=job.trainset, valset=valset)
