"""A simulated task fitted to GEPA's published searches: a few large, overlapping gains, and whole rewrites.

An instruction holds some of six insights, each of which helps on a part of the questions, and paragraphs of wording.
A child words its parent's insights anew, may lose one, may find others, and keeps a quarter of the paragraphs.
`python -m benchmarks.search.fit` sets its edits beside the published ones.
"""

import math
import random
import re

import numpy as np

from .simulated import Simulated, Variant
from .world import Shown, lines_of, stable_hash

INSIGHT = re.compile(r"Insight (\d),")
SHARES = np.array([0.45, 0.2, 0.15, 0.1, 0.06, 0.04])  # of all that a task has to gain
FOUND = (0.75, 0.35, 0.2, 0.12, 0.08, 0.05)  # the chance that a child adds it, if it would mend a failure shown
UNPROMPTED = 0.5  # that chance otherwise, as a share
LOST = 0.08
COVERAGE = 0.6  # the share of the questions on which an insight helps
HEADROOM = (0.22, 0.8)  # the median ability that all insights add, and the deviation of its logarithm
QUALITY = 0.05  # the deviation of the ability that a text's wording adds
PARAGRAPHS, KEPT = 8, 0.25
PROSE = "Read the question with care, work through what it asks step by step, and check the result against each option."


class Rewritten(Simulated):
    def __init__(self, seed: int, **sizes: int) -> None:
        super().__init__("rewrites", seed, variant=Variant(wording=0.5, luck=0.15), **sizes)

    def propose(self, instruction: str, shown: Shown, nonce: object) -> str:
        lines = lines_of(instruction)
        rng = random.Random(stable_hash(self._key, lines, nonce))
        held, failures = _insights(lines), [question.index for question, right in shown if not right]
        prompted = self._effects()[:, failures].sum(axis=1) > 0
        chances = [
            1 - LOST if number in held else chance * (1 if prompted[number] else UNPROMPTED)
            for number, chance in enumerate(FOUND)
        ]
        insights = [number for number, chance in enumerate(chances) if rng.random() < chance]
        paragraphs = [line for line in lines if line.startswith("Paragraph") and rng.random() < KEPT]
        while len(paragraphs) < PARAGRAPHS:
            paragraphs.append(f"Paragraph {rng.getrandbits(32):08x}: {PROSE} {PROSE} {PROSE}")
        worded = [f"Insight {number}, as {rng.getrandbits(32):08x}: {PROSE} {PROSE}" for number in insights]
        return "\n".join([self.seed_instruction, *worded, *paragraphs])

    def _effects(self) -> np.ndarray:
        """Of each insight on each question."""
        rng = self._rng("insights")
        headroom = HEADROOM[0] * math.exp(HEADROOM[1] * rng.standard_normal())
        covered = rng.random((len(SHARES), len(self._ease))) < COVERAGE
        return headroom * SHARES[:, None] * covered / COVERAGE

    def _margins(self, lines: tuple[str, ...], sample: int) -> np.ndarray:
        paragraphs = [line for line in lines if line.startswith("Paragraph")]
        quality = sum(self._rng("quality", line).normal(0, QUALITY) for line in paragraphs) / math.sqrt(PARAGRAPHS)
        noises = [self._line(line)[1] for line in paragraphs or [self.seed_instruction]]
        wording = self.variant.wording * np.sum(noises, axis=0) / math.sqrt(len(noises))
        luck = self.variant.luck * self._rng("luck", lines, sample).standard_normal(len(self._ease))
        return self._ease + self._effects()[_insights(lines)].sum(axis=0) + quality + wording + luck


def _insights(lines: tuple[str, ...]) -> list[int]:
    return sorted({int(match[1]) for line in lines if (match := INSIGHT.match(line))})
