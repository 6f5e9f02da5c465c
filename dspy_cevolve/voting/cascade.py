"""For members on different models: whom to ask first, and whether the next ones are likely to do better.

A stage's gain is the part of its doubt that the later members remove. That part is learnt from the examples, and may
depend on the confidence and on the answer. So a doubtful answer stays where a dearer model does no better.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..aggregators.answers import lots
from ..aggregators.trust import index_among
from .confidence import CLASS_EVIDENCE, CLASS_EXAMPLES, DECIMALS, MAX_CLASSES

_USUAL_SHARE = 0.4  # of the doubt that going on removes. So an unsure answer goes on, even if no example was wrong.
# In imaginary doubtful examples, how hard the share is pulled towards that, and the other coefficients towards 0.
_SHARE_PULL, _CONFIDENCE_PULL, _CLASS_PULLS = 1.0, 10.0, (300.0, 3.0)
TICKETS = 100
LEAST_COST = 0.001  # of a step, as a share of what all members cost, since a model may be free
WORTH_ASKING = 0.99  # as `stop_at`: go on for a gain of one point or more, at the price of the full vote


@dataclass(frozen=True)
class Gain:
    """What going on from one stage adds to the score, and what it costs as a share of the full vote."""

    coefficients: list[float]
    classes: list[int]  # the answers that have an effect of their own, sorted
    cost: float

    def expected(self, confidences: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return (1 - confidences) * (_columns(confidences, answers, self.classes) @ self.coefficients)

    def firmness(self, confidences: np.ndarray, answers: np.ndarray, tickets: np.ndarray) -> np.ndarray:
        """What `stop_at` is compared with. It falls from 1 as the gain for the money grows.

        Without probabilities it has few values. Each input's ticket breaks the ties, so that any limit can be used up.
        """
        rate = np.maximum(self.expected(confidences, answers), 0) / self.cost
        steps = np.minimum((10**DECIMALS / (1 + rate)).round(), 10**DECIMALS - 1)
        return (steps * TICKETS + tickets) / (10**DECIMALS * TICKETS)


def ticket(inputs: Mapping[str, Any]) -> int:
    """The same for this input in any process."""
    return int.from_bytes(lots(0, inputs)("ticket"), "big") % TICKETS


def dealt_tickets(count: int) -> np.ndarray:
    """For examples, which stand for new inputs. They are spread evenly."""
    return np.random.RandomState(2).permutation(count) * TICKETS // count  # this generator's numbers never change


def fit_gains(
    confidences: np.ndarray, answers: np.ndarray, scores: np.ndarray, costs: Sequence[float], weights: np.ndarray
) -> list[Gain]:
    """One for each stage but the last. The arrays are by stage and row, and `costs` are of the steps between stages.

    They are fitted from the last stage back, since a member is also worth asking for showing when to ask a later one.
    """
    gains: list[Gain] = []
    for stage in reversed(range(len(costs))):
        gained, cost = scores[stage + 1] - scores[stage], max(costs[stage], LEAST_COST)
        if gains:
            further = gains[0].expected(confidences[stage + 1], answers[stage + 1])
            gained, cost = _best_use(gained, cost, further, gains[0].cost, weights / weights.sum())
        gains.insert(0, _fit_gain(confidences[stage], answers[stage], gained, cost, weights))
    return gains


def _best_use(
    gained: np.ndarray, cost: float, further: np.ndarray, further_cost: float, shares: np.ndarray
) -> tuple[np.ndarray, float]:
    """A step's gain on each row and its mean cost, if the rows go further that give the most for the money."""
    order = np.argsort(-further.round(9), kind="stable")
    totals = shares @ gained + np.cumsum([0, *(shares * further)[order]])
    costs = cost + further_cost * np.cumsum([0, *shares[order]])
    count = int((totals / costs).round(9).argmax())
    return gained + further * np.isin(np.arange(len(order)), order[:count]), float(costs[count])


def _fit_gain(
    confidences: np.ndarray, answers: np.ndarray, gained: np.ndarray, cost: float, weights: np.ndarray
) -> Gain:
    """Ridge regression, in which a row's noise grows with its doubt. Classes count only if the evidence asks for it."""
    codes, counts = np.unique(answers, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:MAX_CLASSES]
    classes = sorted(codes[commonest[counts[commonest] >= CLASS_EXAMPLES]].tolist())
    columns, doubts = _columns(confidences, answers, classes), weights * (1 - confidences)
    noise = weights @ gained**2 / doubts.sum()
    totals = columns.T @ (weights * gained)
    totals[0] += _SHARE_PULL * _USUAL_SHARE * min(1.0, noise or 1.0)  # less where an error costs a part of the score
    solutions, evidence = [], []
    for place, class_pull in enumerate(_CLASS_PULLS):
        pulls = np.array([_SHARE_PULL, _CONFIDENCE_PULL, *[class_pull] * len(classes)])
        curvature = (columns.T * doubts) @ columns + np.diag(pulls)
        solutions.append(np.linalg.solve(curvature, totals))
        explained = solutions[-1] @ curvature @ solutions[-1] / max(noise, 1e-9)
        evidence.append(
            (explained + np.log(pulls).sum() - np.linalg.slogdet(curvature)[1]) / 2 - CLASS_EVIDENCE * place
        )
    return Gain(solutions[int(np.round(evidence, 9).argmax())].round(6).tolist(), classes, round(cost, 6))


def _columns(confidences: np.ndarray, answers: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    is_class = index_among(answers, classes)[:, None] == np.arange(len(classes))
    return np.column_stack([np.ones(len(answers)), confidences - 0.5, is_class])
