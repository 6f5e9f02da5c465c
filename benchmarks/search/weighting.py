"""`Weighted` on a world's answers, with no DSPy in between."""

from collections.abc import Sequence

import numpy as np

from dspy_cevolve import Weighted
from dspy_cevolve.aggregators.trust import Trust
from dspy_cevolve.voting.table import AnswerTable

from .world import Question, World


def table_of(world: World, instructions: Sequence[str], questions: Sequence[Question]) -> AnswerTable:
    columns = [world.answers(text) for text in instructions]
    rows = [[column[question.index] for column in columns] for question in questions]
    golds = [question.gold for question in questions]
    scores = np.array([[answer == gold for answer in row] for row, gold in zip(rows, golds, strict=True)], dtype=float)
    answers = [[(answer,) for answer in row] for row in rows]
    return AnswerTable(Weighted(), [{}] * len(rows), answers, scores, [(gold,) for gold in golds])


def weighted_accuracy(world: World, instructions: Sequence[str], trust: Trust, questions: Sequence[Question]) -> float:
    table = table_of(world, instructions, questions)
    return float(table.scores[np.arange(len(questions)), trust.winners(table.codes)].mean())
