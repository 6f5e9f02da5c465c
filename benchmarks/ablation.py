"""What each part of `Racing` is worth on recorded and simulated tasks: held-out accuracy with that part changed.

python -m benchmarks.ablation --data-dir DATA
"""

import argparse
from pathlib import Path
from statistics import fmean

from dspy_cevolve import Racing
from dspy_cevolve.search.racing.tuning import Tuning

from .direct import ISLANDS, search
from .search import simulated
from .search.tables import points, table
from .search.tasks import RECORDED, make_world

Suites = dict[str, tuple[tuple[str, ...], int]]  # the tasks, and the calls
Variants = dict[str, tuple[Tuning, int]]  # the constants, and the number of islands

SUITES: Suites = {"Recorded, 1,200 calls": (RECORDED, 1200), "`rewrites`, 1,600 calls": (("rewrites",), 1600)}
VARIANTS = {
    "`Racing(max_demos=0)`": (Tuning(), ISLANDS),
    "No voting stage": (Tuning(voting_share=0), ISLANDS),
    "Islands not kept apart: the best migrates whenever it leads": (Tuning(migration_lead=0), ISLANDS),
    "No migration": (Tuning(migration_lead=float("inf")), ISLANDS),
    "One island, and so no vote": (Tuning(), 1),
}
LARGE_SUITES: Suites = {
    "Recorded, 3,000 calls": (RECORDED, 3000),
    "`rewrites`, 3,000 calls": (("rewrites",), 3000),
    "One-line edits, 3,000 calls": (tuple(simulated.VARIANTS), 3000),
}
LARGE_VARIANTS = {"`Racing(max_demos=0)`": (Tuning(), ISLANDS), "No backlog": (Tuning(backlog=0), ISLANDS)}


def compare(suites: Suites, variants: Variants, runs: int, data_dir: Path) -> str:
    """A table of the first variant's accuracy, and of each other's change from it."""
    rows = {name: [name] for name in variants}
    for tasks, calls in suites.values():
        scores: dict[str, list[float]] = {name: [] for name in variants}
        for seed in range(runs // len(tasks)):
            worlds = [make_world(task, seed, data_dir) for task in tasks]
            for name, (tuning, islands) in variants.items():
                results = [
                    search(one, Racing(0), calls=calls, seed=seed, tuning=tuning, islands=islands) for one in worlds
                ]
                scores[name].append(fmean(r.accuracy(one, one.test) for r, one in zip(results, worlds, strict=True)))
        (first, whole), *others = scores.items()
        rows[first].append(points(whole))
        for name, changed in others:
            rows[name].append(points([a - b for a, b in zip(changed, whole, strict=True)], "+"))
    return table(["Search", *suites], list(rows.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="the folder that holds responses/")
    parser.add_argument("--runs", type=int, default=50, help="of each variant on each suite")
    parser.add_argument("--out", type=Path, help="also write the tables to this file")
    args = parser.parse_args()
    parts = compare(SUITES, VARIANTS, args.runs, args.data_dir)
    backlog = compare(LARGE_SUITES, LARGE_VARIANTS, args.runs, args.data_dir)
    text = f"{parts}\n\n{backlog}"
    print(text)
    if args.out:
        args.out.write_text(text + "\n")


if __name__ == "__main__":
    main()
