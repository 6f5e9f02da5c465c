"""Weighted and pooled votes, confidence, thresholds and early stops on recorded answers. No model is called.

python -m benchmarks.votes --data-dir DATA [--out FILE]
"""

import argparse
import gzip
import json
from pathlib import Path

from dspy_cevolve._util.files import write_text

from ..search.recorded import read_rows
from .measure import measure
from .pooled import measure_pools
from .tables import render


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="the folder with responses/ and probabilities/")
    parser.add_argument("--sets", default="*", help="a pattern for the names of the sets")
    parser.add_argument("--draws", type=int, default=200, help="for the smollm3 sets")
    parser.add_argument("--other-draws", type=int, default=30, help="for each other set of responses")
    parser.add_argument("--pool-draws", type=int, default=20, help="for each set of probabilities")
    parser.add_argument("--held-out", type=int, default=500, help="the most rows that a draw is scored on")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a JSON file for the results")
    args = parser.parse_args(arguments)
    responses = sorted((args.data_dir / "responses").glob(f"{args.sets}.jsonl.gz"))
    probabilities = sorted((args.data_dir / "probabilities").glob(f"{args.sets}.json.gz"))
    if not (responses or probabilities) or min(args.draws, args.other_draws, args.pool_draws) < 2:
        parser.error(f"it needs two draws or more, and a set {args.sets} in {args.data_dir}")
    sets, pools = {}, {}
    for path in responses:
        name, early = path.name.removesuffix(".jsonl.gz"), "smollm3" in path.name
        draws = args.draws if early else args.other_draws
        sets[name] = measure(read_rows(path), draws, args.seed, args.held_out, early=early)
    for path in probabilities:
        recorded = json.loads(gzip.decompress(path.read_bytes()))
        pools[path.name.removesuffix(".json.gz")] = measure_pools(recorded, args.pool_draws, args.seed)
    if args.out:
        write_text(args.out, json.dumps({"seed": args.seed, "sets": sets, "pools": pools}) + "\n")
    print(render(sets, pools))


if __name__ == "__main__":
    main()
