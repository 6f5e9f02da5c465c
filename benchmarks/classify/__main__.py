"""Compare optimizers on real classification data, with one local model as task model and proposer.

    python -m benchmarks.classify --data-dir DATA [--port PORT]

DATA/classify holds ag_news_test.csv, trec_train.label, trec_test.label, sst5_test.txt and banking77_test.csv. The
model is the one that benchmarks.torch_lm serves on --port, or else a `LocalLM`. Finished runs are skipped and every
reply is kept in --work-dir, so the same command resumes. With --tables, nothing runs.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, redirect_stdout
from contextvars import copy_context
from importlib.metadata import version
from pathlib import Path
from typing import Any

import dspy

from dspy_cevolve import Consensus
from dspy_cevolve._util.files import write_text
from dspy_cevolve.local import LocalLM, PlainAdapter
from dspy_cevolve.local.lm import DEFAULT_MODEL

from ..torch_lm.client import served_lm
from . import tables, tasks
from .meter import Meter
from .methods import METHODS, THREADS, Setup

FORMAT = 2


def run(args: argparse.Namespace, model: dspy.LM, name: str, method: str, seed: int) -> dict[str, Any]:
    task = tasks.load(name, args.data_dir, seed, tuple(args.sizes), tuning=args.tuning)
    with closing(Meter(model.engine, args.work_dir / "replies.sqlite", seed)) as meter:
        lm = model.copy(engine=meter, cache=False)
        with dspy.context(lm=lm, adapter=PlainAdapter(), disable_history=True):
            program, notes = METHODS[method](Setup(task, lm, meter, args.calls, seed, args.reflection_tokens))
            spend = dict(meter.spend)
            meter.spend.clear()
            predictions = answers(program, task.test)
    result = {"task": name, "method": method, "seed": seed, "spend": spend, "notes": notes}
    result["answer"] = {unit: round(amount / len(task.test), 3) for unit, amount in meter.spend.items()}
    result["correct"] = "".join(str(int(right)) for right in map(tasks.exact_match, task.test, predictions))
    if isinstance(program, Consensus):
        result["confidences"] = " ".join(f"{one.ballot.confidence:.3f}" for one in predictions)
    # Prompts quote the data, which may not be redistributed, so they stay out of the results file.
    (args.work_dir / f"{name}-{method}-{seed}.json").write_text(json.dumps(program.dump_state(), indent=1, default=str))
    return result


def answers(program: dspy.Module, examples: list[dspy.Example]) -> list[dspy.Prediction]:
    with ThreadPoolExecutor(THREADS) as pool:
        futures = [pool.submit(copy_context().run, program, text=example.text) for example in examples]
    return [future.result() for future in futures]


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=list(tasks.INSTRUCTIONS), default=list(tasks.INSTRUCTIONS))
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--calls", type=int, default=600, help="the budget of each method")
    parser.add_argument("--sizes", nargs=3, type=int, default=[200, 80, 300], metavar=("TRAIN", "VAL", "TEST"))
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--port", type=int, help="of benchmarks.torch_lm, in place of --model")
    parser.add_argument("--max-tokens", type=int, default=100, help="of a reply, such as MIPROv2's proposal")
    parser.add_argument("--reflection-tokens", type=int, default=100, help="of GEPA's proposal")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--tuning", action="store_true", help="score on spare training rows, not on the test split")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--work-dir", type=Path, default=Path("runs/classify"))
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "results" / "classify.json")
    parser.add_argument("--tables", action="store_true", help="print the tables of --output and stop")
    args = parser.parse_args(argv)
    if not args.tables and args.data_dir is None:
        parser.error("--data-dir is needed, unless --tables is given")
    return args


def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    if args.tables:
        print(tables.render(json.loads(args.output.read_text())["runs"]))
        return
    if args.port:
        model = served_lm(args.port, max_tokens=args.max_tokens)
    else:
        model = LocalLM(args.model, threads=args.threads, max_tokens=args.max_tokens)
    model.prefers_rewrites = True if "SmolLM2" in model.model else None  # as `LocalLM` chooses
    settings = {"model": model.model, "calls": args.calls, "sizes": args.sizes, "tuning": args.tuning}
    versions = {package: version(package) for package in ("dspy", "gepa")}
    results: dict[str, Any] = {"format": FORMAT, "settings": settings, "versions": versions, "runs": []}
    if args.output.exists():
        results = json.loads(args.output.read_text())
        if results["settings"] != settings:
            sys.exit(f"{args.output} holds runs with {results['settings']}. Give another --output.")
    args.work_dir.mkdir(parents=True, exist_ok=True)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    done = {(entry["task"], entry["method"], entry["seed"]) for entry in results["runs"]}
    jobs = [(name, method, seed) for seed in args.seeds for name in args.tasks for method in args.methods]
    with ThreadPoolExecutor(args.jobs) as pool, redirect_stdout(sys.stderr):
        try:
            for future in as_completed([pool.submit(run, args, model, *job) for job in jobs if job not in done]):
                results["runs"].append(future.result())
                write_text(args.output, json.dumps(results).replace('{"task"', '\n{"task"') + "\n")
        finally:
            pool.shutdown(cancel_futures=True)  # or an error or Ctrl-C would wait for every other job
    print(tables.render(results["runs"]))


if __name__ == "__main__":
    main()
