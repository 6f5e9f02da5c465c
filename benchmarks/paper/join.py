"""One set of tables from runs that needed different options, such as a reply limit for each task.

python -m benchmarks.paper.join runs/*/results.json --output joined.json
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dspy_cevolve._util.files import write_text

from .command import FORMAT_VERSION
from .summary import Record, leads, summarize
from .tables import render_tables


def join(files: Sequence[Path]) -> dict[str, Any]:
    """A task's runs may differ in their evolver, and its methods in their budget. Each trial names both."""
    tasks: dict[str, dict[str, Any]] = {}
    trials: dict[str, Record] = {}
    budgets: dict[str, dict[str, float]] = {}
    for file in files:
        results = json.loads(file.read_text())
        if results["training_rows"]:
            raise SystemExit(f"{file} has scores on training rows, not on a test set. Leave it out.")
        evolver = results["model"].pop("evolver")
        for task, identity in results["tasks"].items():
            settings = {**results["model"], **identity}
            first = tasks.setdefault(task, settings)
            if differing := [name for name in settings if settings[name] != first.get(name)]:
                raise SystemExit(f"{file} differs in {', '.join(differing)} from an earlier run of {task}.")
        for trial in results["trials"]:
            line = "{task}, {method}".format(**trial)
            if budgets.setdefault(line, trial["budget"]) != trial["budget"]:
                raise SystemExit(f"{file} has another budget for {line} than an earlier file. Leave one of them out.")
            name = f"{line}, seed {trial['seed']}"
            if _scores(trials.setdefault(name, {**trial, "evolver": evolver})) != _scores(trial):
                raise SystemExit(f"{file} has other scores for {name} than an earlier file. Leave one of them out.")
    records = list(trials.values())
    figures = {"summary": summarize(records), "leads": leads(records)}
    return {"format": FORMAT_VERSION, "tasks": tasks, "trials": records, **figures}


def _scores(trial: Record) -> dict[str, list[float]]:
    return {line: row["scores"] for line, row in trial["rows"].items()}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, help="the results.json of each run")
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args(argv)
    results = join(args.files)
    write_text(args.output, json.dumps(results) + "\n")
    print(render_tables(results))


if __name__ == "__main__":
    main()
