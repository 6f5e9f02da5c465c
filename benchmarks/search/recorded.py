"""A task replayed from real answers: an instruction names a recorded source, and is answered as that source did."""

import gzip
import json
import random
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from .world import TEST_SIZE, Question, Shown, World, lines_of, stable_hash

SETS = {
    "trec-smollm3": "trec_smollm3",
    "ag-news-smollm3": "ag_news_smollm3",
    "gsm8k-codex": "faithful_gsm8k_codex",
    "date-codex": "faithful_date_codex",
    "clutrr-codex": "faithful_clutrr_codex",
}
TRAINSET_SIZE, VALSET_SIZE = 50, 100
SEED_SOURCE = "p00"  # the prompt that the others of a SmolLM3 set were written from
NO_ANSWER = ""  # stands for a missing or unparsable answer
NAMED = re.compile(r"recorded source (\d+)")


@lru_cache(1)
def read_rows(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


class Recorded(World):
    """`rows` are `{"gold", "predictions": {source: answer}}`. The default seed is a quarter of the way up."""

    def __init__(self, rows: list[dict[str, Any]], seed: int, seed_source: str | None = None) -> None:
        self._seed = seed
        names = sorted(rows[0]["predictions"])
        right = [sum(row["predictions"][name] == row["gold"] for row in rows) for name in names]
        self._first = sorted(range(len(names)), key=right.__getitem__)[len(names) // 4]
        if seed_source is not None:
            self._first = names.index(seed_source)
        rows = random.Random(seed).sample(rows, min(len(rows), TRAINSET_SIZE + VALSET_SIZE + TEST_SIZE))
        self._answers = [[row["predictions"][name] or NO_ANSWER for row in rows] for name in names]
        self.instructions = [f"Answer as recorded source {number} does." for number in range(len(names))]
        self.seed_instruction = self.instructions[self._first]
        self._source = lru_cache(1024)(self._find_source)
        questions = [
            Question(i, f"[q{i}] Give the answer to this recorded question.", r["gold"]) for i, r in enumerate(rows)
        ]
        super().__init__(questions, TRAINSET_SIZE, VALSET_SIZE)

    def answers(self, instruction: str, sample: int = 0) -> list[str]:
        return self._answers[self._source(instruction)]

    def propose(self, instruction: str, shown: Shown, nonce: object) -> str:
        """Any other source, with equal chances: the failures shown cannot change what was recorded."""
        current = self._source(instruction)
        rng = random.Random(stable_hash(self._seed, current, nonce))
        return rng.choice(self.instructions[:current] + self.instructions[current + 1 :])

    def _find_source(self, instruction: str) -> int:
        """A text that names several sources acts as one of them, so mixing prompts gains nothing."""
        named = sorted({int(number) for number in NAMED.findall(instruction)}) or [self._first]
        return named[stable_hash(self._seed, lines_of(instruction)) % len(named)]
