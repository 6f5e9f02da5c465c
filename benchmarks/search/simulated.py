"""A simulated four-option task in which an instruction is lines of advice.

An answer is right when `ability on the topic - difficulty + wording + luck` is above 0. The last three have a total
variance of 1, so 0.1 of ability on all topics is worth about four points of accuracy.
"""

import math
import random
import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .world import FEEDBACK_SIZE, METRIC_SIZE, TEST_SIZE, Question, Shown, World, lines_of, stable_hash

TOPICS = ("dates", "units", "names", "causes", "counts", "places", "ranks", "quotes")
TOPIC_SHARES = (0.20, 0.17, 0.15, 0.13, 0.11, 0.09, 0.08, 0.07)
OPTIONS = np.array(list("ABCD"))
ADVICE = re.compile(rf"On questions about ({'|'.join(TOPICS)}), apply check \w+ before you choose\.")

SEED_ACCURACY = 0.44
CEILING = 1.2  # the most that advice can move a topic's ability; effects shrink towards it
FREE_LINES, DILUTION = 15, 0.01  # each further line costs this much ability on every topic
ON_TARGET = 0.7  # the chance that an edit is about the topic of a failure that was shown
TANGLE_RANK = 64
ADD, REWRITE = 0.6, 0.25  # the other edits delete a line


@dataclass(frozen=True)
class Variant:
    """Effects are (mean, standard deviation) of ability: on the line's own topic, and on all topics."""

    good_share: float = 0.0
    good: tuple[tuple[float, float], tuple[float, float]] = ((0, 0), (0, 0))
    bad: tuple[tuple[float, float], tuple[float, float]] = ((0, 0), (0, 0))
    trade_off: float = 0.4  # the chance that a line also takes half of its own effect from another topic
    wording: float = 0.35  # noise by line and question, which relatives share
    luck: float = 0.3  # noise by instruction, question and sample
    lure: float = 0.85  # the chance that a wrong answer is the question's own tempting option
    one_skill: bool = False
    tangle: float = 0.0  # above 0, only a topic's last line counts, and each pair of lines has an effect this wide


VARIANTS = {
    "gentle": Variant(0.8, good=((0.28, 0.12), (0.005, 0.008)), bad=((-0.15, 0.1), (-0.01, 0.01))),
    "harsh": Variant(0.15, good=((0.8, 0.25), (0.04, 0.02)), bad=((-0.15, 0.2), (-0.035, 0.025))),
    # Whoever is abler is right wherever the other is, and wrong answers agree: a vote is its middle member.
    "no-vote": Variant(
        0.4,
        good=((0.3, 0.15), (0.015, 0.015)),
        bad=((-0.2, 0.15), (-0.015, 0.015)),
        wording=0.0,
        luck=0.0,
        lure=1.0,
        one_skill=True,
    ),
    "tangled": Variant(0.5, good=((0.5, 0.25), (0.01, 0.015)), bad=((-0.15, 0.2), (-0.02, 0.02)), tangle=0.02),
}


class Simulated(World):
    seed_instruction = "Answer the question with one letter: A, B, C or D."

    def __init__(
        self,
        name: str,
        seed: int,
        feedback: int = FEEDBACK_SIZE,
        metric: int = METRIC_SIZE,
        test: int = TEST_SIZE,
        variant: Variant | None = None,
    ) -> None:
        self.variant, self._key = variant or VARIANTS[name], (name, seed)
        rng, size = self._rng("questions"), feedback + metric + test
        self._topics = rng.choice(len(TOPICS), size, p=TOPIC_SHARES)
        self._gold = rng.integers(4, size=size)
        self._lure = rng.integers(1, 4, size=size)  # steps from the gold option
        spread = math.sqrt(1 - self.variant.wording**2 - self.variant.luck**2)
        self._ease = rng.normal(0, spread, size) + rng.normal(0, 0.2, len(TOPICS))[self._topics]
        self._cached_answers = lru_cache(256)(self._answers)
        self._line = lru_cache(512)(self._draw_line)
        self._ease -= np.quantile(self._margins((self.seed_instruction,), 0), 1 - SEED_ACCURACY)
        questions = [
            Question(i, f"[q{i}] Which option is right in this question about {TOPICS[topic]}?", str(OPTIONS[gold]))
            for i, (topic, gold) in enumerate(zip(self._topics, self._gold, strict=True))
        ]
        super().__init__(questions, feedback, metric)

    def answers(self, instruction: str, sample: int = 0) -> str:
        return self._cached_answers(instruction, sample)

    def propose(self, instruction: str, shown: Shown, nonce: object) -> str:
        lines = list(lines_of(instruction))
        rng = random.Random(stable_hash(self._key, lines, nonce))
        failures = [question for question, right in shown if not right]
        aimed = failures and rng.random() < ON_TARGET
        topic = TOPICS[self._topics[rng.choice(failures).index]] if aimed else rng.choice(TOPICS)
        new = f"On questions about {topic}, apply check {rng.getrandbits(32):08x} before you choose."
        advice = [place for place, line in enumerate(lines) if ADVICE.fullmatch(line)]
        related = [place for place in advice if topic in lines[place]]
        kind = rng.random()
        if kind < ADD or not advice:
            lines.append(new)
        else:
            place = rng.choice(related or advice)
            lines[place : place + 1] = [new] if kind < ADD + REWRITE else []
        return "\n".join(lines)

    def _rng(self, *parts: object) -> np.random.Generator:
        return np.random.default_rng(stable_hash(self._key, *parts))

    def _draw_line(self, line: str) -> tuple[np.ndarray, np.ndarray]:
        """A line's effect on each topic, and its wording noise on each question. Its text gives neither away."""
        rng, effect = self._rng("line", line), np.zeros(len(TOPICS))
        if match := ADVICE.fullmatch(line):
            topic = TOPICS.index(match[1])
            own, general = self.variant.good if rng.random() < self.variant.good_share else self.variant.bad
            effect[topic] = rng.normal(*own)
            if rng.random() < self.variant.trade_off:
                effect[(topic + rng.integers(1, len(TOPICS))) % len(TOPICS)] = -abs(effect[topic]) / 2
            effect += rng.normal(*general)
        if self.variant.one_skill:
            effect[:] = effect @ TOPIC_SHARES
        return effect, rng.standard_normal(len(self._ease), dtype=np.float32)

    def _tangled(self, lines: tuple[str, ...]) -> np.ndarray:
        advice = {line: match[1] for line in lines if (match := ADVICE.fullmatch(line))}
        last = {topic: line for line, topic in advice.items()}
        # The product of two lines' random directions is as good as a draw for each pair, and far quicker.
        directions = np.array([self._line(line)[1][:TANGLE_RANK] for line in advice]).reshape(-1, TANGLE_RANK)
        pairs = np.triu(directions @ directions.T, 1).sum() / math.sqrt(TANGLE_RANK)
        return sum((self._line(line)[0] for line in last.values()), np.full(len(TOPICS), self.variant.tangle * pairs))

    def _margins(self, lines: tuple[str, ...], sample: int) -> np.ndarray:
        effects, noises = zip(*map(self._line, sorted(set(lines)) or [""]), strict=True)
        ability = CEILING * np.tanh(
            (self._tangled(lines) if self.variant.tangle else np.sum(effects, axis=0)) / CEILING
        )
        ability -= DILUTION * max(0, len(lines) - FREE_LINES)
        wording = np.sum(noises, axis=0) / math.sqrt(len(noises))
        luck = self._rng("luck", lines, sample).standard_normal(len(self._ease))
        return ability[self._topics] + self._ease + self.variant.wording * wording + self.variant.luck * luck

    def _answers(self, instruction: str, sample: int) -> str:
        lines, size = lines_of(instruction), len(self._ease)
        rng = self._rng("wrong", lines, sample)
        stray = (self._lure + rng.integers(2, size=size)) % 3 + 1  # one of the two other wrong options
        steps = np.where(rng.random(size) < self.variant.lure, self._lure, stray)
        options = (self._gold + np.where(self._margins(lines, sample) > 0, 0, steps)) % 4
        return (options + ord("A")).astype(np.uint8).tobytes().decode()
