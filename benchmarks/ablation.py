"""What each part of `Racing` is worth on recorded and simulated tasks: held-out accuracy with that part changed.

python -m benchmarks.ablation --data-dir DATA
"""

import argparse
from pathlib import Path
from statistics import fmean

from dspy_cevolve import Racing
from dspy_cevolve.search.racing.tuning import Tuning

from .direct import ISLANDS, search
from .search.tables import points, table
from .search.tasks import RECORDED, make_world

SUITES = {"Recorded, 1,200 calls": (RECORDED, 1200), "`rewrites`, 1,600 calls": (("rewrites",), 1600)}
VARIANTS = {  # the constants, and the number of islands
    "`Racing(max_demos=0)`": (Tuning(), ISLANDS),
    "No voting stage": (Tuning(voting_share=0), ISLANDS),
    "Islands not kept apart: the best migrates whenever it leads": (Tuning(migration_lead=0), ISLANDS),
    "No migration": (Tuning(migration_lead=float("inf")), ISLANDS),
    "One island, and so no vote": (Tuning(), 1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="the folder that holds responses/")
    parser.add_argument("--runs", type=int, default=50, help="of each variant on each suite")
    parser.add_argument("--out", type=Path, help="also write the table to this file")
    args = parser.parse_args()
    rows = {name: [name] for name in VARIANTS}
    for tasks, calls in SUITES.values():
        scores: dict[str, list[float]] = {name: [] for name in VARIANTS}
        for seed in range(args.runs // len(tasks)):
            worlds = [make_world(task, seed, args.data_dir) for task in tasks]
            for name, (tuning, islands) in VARIANTS.items():
                results = [
                    search(one, Racing(0), calls=calls, seed=seed, tuning=tuning, islands=islands) for one in worlds
                ]
                scores[name].append(fmean(r.accuracy(one, one.test) for r, one in zip(results, worlds, strict=True)))
        (first, whole), *others = scores.items()
        rows[first].append(points(whole))
        for name, changed in others:
            rows[name].append(points([a - b for a, b in zip(changed, whole, strict=True)], "+"))
    text = table(["Search", *SUITES], list(rows.values()))
    print(text)
    if args.out:
        args.out.write_text(text + "\n")


if __name__ == "__main__":
    main()
