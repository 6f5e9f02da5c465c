"""What caps, kills and a provider's faults do to CEvolve and to dspy.GEPA, on one loopback server.

    python -m benchmarks.faults

The task is simulated, and each reply is a function of its request, so that two runs can be compared. Every run is a
child process with a `log_dir`. It needs a Unix system.
"""

import argparse
import json
import logging
import multiprocessing
import os
import random
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import dspy

from dspy_cevolve import Budget, CEvolve

from .baselines import quiet
from .search.problem import examples_of, program_for, with_feedback
from .search.simulated import Simulated
from .search.text import Models
from .server import Body, Fault, Server, connect, error

Figures = dict[str, Any]

THREADS = 16
METRIC_EXAMPLES = 50  # GEPA does better on a small valset, and has less to lose at a kill
LATENCY = 0.05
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


def world_of(trial: Trial) -> Simulated:
    return Simulated("gentle", trial.seed, metric=METRIC_EXAMPLES, test=0)


def optimize(trial: Trial, url: str, folder: str) -> Figures:
    world = world_of(trial)
    dspy.configure_cache(enable_disk_cache=trial.cache, disk_cache_dir=f"{folder}/cache")
    task, evolver = (connect(url, name, num_retries=trial.retries, cache=trial.cache) for name in ("task", "evolver"))
    dspy.configure(lm=task)
    data = {"trainset": examples_of(world.feedback), "valset": examples_of(world.metric)}
    shared: dict[str, Any] = {"num_threads": THREADS, "seed": trial.seed, "log_dir": f"{folder}/run"}
    if trial.method == GEPA:
        gepa = dspy.GEPA(with_feedback, max_metric_calls=trial.size, reflection_lm=evolver, track_stats=True, **shared)
        best = gepa.compile(program_for(world), **data)
        members, rollouts = [best], best.detailed_results.total_metric_calls
    else:
        caps: dict[str, Any] = {trial.cap: trial.size}
        optimizer = CEvolve(with_feedback, evolver_lm=evolver, budget=Budget(**caps), progress=False, **shared)
        ensemble: Any = optimizer.compile(program_for(world), **data)
        members, rollouts = ensemble.members, ensemble.run.spend.rollouts
    prompts = [(member.signature.instructions, [dict(demo) for demo in member.demos]) for member in members]
    return {"prompts": prompts, "rollouts": rollouts, "is_seed": prompts == [(world.seed_instruction, [])]}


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

    def sit(self) -> Figures | None:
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
        result = self.sit()
        assert result is not None, "the child died"
        stats = self.server.stats()
        return {**result, "requests": stats.requests, "task_requests": stats.by_model.get("task", 0)}


@contextmanager
def bench_for(trial: Trial, fault: Callable[[int, Body], Fault] | None = None, latency: float = 0.0) -> Iterator[Bench]:
    world = world_of(trial)
    # New `Models` each time, since they give a request that they have seen before another draw.
    server = Server(lambda body: Models(world).reply(body), lambda body: latency, fault, log="hashes")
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


def caps(args: argparse.Namespace) -> Figures:
    """For each seed. GEPA's cap leaves out the evolver by design, so the task model's part is given too."""
    figures = {}
    for method, cap in ((OURS, "calls"), (GEPA, "rollouts")):
        runs = [clean(Trial(method, args.size, cap, seed)) for seed in range(args.seeds)]
        figures[method] = {
            "requests": [run["requests"] for run in runs],
            "over_the_cap": [max(0, run["requests"] - args.size) for run in runs],
            "task_requests_over_the_cap": [max(0, run["task_requests"] - args.size) for run in runs],
        }
    return figures


def kills(args: argparse.Namespace) -> Figures:
    trials = {OURS: Trial(OURS, args.size), GEPA: Trial(GEPA, args.size)}
    trials["GEPA, DSPy's disk cache on"] = replace(trials[GEPA], cache=True)
    return {name: _killed(trial, args.kills) for name, trial in trials.items()}


def _killed(trial: Trial, count: int) -> Figures:
    """Each kill follows a randomly drawn request by up to twice the latency."""
    rng, at_server, armed = random.Random(0), [], threading.Lock()
    moments = sorted(rng.sample(range(int(0.8 * trial.size)), count))

    def kill() -> None:
        at_server.append(bench.server.stats().active)
        bench.child.kill()

    def arm(number: int, body: Body) -> None:
        if moments and number >= moments[0] and armed.acquire(blocking=False):
            del moments[0]
            threading.Timer(rng.uniform(0, 2 * LATENCY), kill).start()

    with bench_for(trial, arm, LATENCY) as bench:
        while (result := bench.sit()) is None:
            time.sleep(2 * LATENCY)  # for the dead child's last requests
            armed.release()
        log, task_requests = bench.server.log, bench.server.stats().by_model["task"]
    if "error" in result:
        return {"kills": len(at_server), "error": result["error"]}
    # GEPA repeats requests on purpose unless the cache answers them, so then only its own count tells what was lost.
    repeats = trial.method == GEPA and not trial.cache
    return {
        "kills": len(at_server),
        "requests": len(log),
        "paid_twice": task_requests - result["rollouts"] if repeats else len(log) - len(set(log)),
        "at_the_server_when_killed": sum(at_server),
        "most_that_can_be_in_flight": THREADS * len(at_server),
        "same_result": same_as_clean(trial, result),
    }


def outage(args: argparse.Namespace) -> Figures:
    trials = {OURS: Trial(OURS, args.size), GEPA: Trial(GEPA, args.size)}
    trials["GEPA, num_retries=8"] = replace(trials[GEPA], retries=8)
    for method in (OURS, GEPA):
        clean(trials[method])
    with ThreadPoolExecutor() as pool:  # they mostly wait
        return dict(zip(trials, pool.map(lambda trial: _faulty(trial, args.outage), trials.values()), strict=True))


def _faulty(trial: Trial, seconds: float) -> Figures:
    """A tenth of the requests get a 429, and from a third of the way on all get a 503 for a while."""
    refused: list[float] = []

    def fault(number: int, body: Body) -> Fault:
        now = time.monotonic()
        if number >= trial.size // 3 and (not refused or now - refused[0] < seconds):
            refused.append(now)
            return error(503, "server_error", "The engine is currently overloaded.")
        return error(429, "rate_limit_exceeded") if random.Random(number).random() < 0.1 else None

    with bench_for(trial, fault) as bench:
        result = bench.finish()
    kept: Figures = {name: result[name] for name in ("requests", "seconds", "error") if name in result}
    return {"same_result": same_as_clean(trial, result), "requests_in_the_outage": len(refused), **kept}


def wrong_key(args: argparse.Namespace) -> Figures:
    figures, refusal = {}, error(401, "invalid_api_key", "Incorrect API key provided.")
    for method in (OURS, GEPA):
        with bench_for(Trial(method, args.size), lambda number, body: refusal) as bench:
            result = bench.finish()
        ending = result.get("error") or f"no error; returned {'the seed' if result['is_seed'] else 'a program'}"
        figures[method] = {"seconds": result["seconds"], "requests": result["requests"], "ending": ending}
    return figures


def ctrl_c(args: argparse.Namespace) -> Figures:
    return {method: _interrupted(Trial(method, args.size)) for method in (OURS, GEPA)}


def _interrupted(trial: Trial) -> Figures:
    """Half way through, as the server starts to take five seconds a request."""
    sent: list[float] = []

    def interrupt(number: int, body: Body) -> None:
        if number == trial.size // 2:
            sent.append(time.monotonic())
            os.kill(bench.child.pid, signal.SIGINT)
        if number >= trial.size // 2:
            time.sleep(5)

    with bench_for(trial, interrupt) as bench:
        result = bench.finish()
        return {"seconds": time.monotonic() - sent[0], "ending": result.get("error", "no error").partition(":")[0]}


SECTIONS = {section.__name__: section for section in (caps, kills, outage, wrong_key, ctrl_c)}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=list(SECTIONS), default=list(SECTIONS))
    parser.add_argument("--size", type=int, default=1500, help="each run's cap")
    parser.add_argument("--seeds", type=int, default=3, help="of the caps section")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--outage", type=float, default=60, help="seconds")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "faults.json")
    args = parser.parse_args(argv)
    for name in args.sections:
        figures = {"size": args.size, **SECTIONS[name](args), "load_average": os.getloadavg()[0]}
        figures = json.loads(json.dumps(figures), parse_float=lambda text: round(float(text), 2))
        print(name, json.dumps(figures, indent=2), flush=True)
        earlier = json.loads(args.out.read_text(encoding="utf-8")) if args.out.exists() else {}
        args.out.write_text(json.dumps({**earlier, name: figures}, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
