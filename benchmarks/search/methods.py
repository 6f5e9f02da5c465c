"""One cell of the comparison: an optimizer on a world at a budget, scored on the world's held-out questions."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

import dspy

import dspy_cevolve
from dspy_cevolve.aggregators.trust import Trust

from .. import baselines, direct
from ..server import Server
from .problem import examples_of, program_for, with_feedback
from .text import Models
from .transport import connected
from .traps import NoSignal
from .weighting import table_of, weighted_accuracy
from .world import Question, World

SMALL_VALSET = 50  # GEPA did best with this among 25, 50 and 100, on worlds from 1000 up
CONFIDENCE_QUESTIONS = 50


@dataclass(frozen=True)
class Served:
    """What would answer in production: the members' instructions, strongest first, and how they vote."""

    instructions: Sequence[str]
    rule: Callable[..., Any] | None = None  # None: majority, ties to the strongest
    trust: Trust | None = None  # for `Weighted`
    confidence: float | None = None  # the mean of what it states on held-out questions

    def accuracy(self, world: World, questions: Sequence[Question]) -> float:
        if self.trust is not None:
            return weighted_accuracy(world, self.instructions, self.trust, questions)
        if self.rule is None:
            return world.accuracy(self.instructions, questions)
        right = 0
        for question in questions:
            votes = [dspy.Prediction(answer=world.answer(text, question)) for text in self.instructions]
            right += self.rule({"question": question.text}, votes).answer == question.gold
        return right / len(questions)


# A method returns what it would serve, by the suffix of the row's name: one GEPA run gives two rows.
Method = Callable[[baselines.Job, Server, World], dict[str, Served]]


def instruction_of(program: Any) -> str:
    return program.signature.instructions


def run_seed(job: baselines.Job, server: Server, world: World) -> dict[str, Served]:
    return {"": Served([instruction_of(job.program)])}


def run_gepa(
    job: baselines.Job, server: Server, world: World, valset_size: int | None = None, proposals: int = 1
) -> dict[str, Served]:
    """Its top three are weighted on the validation answers that it has paid for."""
    candidates = baselines.gepa(job, with_feedback, lambda: server.requests, valset_size, proposals)
    top = list(dict.fromkeys(map(instruction_of, candidates)))[:3]
    trust = table_of(world, top, world.metric[:valset_size]).trust
    return {"": Served(top[:1]), "+weighted": Served(top, trust=trust)}


def compile_cevolve(job: baselines.Job, strategy: Any, **options: Any) -> Any:
    settings = {"budget": dspy_cevolve.Budget(calls=job.calls), "num_threads": job.threads, "seed": job.seed, **options}
    optimizer = dspy_cevolve.CEvolve(
        with_feedback, evolver_lm=job.evolver, strategy=strategy, progress=False, **settings
    )
    return optimizer.compile(job.program, trainset=job.trainset, valset=job.valset or None)


def run_cevolve(job: baselines.Job, server: Server, world: World, strategy: Any, **options: Any) -> dict[str, Served]:
    if not world.has_valset:
        job = replace(job, trainset=job.trainset + job.valset, valset=[])
    ensemble = compile_cevolve(job, strategy, **options)
    served = Served([instruction_of(member) for member in ensemble.members], ensemble.aggregator)
    if not isinstance(world, NoSignal):
        return {"": served}
    with connected(Server(Models(world).reply), "engine") as (lm, _), dspy.context(lm=lm):  # so it is not counted
        ballots = [ensemble(question=question.text).ballot for question in world.test[:CONFIDENCE_QUESTIONS]]
    return {"": replace(served, confidence=fmean(ballot.confidence for ballot in ballots))}


STRATEGIES = {"racing-no-demos": dspy_cevolve.Racing(max_demos=0), "racing": dspy_cevolve.Racing()}
METHODS: dict[str, Method] = {
    "seed": run_seed,
    "gepa": run_gepa,
    "gepa-small": partial(run_gepa, valset_size=SMALL_VALSET),
    "gepa-parallel": partial(run_gepa, valset_size=SMALL_VALSET, proposals=3),
    **{name: partial(run_cevolve, strategy=strategy) for name, strategy in STRATEGIES.items()},
}


def run_direct(world: World, method: str, calls: int, seed: int) -> dict[str, dict[str, Any]]:
    """The search on the world with no DSPy in between. There is no text, so no tokens are counted."""
    result = direct.search(world, STRATEGIES[method], calls=calls, seed=seed)
    lots = dspy_cevolve.Majority(fields=["answer"], ties="lot", seed=seed)
    served = Served(result.instructions, lots, trust=result.trust)
    spend = {"calls": result.calls, "rollouts": result.rollouts, "tokens": None}
    return {method: {**figures(world, served), **spend, "transport": "direct"}}


def run_cell(world: World, method: str, calls: int, seed: int, transport: str) -> dict[str, dict[str, Any]]:
    """The figures of each row that `method` gives. Calls and tokens are the server's own count."""
    if transport == "direct" and method in STRATEGIES:
        return run_direct(world, method, calls, seed)
    transport = "engine" if transport == "direct" else transport
    server, started = Server(Models(world).reply), time.process_time()
    with connected(server, transport) as (lm, evolver), dspy.context(lm=lm, disable_history=True), baselines.quiet():
        job = baselines.Job(
            program_for(world), examples_of(world.feedback), examples_of(world.metric), evolver, calls, seed
        )
        rows = METHODS[method](job, server, world)
    stats = server.stats()
    spend = {"calls": stats.requests, "rollouts": stats.by_model.get("task", 0), "tokens": stats.tokens}
    how = {"transport": transport, "cpu_seconds": round(time.process_time() - started, 1)}
    return {method + suffix: {**figures(world, served), **spend, **how} for suffix, served in rows.items()}


def figures(world: World, served: Served) -> dict[str, Any]:
    gain = served.accuracy(world, world.metric) - world.accuracy([world.seed_instruction], world.metric)
    return {
        "accuracy": round(served.accuracy(world, world.test), 4),
        "first_member": round(world.accuracy(served.instructions[:1], world.test), 4),
        "members": len(served.instructions),
        "metric_gain": round(gain, 4),
        **({} if served.confidence is None else {"confidence": round(served.confidence, 4)}),
    }
