"""Weighted votes, confidence, thresholds, early stops and cascades on recorded answers. No model is called.

python -m benchmarks.votes --data-dir DATA [--out FILE]
"""

import argparse
import json
from pathlib import Path

from dspy_cevolve._util.files import write_text

from ..search.recorded import read_rows
from .measure import measure
from .tables import render


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="the folder that holds responses/")
    parser.add_argument("--sets", default="*", help="a pattern for the names of the sets")
    parser.add_argument("--draws", type=int, default=200, help="for the smollm3 sets")
    parser.add_argument("--other-draws", type=int, default=30, help="for each other set")
    parser.add_argument("--held-out", type=int, default=500, help="the most rows that a draw is scored on")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a JSON file for the results")
    args = parser.parse_args(arguments)
    paths = sorted((args.data_dir / "responses").glob(f"{args.sets}.jsonl.gz"))
    if not paths or min(args.draws, args.other_draws) < 2:
        parser.error(f"it needs two draws or more, and {args.sets}.jsonl.gz in {args.data_dir / 'responses'}")
    sets = {}
    for path in paths:
        name = path.name.removesuffix(".jsonl.gz")
        stronger = read_rows(path.with_name(path.name.replace("gpt35", "gpt4"))) if "gpt35" in name else None
        early = "smollm3" in name
        draws = args.draws if early else args.other_draws
        sets[name] = measure(read_rows(path), draws, args.seed, args.held_out, early=early, stronger=stronger)
        if args.out:
            write_text(args.out, json.dumps({"seed": args.seed, "sets": sets}) + "\n")
    print(render(sets))


if __name__ == "__main__":
    main()
