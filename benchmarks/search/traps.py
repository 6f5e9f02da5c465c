"""Yes-or-no tasks on which a search can fool itself. A child is a style drawn at random, whatever its parent."""

import random
from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from .world import TEST_SIZE, Question, Shown, World, lines_of, stable_hash

TRAINSET_SIZE, VALSET_SIZE = 50, 100


class Styles(World):
    seed_instruction = "Answer yes or no."

    def __init__(self, seed: int) -> None:
        self._key = (type(self).__name__, seed)
        self._size = TRAINSET_SIZE + VALSET_SIZE + TEST_SIZE
        self._gold = self._rng("gold").random(self._size) < 0.5
        self._cached_answers = lru_cache(256)(self._answers)
        questions = [Question(i, f"[q{i}] Is it so?", "yes" if gold else "no") for i, gold in enumerate(self._gold)]
        super().__init__(questions, TRAINSET_SIZE, VALSET_SIZE)

    def answers(self, instruction: str, sample: int = 0) -> list[str]:
        return self._cached_answers(lines_of(instruction))

    def propose(self, instruction: str, shown: Shown, nonce: object) -> str:
        style = random.Random(stable_hash(self._key, lines_of(instruction), nonce)).getrandbits(32)
        return f"Answer yes or no, in style {style:08x}."

    @abstractmethod
    def _right(self, is_seed: bool, rng: np.random.Generator) -> np.ndarray:
        """Whether a style is right on each question. `rng` is the style's own."""

    def _answers(self, lines: tuple[str, ...]) -> list[str]:
        right = self._right(lines == (self.seed_instruction,), self._rng("style", lines))
        return np.where(right == self._gold, "yes", "no").tolist()

    def _rng(self, *parts: object) -> np.random.Generator:
        return np.random.default_rng(stable_hash(self._key, *parts))


class Complementary(Styles):
    """Half of the styles are right on the easiest 70% to 74%. Each of the others is wrong on one of three thirds.

    Those score 67% alone, and one of each kind make a vote that is never wrong. The seed is right on 60%.
    """

    def _right(self, is_seed: bool, rng: np.random.Generator) -> np.ndarray:
        difficulty = self._rng("difficulty").random(self._size)
        if is_seed:
            return difficulty < 0.6
        if rng.random() < 0.5:
            return difficulty < rng.uniform(0.70, 0.74)
        return self._rng("thirds").integers(3, size=self._size) != rng.integers(3)


class NoSignal(Styles):
    """Every answer is the toss of a coin. There is no `valset`: the optimizer splits the 150 rows itself."""

    has_valset = False

    def _right(self, is_seed: bool, rng: np.random.Generator) -> np.ndarray:
        return rng.random(self._size) < 0.5


class Harmful(NoSignal):
    """The same, but the seed is right on 58%, so every edit costs 8 points, and no vote wins them back."""

    def _right(self, is_seed: bool, rng: np.random.Generator) -> np.ndarray:
        return rng.random(self._size) < (0.58 if is_seed else 0.5)


TRAPS: dict[str, Callable[[int], World]] = {"complementary": Complementary, "no-signal": NoSignal, "harmful": Harmful}
