"""Compare optimizers on real classification data, with one local model as task model and proposer.

    python -m benchmarks.classify --data-dir DATA

DATA/classify holds ag_news_test.csv, trec_train.label and trec_test.label. Finished runs are skipped and every reply
is kept in --work-dir, so the same command resumes. With --tables, nothing runs.
"""

import argparse
import json
import sys
from contextlib import closing, redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import Any

import dspy

from dspy_cevolve._util.files import write_text
from dspy_cevolve.local import LocalLM, PlainAdapter
from dspy_cevolve.local.lm import DEFAULT_MODEL

from . import tables, tasks
from .meter import Meter
from .methods import METHODS, Setup

FORMAT = 1
MAX_TOKENS = 100


def run(args: argparse.Namespace, model: dspy.LM, name: str, method: str, seed: int) -> dict[str, Any]:
    task = tasks.load(name, args.data_dir, seed, tuple(args.sizes))
    with closing(Meter(model.engine, args.work_dir / "replies.sqlite", seed)) as meter:
        lm = model.copy(engine=meter, cache=False)
        with dspy.context(lm=lm, adapter=PlainAdapter()), redirect_stdout(sys.stderr):
            programs, notes = METHODS[method](Setup(task, lm, meter, args.calls, seed))
            spend = dict(meter.spend)
            correct = dict.fromkeys(programs, "")
            # Example by example, so that the samples of a prompt follow its first answer and find it cached.
            for example in task.test:
                for kind, program in programs.items():
                    correct[kind] += str(int(tasks.exact_match(example, program(text=example.text))))
    # Prompts quote the data, which may not be redistributed, so they stay out of the results file.
    prompts = {kind: program.dump_state() for kind, program in programs.items()}
    (args.work_dir / f"{name}-{method}-{seed}.json").write_text(json.dumps(prompts, indent=1, default=str))
    single = programs["single"]
    notes |= {"demos": len(single.demos), "instruction_changed": single.signature.instructions != task.instruction}
    return {"task": name, "method": method, "seed": seed, "spend": spend, "notes": notes, "correct": correct}


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=list(tasks.INSTRUCTIONS), default=list(tasks.INSTRUCTIONS))
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--calls", type=int, default=600, help="the budget of each method")
    parser.add_argument("--sizes", nargs=3, type=int, default=[60, 80, 300], metavar=("TRAIN", "VAL", "TEST"))
    parser.add_argument("--model", default=DEFAULT_MODEL)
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
    model = LocalLM(args.model, threads=args.threads, max_tokens=MAX_TOKENS)
    settings = {"model": model.model, "calls": args.calls, "sizes": args.sizes}
    versions = {package: version(package) for package in ("dspy", "gepa", "xllamacpp")}
    results: dict[str, Any] = {"format": FORMAT, "settings": settings, "versions": versions, "runs": []}
    if args.output.exists():
        results = json.loads(args.output.read_text())
        if results["settings"] != settings:
            sys.exit(f"{args.output} holds runs with {results['settings']}. Give another --output.")
    args.work_dir.mkdir(parents=True, exist_ok=True)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    done = {(entry["task"], entry["method"], entry["seed"]) for entry in results["runs"]}
    for job in [(name, method, seed) for seed in args.seeds for name in args.tasks for method in args.methods]:
        if job not in done:
            results["runs"].append(run(args, model, *job))
            write_text(args.output, json.dumps(results, indent=1) + "\n")
    print(tables.render(results["runs"]))


if __name__ == "__main__":
    main()
