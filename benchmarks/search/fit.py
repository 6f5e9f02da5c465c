"""The edits of the `rewrites` task beside those of GEPA's published searches.

python -m benchmarks.search.fit --data-dir DATA
"""

import argparse
import random
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .recorded import read_rows
from .rewritten import Rewritten
from .tables import table
from .world import Question, World

CHILDREN, MINIBATCH, PARENTS = 16, 3, 4  # scored in one search; shown to the evolver; the best that a parent is one of


@dataclass
class Edits:
    """Changes in validation score, in points."""

    first: list[float] = field(default_factory=list)
    later: list[float] = field(default_factory=list)
    disagreement: list[float] = field(default_factory=list)  # the share of examples that score unlike the parent


def published(data_dir: Path) -> Edits:
    edges = [edge for edge in read_rows(data_dir / "searches" / "gepa_paper_edges.jsonl.gz") if not edge["merge"]]
    first = [edge["delta"] for edge in edges if edge["parents"] == [0]]
    return Edits(first, [edge["delta"] for edge in edges if edge["parents"] != [0]])


def simulated(worlds: int) -> Edits:
    """As in those searches, only a child that beats its parent on a minibatch is scored."""
    edits = Edits()
    for seed in range(2000, 2000 + worlds):
        world, rng = Rewritten(seed, test=0), random.Random(seed)
        scores = {world.seed_instruction: _marks(world, world.seed_instruction, world.metric)}
        while len(scores) <= CHILDREN:
            parent = rng.choice(sorted(scores, key=lambda text: -scores[text].mean())[:PARENTS])
            batch = rng.sample(world.feedback, MINIBATCH)
            before = _marks(world, parent, batch)
            child = world.propose(parent, list(zip(batch, before, strict=True)), rng.random())
            if _marks(world, child, batch).sum() > before.sum():
                scores[child] = _marks(world, child, world.metric)
                change = 100 * (scores[child].mean() - scores[parent].mean())
                (edits.first if parent == world.seed_instruction else edits.later).append(change)
                edits.disagreement.append((scores[child] != scores[parent]).mean())
    return edits


def _marks(world: World, instruction: str, questions: list[Question]) -> np.ndarray:
    return np.array([world.answer(instruction, question) == question.gold for question in questions])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    theirs, ours = published(parser.parse_args().data_dir), simulated(worlds=40)
    rows = []
    for name, changes in {
        "First edit, published": theirs.first,
        "First edit, simulated": ours.first,
        "Later edits, published": theirs.later,
        "Later edits, simulated": ours.later,
    }.items():
        gains = np.array(changes)
        rows.append([name, len(gains), f"{gains.mean():+.1f}", f"{gains.std():.1f}", f"{(gains > 0).mean():.0%}"])
    print(table(["Change in points", "Children", "Mean", "Deviation", "Beat their parent"], rows))
    print(f"A simulated child scores unlike its parent on {np.mean(ours.disagreement):.0%} of the examples.")


if __name__ == "__main__":
    main()
