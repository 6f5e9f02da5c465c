"""Runs optimizers on the replayed and simulated tasks, and writes their held-out accuracy.

Each finished cell goes to OUT.jsonl at once and is not run again. OUT.md holds the tables of all cells so far.
"""

import argparse
import itertools
import json
from pathlib import Path
from typing import Any

from dspy_cevolve._util.files import write_text

from .methods import METHODS, run_cell
from .tables import markdown
from .tasks import SIMULATED, TASKS, make_world
from .transport import TRANSPORTS


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.search", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=SIMULATED)
    parser.add_argument("--methods", nargs="*", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--budgets", nargs="+", type=int, default=[1600, 6000], help="in calls")
    parser.add_argument("--seeds", type=int, default=12, help="how many")
    parser.add_argument("--first-seed", type=int, default=0, help="tune from 1000 up")
    parser.add_argument(
        "--transport",
        choices=[*TRANSPORTS, "direct"],
        default="engine",
        help="engine and loopback give the same results; direct leaves DSPy out of Racing",
    )
    parser.add_argument("--data-dir", type=Path, help="the folder that holds responses/")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "results" / "search")
    parser.add_argument("--redo", action="store_true", help="run the chosen cells again")
    return parser.parse_args(argv)


def read_rows(path: Path) -> dict[tuple[Any, ...], dict[str, Any]]:
    """The rows so far, by cell."""
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    rows = [json.loads(line) for line in lines]
    return {(row["task"], row["seed"], row["budget"], row["method"]): row for row in rows}


def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    path = Path(f"{args.out}.jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = read_rows(path)
    for task, seed in itertools.product(args.tasks, range(args.first_seed, args.first_seed + args.seeds)):
        try:
            world = make_world(task, seed, args.data_dir)
        except ValueError as mistake:
            raise SystemExit(str(mistake)) from None
        for budget, method in itertools.product(args.budgets, args.methods):
            if (task, seed, budget, method) in rows and not args.redo:
                continue
            for name, row in run_cell(world, method, budget, seed, args.transport).items():
                rows[task, seed, budget, name] = {"task": task, "seed": seed, "budget": budget, "method": name, **row}
                print(f"{task}, seed {seed}, {name}: {row['accuracy']:.1%} for {row['calls']:,} calls", flush=True)
            write_text(path, "".join(json.dumps(rows[key]) + "\n" for key in sorted(rows)))
    Path(f"{args.out}.md").write_text(markdown(list(rows.values())), encoding="utf-8")


if __name__ == "__main__":
    main()
