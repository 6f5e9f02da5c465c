"""Plan the trials, print their cost, run those that are not stored, and write the tables."""

import json
import logging
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dspy

from dspy_cevolve import CEvolveError, ConfigError, ProviderError, StoreError, load_run
from dspy_cevolve._util.extras import require
from dspy_cevolve._util.files import write_text
from dspy_cevolve.cli.task.limits import budget_of

from .arguments import METHODS, parse
from .cost import expected_cost
from .methods import ABLATIONS, Trial
from .models import configured
from .scoring import evaluate
from .summary import Record, leads, summarize
from .tables import render
from .tasks import Task, load_task

FORMAT_VERSION = 1


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(argv)
    logging.basicConfig(format="%(message)s")
    try:
        with configured(args) as evolver:
            run(args, evolver)
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        return 130
    except (CEvolveError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 3 if isinstance(error, ProviderError) else 2
    return 0


def run(args: Namespace, evolver: dspy.LM | None) -> None:
    _check(args)
    if args.training_rows:
        args.out /= "training-rows"
    prices = budget_of(args).prices
    model = {
        "name": dspy.settings.lm.model,
        "temperature": args.temperature,
        "max_tokens": args.max_tokens,
        "adapter": type(dspy.settings.adapter).__name__,
        "evolver": evolver and f"{evolver.model}, up to {args.evolver_tokens} tokens a reply",
    }
    tasks = [load_task(name, args) for name in dict.fromkeys(args.tasks)]
    identities = {task.name: task.identity() for task in tasks}
    for name, identity in identities.items():
        _claim(args.out / name, {"format": FORMAT_VERSION, **model, **identity})
    trials = [
        Trial(task, method, seed, args, prices, evolver)
        for seed in dict.fromkeys(args.seeds)
        for task in tasks
        for method in _methods(task, args)
    ]
    if pending := [trial for trial in trials if _stored(trial) is None]:
        print(expected_cost(pending), end="\n\n", flush=True)
        if not (args.yes or _confirmed()):
            print("Stopped after the estimate. Add --yes to run.")
            return
    records: list[Record] = []
    results = {"format": FORMAT_VERSION, "model": model, "tasks": identities, "trials": records}
    for trial in trials:
        records.append(_stored(trial) or _perform(trial))
        results.update(summary=summarize(records), leads=leads(records), training_rows=args.training_rows)
        write_text(args.out / "results.json", json.dumps(results) + "\n")
        write_text(args.out / "results.md", render(results))
    print(f"{render(results)}\nWritten to results.md and results.json in {args.out}")


def _check(args: Namespace) -> None:
    if args.ablations and ("ifbench" not in args.tasks or "paper" not in args.methods):
        raise ConfigError("--ablations needs ifbench among --tasks and paper among --methods.")
    if "mipro" in args.methods:
        require("optuna", "benchmarks")
    if args.ray is not None:
        require("ray", "ray")


def _methods(task: Task, args: Namespace) -> list[str]:
    ablations = ABLATIONS if args.ablations and task.name == "ifbench" else ()
    return [*(method for method in METHODS if method == "seed" or method in args.methods), *ablations]


def _confirmed() -> bool:
    try:
        return sys.stdin.isatty() and input("Go on? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _claim(folder: Path, settings: dict[str, Any]) -> None:
    """Stored answers are reused only under the settings that made them. Until there is one, those may be mended."""
    stored = _read(folder / "settings.json")
    if stored is None or not _has_replies(folder):
        write_text(folder / "settings.json", json.dumps(settings, indent=1) + "\n")
    elif differing := [name for name in settings if stored.get(name) != settings[name]]:
        changes = "; ".join(f"{name} (stored {stored.get(name)}, given {settings[name]})" for name in differing)
        raise StoreError(f"{folder} holds a run that differs in: {changes}. Restore those, or use another --out.")


def _has_replies(folder: Path) -> bool:
    return any(load_run(path.parent).spend.tokens for path in folder.glob("*/test/run.sqlite"))


def _heading(trial: Trial) -> Record:
    levels = trial.task.levels.values() if trial.method == "paper" else ()
    names = {"task": trial.task.name, "method": trial.method, "seed": trial.seed}
    return {**names, "budget": trial.cap, "level_sizes": list(map(len, levels))}


def _stored(trial: Trial) -> Record | None:
    record = _read(trial.folder / "result.json")
    return record if record and all(record.get(name) == value for name, value in _heading(trial).items()) else None


def _perform(trial: Trial) -> Record:
    print(f"Running {trial}", file=sys.stderr, flush=True)
    record = {**_heading(trial), **evaluate(trial, trial.search())}
    write_text(trial.folder / "result.json", json.dumps(record) + "\n")
    return record


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_text()) if path.exists() else None
    except ValueError as error:
        raise StoreError(f"{path} is damaged ({error}). Delete it and run the command again.") from error
