"""The paper's Algorithm 1 and Equations 3 and 4."""

import math
import random
from collections.abc import Sequence

from ..individual import Group, Individual


def softmax(scores: Sequence[float], temperature: float) -> list[float]:
    top = max(scores)
    weights = [math.exp((score - top) / temperature) for score in scores]
    total = sum(weights)
    return [weight / total for weight in weights]


def sample(scores: Sequence[float], temperature: float, rng: random.Random) -> int:
    """Algorithm 1, performance-based sampling."""
    return rng.choices(range(len(scores)), softmax(scores, temperature))[0]


def group_scores(individual: Individual, scored: Sequence[tuple[Group, float]]) -> list[float]:
    return [score for group, score in scored if individual in group]


def voting_score(individual: Individual, scored: Sequence[tuple[Group, float]]) -> float:
    """Equation 3: the mean score of the groups that hold the individual."""
    scores = group_scores(individual, scored)
    return sum(scores) / len(scores)


def ema(previous: float, voting: float, alpha: float) -> float:
    """Equation 4."""
    return alpha * previous + (1 - alpha) * voting
