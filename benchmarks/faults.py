"""What caps, kills and a provider's faults do to CEvolve and to dspy.GEPA, on one loopback server,
and how an ensemble serves under load.

    python -m benchmarks.faults

The task is simulated, and each reply is a function of its request, so that two runs can be compared. Every run is a
child process with a `log_dir`. It needs a Unix system.
"""

import argparse
import json
import os
import random
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from .bad_replies import LASTING, OF_ONE_EXAMPLE, PASSING, with_reasoning, with_usage
from .load import busy_slots, hung_member
from .server import Body, Fault, Server, error, messages_of
from .trials import GEPA, OURS, THREADS, Figures, Trial, bench_for, clean, same_as_clean, world_of

LATENCY = 0.05
Script = Callable[[Server, int, Body], Fault]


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
        while (result := bench.run()) is None:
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


def bad_replies(args: argparse.Namespace) -> Figures:
    """Each kind twice: under a cap on rollouts, for the ensemble, and under one on tokens, which retries can use up."""
    trial = Trial(OURS, args.size, reply_tokens=300)
    capped = replace(trial, cap="tokens", size=clean(trial)["tokens"])
    question = world_of(trial).metric[3].text
    zeros = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}

    def one_in_twenty(fault: Fault) -> Script:
        return lambda server, number, body: fault if random.Random(number).random() < 0.05 else None

    def one_example(fault: Fault) -> Script:
        return lambda server, number, body: (
            fault if body["model"] == "task" and question in messages_of(body)[-1][1] else None
        )

    def from_a_third_on(fault: Fault) -> Script:
        return lambda server, number, body: fault if number >= args.size // 3 else None

    scripts = {f"passing: {name}": one_in_twenty(fault) for name, fault in PASSING.items()}
    scripts |= {f"one example: {name}": one_example(fault) for name, fault in OF_ONE_EXAMPLE.items()}
    scripts |= {f"lasting: {name}": from_a_third_on(fault) for name, fault in LASTING.items()}
    scripts["usage: zeros"] = lambda server, number, body: with_usage(server, body, zeros)
    scripts["usage: missing"] = lambda server, number, body: with_usage(server, body, None)
    scripts["usage: reasoning outside max_tokens"] = lambda server, number, body: with_reasoning(server, body, 2_000)
    # An example that can never be answered changes the scores, so its clean run is one in which it is too long.
    without_one = _under(trial, one_example(error(400, "context_length_exceeded")))

    def measure(name: str) -> Figures:
        result = _under(trial, scripts[name])
        expected = without_one if name.startswith("one example") else clean(trial)
        return {
            "same_result": all(result.get(part) == expected[part] for part in ("prompts", "tried")),
            "extra_requests": result["requests"] - expected["requests"],
            "share_of_token_cap": _under(capped, scripts[name])["tokens"] / capped.size,
            "stopped": result["stopped"],
        }

    with ThreadPoolExecutor(6) as pool:
        figures = dict(zip(scripts, pool.map(measure, scripts), strict=True))
    return {
        "clean_run": {"tried": len(clean(trial)["tried"]), "is_seed": clean(trial)["is_seed"]},
        "token_cap": capped.size,
        "share_with_no_fault": clean(capped)["tokens"] / capped.size,
        **figures,
    }


def _under(trial: Trial, script: Script) -> Figures:
    """If the fault stops the run, it is mended and the run is resumed."""
    with bench_for(trial, lambda number, body: script(bench.server, number, body)) as bench:
        result = bench.finish()
        if "error" not in result:
            return {**result, "stopped": None}
        bench.server.fault = None
        return {**bench.finish(), "stopped": result["error"].partition(" The same call")[0]}


SECTIONS = {
    section.__name__: section
    for section in (caps, kills, outage, wrong_key, ctrl_c, bad_replies, busy_slots, hung_member)
}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=list(SECTIONS), default=list(SECTIONS))
    parser.add_argument("--size", type=int, default=1500, help="each run's cap")
    parser.add_argument("--seeds", type=int, default=3, help="of the caps section")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--outage", type=float, default=60, help="seconds")
    parser.add_argument("--slot-examples", type=int, default=5_000, help="the larger valset of busy_slots")
    parser.add_argument("--served-calls", type=int, default=10_000, help="of the hung_member section")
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
