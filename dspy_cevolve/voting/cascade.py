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
    """What going on from one stage adds to the score: by asking all the others, or the next one and then seeing."""

    coefficients: list[list[float]]  # for each of those ways
    costs: list[float]  # of each, as a share of the full vote's
    classes: list[int]  # the answers that have an effect of their own, sorted

    def best(self, confidences: np.ndarray, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the gain and the cost of the way that gives the most for the money."""
        shares = _columns(confidences, answers, self.classes) @ np.transpose(self.coefficients)
        ways = (shares / self.costs).round(9).argmax(axis=1)
        return (1 - confidences) * shares[np.arange(len(ways)), ways], np.array(self.costs)[ways]

    def firmness(self, confidences: np.ndarray, answers: np.ndarray, tickets: np.ndarray) -> np.ndarray:
        """What `stop_at` is compared with. It falls from 1 as the gain for the money grows.

        Without probabilities it has few values. Each input's ticket breaks the ties, so that any limit can be used up.
        """
        gains, costs = self.best(confidences, answers)
        rate = np.maximum(gains, 0) / costs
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
        ways = [(scores[-1] - scores[stage], max(sum(costs[stage:]), LEAST_COST))]
        if gains:
            step = scores[stage + 1] - scores[stage], max(costs[stage], LEAST_COST)
            ways.append(_best_use(*step, *gains[0].best(confidences[stage + 1], answers[stage + 1]), weights))
        codes, counts = np.unique(answers[stage], return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:MAX_CLASSES]
        classes = sorted(codes[commonest[counts[commonest] >= CLASS_EXAMPLES]].tolist())
        columns = _columns(confidences[stage], answers[stage], classes)
        coefficients = [_regress(columns, 1 - confidences[stage], gained, weights) for gained, _ in ways]
        gains.insert(0, Gain(coefficients, [round(cost, 6) for _, cost in ways], classes))
    return gains


def _best_use(
    gained: np.ndarray, cost: float, further: np.ndarray, further_costs: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """A step's gain on each row and its mean cost, if the rows go further that give the most for the money."""
    order, shares = np.argsort(-(further / further_costs).round(9), kind="stable"), weights / weights.sum()
    totals = shares @ gained + np.cumsum([0, *(shares * further)[order]])
    costs = cost + np.cumsum([0, *(shares * further_costs)[order]])
    count = int((totals / costs).round(9).argmax())
    return gained + further * np.isin(np.arange(len(order)), order[:count]), float(costs[count])


def _regress(columns: np.ndarray, doubts: np.ndarray, gained: np.ndarray, weights: np.ndarray) -> list[float]:
    """Ridge regression, in which a row's noise grows with its doubt. Classes count only if the evidence asks for it."""
    noise, totals = weights @ gained**2 / (weights @ doubts), columns.T @ (weights * gained)
    totals[0] += _SHARE_PULL * _USUAL_SHARE * min(1.0, noise or 1.0)  # less where an error costs a part of the score
    solutions, evidence = [], []
    for class_pull in _CLASS_PULLS:
        pulls = np.array([_SHARE_PULL, _CONFIDENCE_PULL, *[class_pull] * (columns.shape[1] - 2)])
        curvature = (columns.T * weights * doubts) @ columns + np.diag(pulls)
        solutions.append(np.linalg.solve(curvature, totals))
        explained = solutions[-1] @ totals / max(noise, 1e-9)
        evidence.append((explained + np.log(pulls).sum() - np.linalg.slogdet(curvature)[1]) / 2)
    return solutions[int(round(evidence[1] - evidence[0], 9) > CLASS_EVIDENCE)].round(6).tolist()


def _columns(confidences: np.ndarray, answers: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    is_class = index_among(answers, classes)[:, None] == np.arange(len(classes))
    return np.column_stack([np.ones(len(answers)), confidences - 0.5, is_class])
