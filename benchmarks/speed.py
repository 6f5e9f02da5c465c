"""Measures slot use, CPU, memory and latency against simulated models, beside GEPA or a bare loop.

Each section's figures go to OUT.json, where they replace that section's earlier ones.
"""

import argparse
import asyncio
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

import dspy_cevolve

from . import baselines
from .search.methods import compile_cevolve
from .search.problem import examples_of, program_for, with_feedback
from .search.simulated import Simulated
from .search.tasks import OTHER_RECORDED, make_world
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


def serve_members(pace: float) -> Server:
    """Each delay follows from the member's and the question's number, so that the caller can work it out."""

    def latency(body: Body) -> float:
        return pace * delay(*map(int, re.findall(r"#(\d+)", json.dumps(body["messages"]))))

    return Server(lambda body: "<answer>A</answer>", latency)


def job_for(world: World, evolver: dspy.LM, calls: int, threads: int, seed: int = 0) -> baselines.Job:
    trainset, valset = examples_of(world.feedback), examples_of(world.metric)
    return baselines.Job(program_for(world), trainset, valset, evolver, calls, seed, threads)


def warm_up(job: baselines.Job, lm: dspy.LM) -> None:
    """All three libraries import much on first use, which is no cost of a rollout. This sends one request."""
    for module in ("dspy_cevolve.optimizer", "dspy.teleprompt.gepa.gepa_utils"):
        importlib.import_module(module)
    job.program(question=job.valset[0].question, lm=lm)


def run(method: str, job: baselines.Job, lm: dspy.LM) -> None:
    """Send about `job.calls` requests, with DSPy's default settings."""
    program = job.program
    questions = [job.valset[number % len(job.valset)].question for number in range(job.calls)]
    with dspy.context(lm=lm), baselines.quiet(), tempfile.TemporaryDirectory() as folder:
        if method == "loop":
            for question in questions:
                program(question=question)
        elif method == "threaded loop":
            with ThreadPoolExecutor(job.threads) as pool:
                list(pool.map(lambda question: program(question=question, lm=lm), questions))
        elif method == "gepa":
            options = {"max_metric_calls": job.calls, "reflection_lm": job.evolver, "num_threads": job.threads}
            dspy.GEPA(with_feedback, **options).compile(program, trainset=job.trainset, valset=job.valset)
        elif method == "full paper":
            compile_cevolve(job, "paper", budget=dspy_cevolve.Budget(rollouts=job.calls))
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


def cpu(args: argparse.Namespace, model: str = "task") -> Figures:
    """The methods take turns, so that a change in the machine's load falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in ("loop", "threaded loop", "racing", "racing, stored", "gepa")}
    for _ in range(args.repeats):
        for method, found in times.items():
            found.append(afresh(over_http, method, int(3000 * args.size), THREADS, 0, model)["cpu_ms_a_rollout"])
    return {
        method: {
            "cpu_ms_a_rollout": median(found),
            "range": [min(found), max(found)],
            "against_loop": median(found) / median(times["loop"]),
            "against_threaded_loop": median(found) / median(times["threaded loop"]),
        }
        for method, found in times.items()
    }


def cpu_listed(args: argparse.Namespace) -> Figures:
    return cpu(args, LISTED)


def scaling(args: argparse.Namespace) -> Figures:
    calls = int(6000 * args.size)
    sizes = {"base": (calls, 1), "ten times the rollouts": (10 * calls, 1), "ten times the examples": (calls, 10)}
    return {
        f"{method}, {name}": afresh(in_process, method, *size)
        for method in ("racing", "gepa")
        for name, size in sizes.items()
    }


def paper(args: argparse.Namespace) -> Figures:
    return afresh(in_process, "full paper", int(100_000 * args.size), 1)


def consensus(args: argparse.Namespace) -> Figures:
    """The slowest member's time is the server's delay alone, so DSPy's own overhead counts against the ensemble."""
    members = [dspy.Predict(dspy.Signature("question -> answer", f"Member #{number}.")) for number in range(3)]
    ensemble, count = dspy_cevolve.Consensus(members), max(1, int(50 * args.size))
    delays = [[args.pace * delay(member, question) for member in range(3)] for question in range(count)]
    figures: Figures = {"answers": count}
    loop = asyncio.new_event_loop()
    ways: dict[str, Callable[[str], Any]] = {
        "one member": lambda text: members[0](question=text),
        "sync": lambda text: ensemble(question=text),
        "async": lambda text: loop.run_until_complete(ensemble.acall(question=text)),
    }
    with ServerProcess("benchmarks.speed:serve_members", pace=args.pace) as server, dspy.context(lm=server.lm()):
        for way, ask in ways.items():
            ask(f"#{count}")
            started = time.monotonic()
            for question in range(count):
                ask(f"#{question}")
            seconds = (time.monotonic() - started) / count
            slowest = fmean(row[0] if way == "one member" else max(row) for row in delays)
            figures[way] = {"seconds": seconds, "against_slowest_member": seconds / slowest}
    loop.close()
    return figures


def lazy(args: argparse.Namespace) -> Figures:
    if args.data_dir is None:
        return {"skipped": "pass --data-dir"}
    runs = {task: lazy_runs(make_world(task, 0, args.data_dir), int(500 * args.size)) for task in OTHER_RECORDED}
    return {**runs, "mean_member_runs": fmean(figures["member_runs"] for figures in runs.values())}


def lazy_runs(world: Any, count: int) -> Figures:
    """The members are the three sources that do best on the metric set."""
    best = sorted(world.instructions, key=lambda text: -world.accuracy([text], world.metric))[:3]
    members = [dspy.Predict(dspy.Signature("question -> answer", text)) for text in best]
    ensemble, server = dspy_cevolve.Consensus(members, lazy=True), Server(Models(world).reply)
    changed = 0
    with connected(server, "engine") as (lm, _), dspy.context(lm=lm, disable_history=True):
        for question in world.test[:count]:
            votes = [world.answer(text, question) for text in best]
            changed += ensemble(question=question.text).answer != max(votes, key=votes.count)
    return {"questions": count, "member_runs": server.requests / count, "answers_changed": changed}


SECTIONS = {section.__name__: section for section in (slots, cpu, cpu_listed, scaling, paper, consensus, lazy)}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=list(SECTIONS), default=list(SECTIONS))
    parser.add_argument("--size", type=float, default=1.0, help="multiplies every number of calls, for a quick try")
    parser.add_argument("--pace", type=float, default=1.0, help="multiplies every delay, for a quick try")
    parser.add_argument("--repeats", type=int, default=3, help="of the cpu and slots sections")
    parser.add_argument("--data-dir", type=Path, help="the folder that holds responses/, for the lazy section")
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
