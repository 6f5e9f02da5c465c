"""The score against the cost of a cheap model before a dear one, on recorded answers.

python -m benchmarks.cascade DATA --out benchmarks/results/cascade.json
"""

import argparse
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .data import PRICES, faithful, hosted, live
from .measure import VALIDATION, bargain, compiled, curve

PAIR, TRIO = ["gpt-4o-mini", "gpt-4o"], ["gpt-4o-mini", "llama3.1-70b", "gpt-4o"]
LIMITS = (0.25, 0.4, 0.55, 0.7, 0.85, math.inf)
RECORDED = Path(__file__).parents[1] / "results" / "cascade-trec.json"

PARTS: dict[str, Callable[[Path, Sequence[int]], dict[str, Any]]] = {
    "compiled": lambda data, seeds: compiled(data, PAIR, 0.55, seeds),
    "compiled_nine": lambda data, seeds: compiled(data, list(PRICES), None, seeds),
    "bargain": lambda data, seeds: bargain(hosted(data, "mmlu", PAIR), seeds),
    "mmlu": lambda data, seeds: curve(hosted(data, "mmlu", PAIR), LIMITS, VALIDATION, seeds),
    "triviaqa": lambda data, seeds: curve(hosted(data, "triviaqa", TRIO), LIMITS, VALIDATION, seeds),
    "gsm8k": lambda data, seeds: curve(faithful(data, "gsm8k"), LIMITS, VALIDATION, seeds),
    "date": lambda data, seeds: curve(faithful(data, "date"), LIMITS, 150, seeds),
    "aqua": lambda data, seeds: curve(faithful(data, "aqua"), LIMITS, 125, seeds),
    "trec": lambda data, seeds: curve(live(RECORDED), LIMITS, 150, seeds),
}


def lines(name: str, result: dict[str, Any]) -> list[str]:
    """A row of a Markdown table for each way to serve."""
    if "costs" not in result:
        parts = {key: part for key, part in result.items() if isinstance(part, dict) and key != "alone"}
        return [line for key, part in parts.items() for line in lines(f"{name} {key}".removesuffix(" limits"), part)]
    costs = np.array(result["costs"])
    figures = ["{:.1f} ± {:.1f}".format(*result[key]) for key in ("score", "over_dear", "over_random", "over_best")]
    cost = f"{costs.mean():.2f} ({costs.min():.2f} to {costs.max():.2f})"
    return [f"| {' | '.join([name, cost, *figures])} |"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0, help="1000 or more for tuning")
    parser.add_argument("--out", type=Path, help="the parts that are run replace those in this file")
    args = parser.parse_args()
    print("| | Cost | Score | Over the dear model | Over sending on at random | Over the best model |")
    for name in args.parts:
        result = PARTS[name](args.data, range(args.first_seed, args.first_seed + args.splits))
        print("\n".join(lines(name, result)), flush=True)
        if args.out:
            known = json.loads(args.out.read_text()) if args.out.exists() else {}
            args.out.write_text(json.dumps({**known, name: result}) + "\n")


if __name__ == "__main__":
    main()
