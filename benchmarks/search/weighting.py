"""`Weighted` on a world's answers, with no DSPy in between."""

from collections.abc import Sequence

import numpy as np

from dspy_cevolve import Weighted
from dspy_cevolve.aggregators.trust import Trust
from dspy_cevolve.voting.sample import Sample

from .world import Question, World


def sample_of(world: World, instructions: Sequence[str], questions: Sequence[Question]) -> Sample:
    columns = [world.answers(text) for text in instructions]
    rows = [[column[question.index] for column in columns] for question in questions]
    golds = [question.gold for question in questions]
    scores = np.array([[answer == gold for answer in row] for row, gold in zip(rows, golds, strict=True)], dtype=float)
    answers = [[(answer,) for answer in row] for row in rows]
    return Sample(Weighted(), [{}] * len(rows), answers, scores, [(gold,) for gold in golds])


def weighted_accuracy(world: World, instructions: Sequence[str], trust: Trust, questions: Sequence[Question]) -> float:
    sample = sample_of(world, instructions, questions)
    return float(sample.scores_of(trust.winners(sample.codes)).mean())
