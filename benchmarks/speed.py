"""Measures slot use, CPU and memory against simulated models, beside GEPA or a bare loop.

Each section's figures go to OUT.json, where they replace that section's earlier ones.
"""

import argparse
import importlib
import json
import math
import multiprocessing
import random
import re
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median
from typing import Any

import dspy

from . import baselines
from .search.methods import compile_cevolve
from .search.problem import examples_of, program_for, with_feedback
from .search.simulated import Simulated
from .search.text import Models
from .search.transport import connected
from .search.world import FEEDBACK_SIZE, METRIC_SIZE, World, stable_hash
from .server import Body, Server, ServerProcess, messages_of

SLOTS, MEDIAN_SECONDS, SIGMA, EVOLVER_SECONDS = 32, 0.5, 0.6, 4.0
THREADS = 16  # CEvolve's default
LISTED = "gpt-4.1-mini"  # a name in DSPy's price table, which DSPy searches at length for any other
Figures = dict[str, Any]


def world_of(times: int = 1) -> World:
    return Simulated("gentle", 0, FEEDBACK_SIZE * times, METRIC_SIZE * times, test=100)


def delay(*request: object) -> float:
    return random.Random(stable_hash(*request)).lognormvariate(math.log(MEDIAN_SECONDS), SIGMA)


def serve(pace: float) -> Server:
    """The simulated task. `pace` multiplies every delay."""

    def latency(body: Body) -> float:
        return pace * (EVOLVER_SECONDS if body["model"] == "evolver" else delay(messages_of(body)))

    return Server(Models(world_of()).reply, latency if pace else None)


def job_for(world: World, evolver: dspy.LM, calls: int, threads: int, seed: int = 0) -> baselines.Job:
    trainset, valset = examples_of(world.feedback), examples_of(world.metric)
    return baselines.Job(program_for(world), trainset, valset, evolver, calls, seed, threads)


def warm_up(job: baselines.Job, lm: dspy.LM) -> None:
    """The libraries import much on first use, which is no cost of a rollout. This sends one request."""
    for module in ("dspy_cevolve.optimizer", "dspy.teleprompt.gepa.gepa_utils", "sklearn.linear_model"):
        importlib.import_module(module)
    job.program(question=job.valset[0].question, lm=lm)


def run(method: str, job: baselines.Job, lm: dspy.LM) -> None:
    """Send about `job.calls` requests, with DSPy's default settings."""
    program = job.program
    questions = [job.valset[number % len(job.valset)].question for number in range(job.calls)]
    with dspy.context(lm=lm), baselines.quiet(), tempfile.TemporaryDirectory() as folder:
        if method == "threaded loop":
            with ThreadPoolExecutor(job.threads) as pool:
                list(pool.map(lambda question: program(question=question, lm=lm), questions))
        elif method == "gepa":
            options = {"max_metric_calls": job.calls, "reflection_lm": job.evolver, "num_threads": job.threads}
            dspy.GEPA(with_feedback, **options).compile(program, trainset=job.trainset, valset=job.valset)
        else:
            compile_cevolve(job, "racing", log_dir=folder if method == "racing, stored" else None)


def over_http(method: str, calls: int, threads: int, pace: float, model: str = "task", seed: int = 0) -> Figures:
    """One run, with the server in a process of its own."""
    with ServerProcess("benchmarks.speed:serve", pace=pace) as server:
        lm = server.lm(model)
        job = job_for(world_of(), server.lm("evolver", temperature=1.0), calls, threads, seed)
        warm_up(job, lm)
        before, started, cpu = server.stats(), time.monotonic(), time.process_time()
        run(method, job, lm)
        seconds, cpu, stats = time.monotonic() - started, time.process_time() - cpu, server.stats()
    return {
        "calls": stats.requests - before.requests,
        "seconds": seconds,
        "slots_busy": (stats.busy_seconds - before.busy_seconds) / (threads * seconds),
        "peak_concurrency": stats.peak_concurrency,
        "cpu_ms_a_rollout": 1000 * cpu / (stats.by_model[model] - 1),
    }


def in_process(method: str, calls: int, times: int) -> Figures:
    """One run with no sockets. The simulated models' own CPU time is taken off."""
    models = Models(world_of(times))
    theirs: list[float] = []

    def reply(body: Body) -> str:
        started = time.thread_time()
        text = models.reply(body)
        theirs.append(time.thread_time() - started)
        return text

    server = Server(reply)
    with connected(server, "engine") as (lm, evolver):
        job = job_for(models.world, evolver, calls, THREADS)
        warm_up(job, lm)
        before, cpu = peak_megabytes(), time.process_time()
        run(method, job, lm)
        cpu = time.process_time() - cpu - sum(theirs)
    rollouts = server.stats().by_model["task"] - 1
    return {
        "rollouts": rollouts,
        "cpu_ms_a_rollout": 1000 * cpu / rollouts,
        "mb_before": before,
        "mb": peak_megabytes(),
    }


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage also counts the parent's peak
        return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def afresh(function: Callable[..., Figures], *arguments: Any) -> Figures:
    """In a new process, so that no run inherits another's memory or history."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def slots(args: argparse.Namespace) -> Figures:
    """`Racing` runs with several random seeds, since the course of a search decides how often it waits."""
    settings = int(3000 * args.size), SLOTS, args.pace, "task"
    runs = [afresh(over_http, "racing", *settings, seed) for seed in range(args.repeats)]
    racing = {name: fmean(run[name] for run in runs) for name in runs[0]}
    gepa = afresh(over_http, "gepa", *settings)
    return {"racing": racing, "each": runs, "gepa": gepa, "time_against_gepa": racing["seconds"] / gepa["seconds"]}


def cpu(args: argparse.Namespace) -> Figures:
    """The methods take turns, so that a change in the machine's load falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in ("threaded loop", "racing", "racing, stored", "gepa")}
    for _ in range(args.repeats):
        for method, found in times.items():
            found.append(afresh(over_http, method, int(3000 * args.size), SLOTS, 0, LISTED)["cpu_ms_a_rollout"])
    return {
        method: {
            "cpu_ms_a_rollout": median(found),
            "range": [min(found), max(found)],
            "against_gepa": median(found) / median(times["gepa"]),
        }
        for method, found in times.items()
    }


def scaling(args: argparse.Namespace) -> Figures:
    calls = int(6000 * args.size)
    sizes = {"base": (calls, 1), "ten times the rollouts": (10 * calls, 1), "ten times the examples": (calls, 10)}
    return {
        f"{method}, {name}": afresh(in_process, method, *size)
        for method in ("racing", "gepa")
        for name, size in sizes.items()
    }


SECTIONS = {section.__name__: section for section in (slots, cpu, scaling)}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=list(SECTIONS), default=list(SECTIONS))
    parser.add_argument("--size", type=float, default=1.0, help="multiplies every number of calls, for a quick try")
    parser.add_argument("--pace", type=float, default=1.0, help="multiplies every delay, for a quick try")
    parser.add_argument("--repeats", type=int, default=3, help="of the cpu and slots sections")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "speed")
    args = parser.parse_args(argv)
    path = Path(f"{args.out}.json")
    for name in args.sections:
        figures = {"size": args.size, "pace": args.pace, **SECTIONS[name](args)}
        figures = json.loads(json.dumps(figures), parse_float=lambda text: round(float(text), 3))
        print(name, json.dumps(figures, indent=2), flush=True)
        earlier = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        path.write_text(json.dumps({**earlier, name: figures}, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
