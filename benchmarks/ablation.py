"""What each part of `Racing` is worth on the simulated tasks: held-out accuracy with that part changed.

python -m benchmarks.ablation --seeds 16 --calls 6000
"""

import argparse
from pathlib import Path
from statistics import fmean

from dspy_cevolve import Racing
from dspy_cevolve.search.racing.tuning import Tuning

from .direct import search
from .search.tables import points, table
from .search.tasks import SIMULATED, make_world

CHANGES = {
    "One change in each runner": Tuning(mixed=1),
    "An adopted change is never undone": Tuning(undo=False),
    "The distribution of gains is not learnt": Tuning(learn=False),
    "All changes get equal testing": Tuning(focus=0),
    "No voting stage": Tuning(warmup=1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--calls", type=int, default=6000)
    parser.add_argument("--out", type=Path, help="also write the table to this file")
    arguments = parser.parse_args()
    tunings = {"`Racing(max_demos=0)`": Tuning(), **CHANGES}
    scores: dict[str, dict[str, list[float]]] = {name: {task: [] for task in SIMULATED} for name in tunings}
    children: dict[str, list[int]] = {name: [] for name in tunings}
    for task in SIMULATED:
        for seed in range(arguments.seeds):
            world = make_world(task, seed)
            for name, tuning in tunings.items():
                result = search(world, Racing(max_demos=0), calls=arguments.calls, seed=seed, tuning=tuning)
                scores[name][task].append(world.accuracy(result.instructions, world.test))
                children[name].append(result.children)
    (first, whole), *others = scores.items()
    rows = [[first, *map(points, whole.values()), points(_pooled(whole)), round(fmean(children[first]))]]
    for name, changed in others:
        losses = {task: [a - b for a, b in zip(changed[task], whole[task], strict=True)] for task in SIMULATED}
        cells = [points(values, "+") for values in (*losses.values(), _pooled(losses))]
        rows.append([name, *cells, round(fmean(children[name]))])
    text = table(["Search", *SIMULATED, "All", "Individuals"], rows)
    print(text)
    if arguments.out:
        arguments.out.write_text(text + "\n")


def _pooled(by_task: dict[str, list[float]]) -> list[float]:
    """For each seed, the mean over the tasks."""
    return [fmean(values) for values in zip(*by_task.values(), strict=True)]


if __name__ == "__main__":
    main()
