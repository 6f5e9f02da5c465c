"""Children of the seed, under our request and under GEPA's, from the same examples."""

import random
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import dspy
from dspy.teleprompt.gepa.instruction_proposal import InstructionProposer

from dspy_cevolve import Budget, CEvolve
from dspy_cevolve.evaluation.evaluator import ProgramEvaluator
from dspy_cevolve.evaluation.worker import RolloutJob
from dspy_cevolve.evolver.limits import Limits
from dspy_cevolve.local import PlainAdapter
from dspy_cevolve.search.protocols import Draft, MutationRequest
from dspy_cevolve.search.scheduler import drive, gather
from dspy_cevolve.session.preflight import preflight
from dspy_cevolve.session.wiring import build_evaluator, probe, running
from dspy_cevolve.store.folder import working_in

THREADS = 12


@dataclass(frozen=True)
class Problem:
    """A seed program, its data, and how many failures and successes each request shows."""

    program: dspy.Module
    metric: Any
    train: list[dspy.Example]
    val: list[dspy.Example]
    failures: int
    successes: int
    description: str | None = None


class RequestRecorder:
    """An engine that notes which replies answered a request to try again."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self._second_replies: set[str] = set()

    def __deepcopy__(self, memo: Any) -> "RequestRecorder":
        return self

    def complete(self, request: Any) -> Any:
        response = self._engine.complete(request)
        if request.messages[-1].parts[0].text.endswith("Try again."):
            self._second_replies.add(response.text)
        return response

    def was_retried(self, draft: Draft) -> bool:
        return draft.reply in self._second_replies


@contextmanager
def scored_seed(problem: Problem, evolver_lm: dspy.LM) -> Iterator[ProgramEvaluator]:
    """The evaluator of a real run, once the seed has been run on all examples. A reply gets no more room later."""
    optimizer = CEvolve(
        problem.metric,
        evolver_lm=evolver_lm,
        aggregator="majority",
        budget=Budget(calls=100_000),
        num_threads=THREADS,
        task_description=problem.description,
    )
    setup = preflight(optimizer._options(), problem.program, problem.train, problem.val, None)
    room = evolver_lm.kwargs["max_tokens"]
    setup = replace(setup, evolver_limits=Limits(reply_tokens=room, most_reply_tokens=room))
    with working_in(None) as database, running(setup, database) as runtime:
        evaluator, _ = build_evaluator(setup, runtime, probe(runtime))
        drive(evaluator.run(evaluator.seed, "feedback", range(evaluator.feedback_size)))
        drive(evaluator.run(evaluator.seed, "metric", range(evaluator.metric_size)))
        yield evaluator


def draw_examples(problem: Problem, evaluator: ProgramEvaluator, count: int, seed: int) -> list[tuple[int, ...]]:
    scores = evaluator.cached_scores(evaluator.seed, "feedback")
    wrong = [index for index, score in enumerate(scores) if score < 1]
    right = [index for index, score in enumerate(scores) if score >= 1]
    rng = random.Random(seed)
    draws = []
    for _ in range(count):
        failures = rng.sample(wrong, min(problem.failures, len(wrong)))
        draws.append((*failures, *rng.sample(right, min(problem.successes, len(right)))))
    return draws


def our_drafts(evaluator: ProgramEvaluator, draws: Sequence[tuple[int, ...]], *, rewrite: bool) -> list[Draft]:
    """The predictors take turns."""
    predictors = len(evaluator.seed.instructions)
    requests = [
        MutationRequest(evaluator.seed, examples, serial, serial % predictors, rewrite=rewrite)
        for serial, examples in enumerate(draws)
    ]
    return drive(gather(map(evaluator.evolve, requests)))


def gepa_records(problem: Problem, evaluator: ProgramEvaluator, examples: Sequence[int]) -> list[dict[str, Any]]:
    """What `dspy.GEPA` would show its proposer of a program with one predictor."""
    records = []
    for index in examples:
        rollout = evaluator.rollout_scores.rollout(RolloutJob(evaluator.seed, "feedback", index))
        outputs = {} if rollout.prediction is None else dict(rollout.prediction.items())
        inputs = dict(problem.train[index].inputs().items())
        records.append({"Inputs": inputs, "Generated Outputs": outputs, "Feedback": rollout.feedback})
    return records


def gepa_instructions(instruction: str, batches: Sequence[list[dict[str, Any]]], lm: dspy.LM) -> list[str]:
    """`PlainAdapter` begins the reply for the model, so that none is lost to its format."""
    proposer = InstructionProposer(adapter=PlainAdapter())

    def propose(records: list[dict[str, Any]]) -> str:
        with dspy.context(lm=lm):
            return proposer({"self": instruction}, {"self": records}, ["self"])["self"]

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(propose, batches))
