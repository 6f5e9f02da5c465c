"""Measures rollouts on Ray: a CPU-bound program beside threads, and the most that the driver can sustain.

The models are scripted, so this shows cost and speed, not accuracy. Ray runs on 127.0.0.1 only.
"""

import argparse
import json
import logging
import os
import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from zlib import crc32

import dspy
import psutil
from dspy.lm15 import Message, Request, Response, Usage

from dspy_cevolve import Budget, CEvolve, Paper, ProgressCallback, Racing, RayExecutor
from dspy_cevolve.evaluation.ray.connection import LOOPBACK, loopback_only
from dspy_cevolve.evaluation.worker import Rollout, RolloutJob, Worker
from dspy_cevolve.lm.ledger import Reservation
from dspy_cevolve.lm.meter import JobCost
from dspy_cevolve.spend import Spend

KINDS = 60  # of item; the model knows a third, and any other that its instruction names
FEEDBACK, METRIC = 150, 300  # the paper's sizes
WORKERS = 2
STEPS = 400_000  # of the CPU-bound program's loop
REPLY_CHARS = 600  # of a stand-in's stored reply
NODES, NODE_RATE, ROLLOUT_SECONDS = 100, 170, 2.0  # the estimate's assumptions
IN_FLIGHT = 3 * METRIC  # the most that Paper's three islands ask for at a time
SMALL = f"Paper, log_dir, batches of {IN_FLIGHT // NODES} at most"
Figures = dict[str, Any]


def answer(instruction: str, number: int) -> str:
    kind = number % KINDS
    knows = kind < KINDS // 3 or f"Mind kind {kind}." in instruction
    return "abc"[(number + (0 if knows else 1 + crc32(f"{instruction}{number}".encode()) % 2)) % 3]


class Engine:
    """The task model and the evolver, with no delay."""

    def complete(self, request: Request) -> Response:
        text = "".join(getattr(part, "text", "") for part in request.messages[-1].parts)
        if "<instruction predictor=" in text:
            reply = f"sort\n<<<<<<< SEARCH\n=======\nMind kind {crc32(text.encode()) % KINDS}.\n>>>>>>> REPLACE"
        else:
            reply = f"<label>{answer(str(request.system), int(re.findall(r'item ([0-9]+)', text)[0]))}</label>"
        usage = Usage(input_tokens=len(text) // 4, output_tokens=len(reply) // 4)
        return Response(
            id=None, model=request.model, finish_reason="stop", message=Message.assistant(reply), usage=usage
        )


class Sorter(dspy.Module):
    """Holds the interpreter for `steps` turns of a loop, as ranking or parsing in Python does, then asks the model."""

    def __init__(self, steps: int = 0) -> None:
        super().__init__()
        self.sort, self.steps = dspy.Predict("text -> label"), steps

    def forward(self, text: str) -> dspy.Prediction:
        sum(step * step for step in range(self.steps))
        return self.sort(text=text)


def metric(example: dspy.Example, prediction: dspy.Prediction) -> bool:
    return example.label == prediction.label


def stand_in() -> dspy.Module:
    """A factory that makes its worker nearly free: a rollout reserves and charges one request, and skips DSPy."""

    def roll(worker: Worker, job: RolloutJob) -> Rollout:
        assert job.individual is not None
        example, paid = worker.task.examples[job.split][job.example], Spend(calls=1, tokens=200, unpriced_calls=1)
        reservation = Reservation(
            f"{crc32(job.key.encode())}{job.key}", "task", "scripted/model", Spend(calls=1), shared=False
        )
        if worker.meter.gate.open(reservation) is None:
            worker.meter.gate.charge(reservation, paid, "r" * REPLY_CHARS if worker.task.keeps_replies else None)
        label = answer(job.individual.instructions[0], int(example.text.split()[1]))
        steps = [["sort", f"text: {example.text}", f"label: {label}"]] if job.split == "feedback" else []
        return Rollout(float(label == example.label), encoded={"label": label}, steps=steps, bill=JobCost(paid))

    Worker.roll = roll  # type: ignore[assignment]
    return Sorter()


@dataclass
class Stopwatch(ProgressCallback):
    """Times a run from when all its workers are ready. As an executor, it wraps the real one."""

    executor: RayExecutor | None = None
    start_up: float = 0.0
    marks: list[tuple[float, float]] = field(default_factory=list)  # wall and this process's CPU

    def mark(self) -> None:
        self.marks.append((time.perf_counter(), time.process_time()))

    def on_start(self, settings: dict[str, Any]) -> None:
        self.mark()

    def start(self, task: Any, ledger: Any) -> Any:
        assert self.executor is not None
        runner: Any = self.executor.start(task, ledger)
        while not all(link.ready for link in runner._pool.links) and not ledger.halted:
            time.sleep(0.02)
        self.start_up = time.perf_counter() - self.marks.pop()[0]
        self.mark()
        return runner


def measure(program: Sorter, executor: RayExecutor | None, rollouts: int, *, sizes: int = 1, **options: Any) -> Figures:
    rows = [dspy.Example(text=f"item {n}", label="abc"[n % 3]).with_inputs("text") for n in range(FEEDBACK + METRIC)]
    watch = Stopwatch(executor)
    optimizer = CEvolve(
        metric,
        budget=Budget(rollouts=rollouts),
        executor=watch if executor else None,
        callbacks=[watch],
        progress=False,
        **{"strategy": Paper(), **options},
    )
    run = optimizer.compile(program, trainset=rows[:FEEDBACK:sizes], valset=rows[FEEDBACK:][: METRIC // sizes]).run
    watch.mark()
    assert run is not None
    wall, cpu = (end - start for start, end in zip(*watch.marks, strict=True))
    return {
        "rollouts": int(run.spend.rollouts),
        "seconds": round(wall, 2),
        "start_up_seconds": round(watch.start_up, 2),
        "per_second": round(run.spend.rollouts / wall, 1),
        "driver_cpu_ms": round(1000 * cpu / run.spend.rollouts, 3),
        "members": run.members,
    }


def cpu_bound(scale: float) -> Figures:
    run = partial(measure, Sorter(STEPS), rollouts=max(300, int(600 * scale)), sizes=5)
    threads, on_ray = run(None), run(RayExecutor(workers_per_node=WORKERS))
    same = threads["members"] == on_ray["members"]
    return {"threads": threads, "ray": on_ray, "speed_up": threads["seconds"] / on_ray["seconds"], "same": same}


def driver(scale: float) -> Figures:
    """One worker with many rollouts in hand, so batches are large; then with as few as each of `NODES` would have."""

    def run(rollouts: int, threads: int = 256, **options: Any) -> Figures:
        executor = RayExecutor(workers_per_node=1, threads=threads, factory=stand_in)
        return measure(Sorter(), executor, int(rollouts * scale), **options)

    with tempfile.TemporaryDirectory() as folder:
        return {
            "Paper, no log_dir": run(15_000),
            "Paper, log_dir": run(15_000, log_dir=Path(folder, "paper")),
            "Racing, log_dir": run(8_000, strategy=Racing(max_demos=0), log_dir=Path(folder, "racing")),
            SMALL: run(8_000, IN_FLIGHT // NODES, log_dir=Path(folder, "small")),
        }


def estimate(figures: Figures) -> list[str]:
    rate = 1000 / figures[SMALL]["driver_cpu_ms"]
    return [
        f"Estimate for {NODES} nodes of one worker, with Paper and log_dir (not measured):",
        f"  workers: {NODES} x {NODE_RATE} calls/s = {NODES * NODE_RATE:,} rollouts/s",
        f"  driver: {rate:,.0f} rollouts/s, the work of {rate / NODE_RATE:.0f} such workers; it keeps all {NODES} busy "
        f"if a rollout takes {1000 * NODES / rate:.0f} ms of CPU or more",
        f"  search: {IN_FLIGHT} rollouts at a time; at {ROLLOUT_SECONDS:g} s each, {IN_FLIGHT / ROLLOUT_SECONDS:,.0f} "
        f"rollouts/s; it is the limit once a rollout lasts {IN_FLIGHT / rate:.1f} s",
    ]


def report(results: Figures) -> list[str]:
    lines = [f"{results['cores']} cores; other work kept {results['busy_before']:.0%} of them busy before the run."]
    rows = dict(results.get("driver", {}))
    if cpu := results.get("cpu"):
        rows = {"CPU-bound, threads": cpu["threads"], f"CPU-bound, {WORKERS} Ray workers": cpu["ray"], **rows}
    lines += [
        "",
        "| Run | Rollouts | Start-up, s | Run, s | Rollouts/s | Driver's CPU, ms a rollout | Rollouts a CPU second |",
        "|---|---|---|---|---|---|---|",
        *(
            f"| {name} | {row['rollouts']:,} | {row['start_up_seconds']:.1f} | {row['seconds']:.1f} | "
            f"{row['per_second']:,.0f} | {row['driver_cpu_ms']:.2f} | {1000 / row['driver_cpu_ms']:,.0f} |"
            for name, row in rows.items()
        ),
        "",
    ]
    if cpu:
        whole = cpu["threads"]["seconds"] / (cpu["ray"]["seconds"] + cpu["ray"]["start_up_seconds"])
        lines.append(
            f"Ray is {cpu['speed_up']:.2f} times as fast as threads (target 1.5), {whole:.2f} with the workers' "
            f"start-up. The ensembles are {'the same' if cpu['same'] else 'DIFFERENT'}."
        )
    return lines + (estimate(results["driver"]) if "driver" in results else [])


SECTIONS: dict[str, Callable[[float], Figures]] = {"cpu": cpu_bound, "driver": driver}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SECTIONS, help="one section")
    parser.add_argument("--scale", type=float, default=1.0, help="times the default number of rollouts")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "scale.json")
    args = parser.parse_args()
    import ray

    results: Figures = {"cores": os.cpu_count(), "busy_before": psutil.cpu_percent(1) / 100, "ray": ray.__version__}
    dspy.configure(lm=dspy.LM("scripted/model", engine=Engine(), cache=False))
    with loopback_only():
        node: Figures = {"num_cpus": WORKERS, "num_gpus": 0, "resources": {"TPU": 0}, "_node_ip_address": LOOPBACK}
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR, **node)
    try:
        results |= {name: section(args.scale) for name, section in SECTIONS.items() if args.only in (None, name)}
    finally:
        ray.shutdown()
    args.out.write_text(json.dumps(results, indent=1) + "\n")
    print("\n".join(report(results)))


if __name__ == "__main__":
    main()
