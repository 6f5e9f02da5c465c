"""The sections of `benchmarks.faults` that put a run or an ensemble under load. The server has its own process."""

import argparse
import logging
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dspy
import psutil

from dspy_cevolve import Budget, CEvolve, Consensus, Paper, VoteError

from .search.problem import examples_of, program_for, with_feedback
from .search.simulated import Simulated
from .search.text import Models
from .search.world import FEEDBACK_SIZE, METRIC_SIZE
from .server import Server, ServerProcess, text_of

LISTED = "gpt-4.1-mini"  # after each call to a model that is not in its price table, DSPy searches the whole table
SLOTS, CALL_SECONDS = 256, 2.0
CALLERS, TIMEOUT, SAMPLES = 100, 4.0, 10


def world(valset_size: int) -> Simulated:
    return Simulated("gentle", 0, FEEDBACK_SIZE, valset_size, test=0)


def serve_slowly(valset_size: int) -> Server:
    return Server(Models(world(valset_size)).reply, lambda body: CALL_SECONDS)


def serve_all_but_one() -> Server:
    return Server(lambda body: "<answer>A</answer>", fault=lambda n, body: "hang" if "#2" in text_of(body) else None)


def busy_slots(args: argparse.Namespace) -> dict[str, Any]:
    """By the size of the validation set, since `Paper`'s islands wait for each other and for the evolver."""
    return {str(size): _compile_slowly(size) for size in (METRIC_SIZE, args.slot_examples)}


def _compile_slowly(valset_size: int) -> dict[str, Any]:
    """`slots_busy` is the mean number of requests at the server over the whole `compile`, as a share of the threads."""
    task = world(valset_size)
    with ServerProcess("benchmarks.load:serve_slowly", valset_size=valset_size) as server:
        optimizer = CEvolve(
            with_feedback,
            strategy=Paper(warmup_iterations=1, voting_iterations=1),
            evolver_lm=server.lm("evolver", temperature=1.0),
            budget=Budget(rollouts=20 * valset_size),  # more than the two iterations take
            num_threads=SLOTS,
            progress=False,
        )
        started = time.monotonic()
        with dspy.context(lm=server.lm(LISTED)):
            optimizer.compile(program_for(task), trainset=examples_of(task.feedback), valset=examples_of(task.metric))
        seconds, stats = time.monotonic() - started, server.stats()
    return {
        "requests": stats.requests,
        "seconds": seconds,
        "peak_concurrency": stats.peak_concurrency,
        "slots_busy": stats.busy_seconds / (SLOTS * seconds),
    }


def hung_member(args: argparse.Namespace) -> dict[str, Any]:
    """Sync callers ask an ensemble whose third member never answers. The process is sampled as the calls go by."""
    members = [dspy.Predict(dspy.Signature("question -> answer", f"Member #{number}.")) for number in range(3)]
    ensemble, process = Consensus(members, "majority", timeout=TIMEOUT), psutil.Process()
    samples: dict[str, list[int]] = {"threads": [], "megabytes": [], "requests_at_the_server": []}
    logging.getLogger("dspy_cevolve").setLevel(logging.ERROR)

    def ask(number: int) -> int:
        try:
            with dspy.context(lm=lm, disable_history=True, trace=None):  # DSPy would keep the last 10,000 of each
                return sum(vote.agrees for vote in ensemble(question=f"Question {number}?").ballot.votes)
        except VoteError:
            return 0

    with ServerProcess("benchmarks.load:serve_all_but_one") as server, ThreadPoolExecutor(CALLERS) as callers:
        lm, votes, started = server.lm(LISTED), Counter[int](), time.monotonic()
        for count in callers.map(ask, range(args.served_calls)):
            votes[count] += 1
            if (votes.total() + CALLERS // 2) % max(CALLERS, args.served_calls // SAMPLES) == 0:
                samples["threads"].append(threading.active_count())
                samples["megabytes"].append(process.memory_info().rss // 2**20)
                samples["requests_at_the_server"].append(server.stats().active)
        seconds = time.monotonic() - started
        time.sleep(1)
        stats = server.stats()
    return {
        "calls": args.served_calls,
        "answered": args.served_calls - votes[0],
        "answered_by_both_healthy_members": votes[2],
        "seconds": seconds,
        "requests": stats.requests,
        "requests_left_open": stats.active,
        **samples,
    }
