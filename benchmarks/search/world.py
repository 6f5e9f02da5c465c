"""What every task offers: questions, a task model and an evolver, all pure functions of their arguments."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

FEEDBACK_SIZE, METRIC_SIZE, TEST_SIZE = 150, 300, 2000


@dataclass(frozen=True, slots=True)
class Question:
    index: int  # its place in `World.questions`
    text: str  # starts with "[q<index>]"
    gold: str


Shown = Sequence[tuple[Question, bool]]  # what the evolver sees: each question, and whether it was answered right


def stable_hash(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "big")


def lines_of(instruction: str) -> tuple[str, ...]:
    """Indentation and empty lines mean nothing to a world: adapters change them."""
    return tuple(line for line in map(str.strip, instruction.splitlines()) if line)


class World(ABC):
    seed_instruction: str
    has_valset = True  # or else an optimizer that can split rows itself is given them all as `trainset`

    def __init__(self, questions: list[Question], feedback: int, metric: int) -> None:
        self.questions = questions
        self.feedback = questions[:feedback]
        self.metric = questions[feedback : feedback + metric]
        self.test = questions[feedback + metric :]

    @abstractmethod
    def answers(self, instruction: str, sample: int = 0) -> Sequence[str]:
        """The answer to every question, by index. Sample 0 is temperature 0; the others are independent draws."""

    @abstractmethod
    def propose(self, instruction: str, shown: Shown, nonce: object) -> str:
        """The evolver's new instruction. Another `nonce` gives another draw."""

    def answer(self, instruction: str, question: Question, sample: int = 0) -> str:
        return self.answers(instruction, sample)[question.index]

    def accuracy(self, instructions: Sequence[str], questions: Sequence[Question]) -> float:
        """The share that a majority of `instructions` gets right, ties going to the earliest."""
        members = [self.answers(text) for text in instructions]
        ballots = ([answers[question.index] for answers in members] for question in questions)
        right = sum(max(votes, key=votes.count) == q.gold for votes, q in zip(ballots, questions, strict=True))
        return right / len(questions)
