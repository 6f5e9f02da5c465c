"""One run of an optimizer on the simulated task, in a child process, against a server with faults."""

import logging
import multiprocessing
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import dspy

from dspy_cevolve import Budget, CEvolve
from dspy_cevolve.lm.diagnosis import CONTROL_PROMPT

from .baselines import quiet
from .search.problem import examples_of, program_for, with_feedback
from .search.simulated import Simulated
from .search.text import Models
from .server import Body, Fault, Server, connect, text_of

Figures = dict[str, Any]

THREADS = 16
METRIC_EXAMPLES = 50  # GEPA does better on a small valset, and has less to lose at a kill
OURS, GEPA = "CEvolve", "GEPA"

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["dspy_cevolve.optimizer", "dspy.teleprompt.gepa.gepa", "gepa"])


@dataclass(frozen=True)
class Trial:
    method: str
    size: int
    cap: str = "rollouts"  # GEPA has one cap, max_metric_calls
    seed: int = 0
    retries: int = 3  # DSPy's default; CEvolve does its own retrying
    cache: bool = False  # DSPy's, on disk
    reply_tokens: int | None = None


def world_of(trial: Trial) -> Simulated:
    return Simulated("gentle", trial.seed, metric=METRIC_EXAMPLES, test=0)


def optimize(trial: Trial, url: str, folder: str) -> Figures:
    world = world_of(trial)
    dspy.configure_cache(enable_disk_cache=trial.cache, disk_cache_dir=f"{folder}/cache")
    options = {"num_retries": trial.retries, "cache": trial.cache, "max_tokens": trial.reply_tokens}
    task, evolver = (connect(url, name, **options) for name in ("task", "evolver"))
    dspy.configure(lm=task)
    data = {"trainset": examples_of(world.feedback), "valset": examples_of(world.metric)}
    shared: dict[str, Any] = {"num_threads": THREADS, "seed": trial.seed, "log_dir": f"{folder}/run"}
    if trial.method == GEPA:
        gepa = dspy.GEPA(with_feedback, max_metric_calls=trial.size, reflection_lm=evolver, track_stats=True, **shared)
        best = gepa.compile(program_for(world), **data)
        members, rollouts = [best], best.detailed_results.total_metric_calls
        tried = []
    else:
        caps: dict[str, Any] = {trial.cap: trial.size}
        optimizer = CEvolve(with_feedback, evolver_lm=evolver, budget=Budget(**caps), progress=False, **shared)
        ensemble: Any = optimizer.compile(program_for(world), **data)
        members, rollouts = ensemble.members, ensemble.run.spend.rollouts
        tried = [(birth.id, birth.score) for birth in ensemble.run.lineage]
    prompts = [(member.signature.instructions, [dict(demo) for demo in member.demos]) for member in members]
    is_seed = prompts == [(world.seed_instruction, [])]
    return {"prompts": prompts, "tried": tried, "rollouts": rollouts, "is_seed": is_seed}


def _child(pipe: Any, trial: Trial, url: str, folder: str) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    started = time.monotonic()
    try:
        with quiet():
            logging.disable(logging.CRITICAL)
            result = optimize(trial, url, folder)
    except BaseException as failure:
        result = {"error": f"{type(failure).__name__}: {failure}".splitlines()[0]}
    pipe.send({**result, "seconds": time.monotonic() - started})


class Bench:
    """A server and a folder, for one run and its resumptions."""

    def __init__(self, trial: Trial, server: Server, folder: str) -> None:
        self.trial, self.server, self._folder = trial, server, folder
        self.child: Any = None

    def run(self) -> Figures | None:
        """Run until the child reports; None if it dies first."""
        ours, theirs = _CONTEXT.Pipe()
        self.child = _CONTEXT.Process(target=_child, args=(theirs, self.trial, self.server.url, self._folder))
        self.child.start()
        theirs.close()
        try:
            return ours.recv()
        except EOFError:
            return None
        finally:
            self.child.kill()
            self.child.join()

    def finish(self) -> Figures:
        result = self.run()
        assert result is not None, "the child died"
        stats = self.server.stats()
        counts = {"requests": stats.requests, "task_requests": stats.by_model.get("task", 0), "tokens": stats.tokens}
        return {**result, **counts}


@contextmanager
def bench_for(trial: Trial, fault: Callable[[int, Body], Fault] | None = None, latency: float = 0.0) -> Iterator[Bench]:
    world = world_of(trial)

    def reply(body: Body) -> str:
        # New `Models` each time, since they give a request that they have seen before another draw.
        return "OK" if text_of(body) == CONTROL_PROMPT else Models(world).reply(body)

    server = Server(reply, lambda body: latency, fault, log="hashes")
    with server, tempfile.TemporaryDirectory() as folder:
        yield Bench(trial, server, folder)


@cache
def clean(trial: Trial) -> Figures:
    with bench_for(trial) as bench:
        result = bench.finish()
    if "error" in result:
        raise RuntimeError(f"{trial} failed with no fault: {result['error']}")
    return result


def same_as_clean(trial: Trial, result: Figures) -> bool | None:
    """None where the clean run returns the seed, which a run that did nothing would match."""
    expected = clean(Trial(trial.method, trial.size))
    return None if expected["is_seed"] else result.get("prompts") == expected["prompts"]
