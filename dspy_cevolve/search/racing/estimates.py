"""How good each individual is, when each has been run on different examples and most on few.

The estimate is Bayesian. A child is expected to score like its parent, give or take its change. Individuals are
compared only within an example, so hard examples count against no one. What each kind of change gains on average is
learnt in the same way.
"""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from ..individual import Individual

# The mean and standard deviation of what a kind of change gains on average, and the deviation of one such change.
# Those of edits are near what GEPA's published searches show.
PRIORS = {
    "first edit": (0.02, 0.05, 0.06),
    "later edit": (0.0, 0.015, 0.035),
    "demos": (0.03, 0.08, 0.04),
}
OWN_DEVIATION = 0.015  # of what an instruction and demos do together, beyond the sum of their effects
NOISE_PRIOR = (0.1, 20)  # the variance of a score, given example and individual, and the scores that this is worth
LENGTH_PRICE = 0.001  # of doubling a prompt, so that the shorter of two equals wins
REMEMBERED = 32  # individuals whose scores count, besides those that are still on an island

Features = dict[Hashable, float]  # the changes that an individual carries, and how many of each kind


@dataclass(frozen=True)
class Gap:
    """A difference in score, and its standard deviation."""

    mean: float
    deviation: float

    def doubt(self) -> float:
        """The expected loss from trusting the sign of `mean`."""
        z = abs(self.mean) / self.deviation
        return self.deviation * (math.exp(-z * z / 2) / math.sqrt(2 * math.pi) - z * math.erfc(z / math.sqrt(2)) / 2)


@dataclass(frozen=True)
class _Fit:
    rows: dict[Individual, int]
    gains: dict[Individual, float]
    covariance: np.ndarray
    effects: np.ndarray  # of each feature


@dataclass(frozen=True)
class _Prior:
    columns: dict[Hashable, int]  # of each feature
    effects: np.ndarray
    loadings: np.ndarray  # the covariance of each individual's level with each feature's effect
    levels: np.ndarray
    covariance: np.ndarray
    length_prices: np.ndarray


class Estimates:
    """Holds the validation scores that the search has seen."""

    def __init__(self, initial_group: Sequence[Individual], examples: int) -> None:
        self._examples = examples
        self._priors: dict[Hashable, tuple[float, float]] = {kind: prior[:2] for kind, prior in PRIORS.items()}
        self._features: dict[Individual, Features] = {}
        self._scores: dict[Individual, np.ndarray] = {}
        self._prior: _Prior | None = None
        self._fit: _Fit | None = None
        for member in initial_group:
            origin = self._feature(("member", member), PRIORS["later edit"][2])
            self._track(member, {origin: 1, **self._demo_features(member)})

    def add_child(self, child: Individual, parent: Individual) -> None:
        features = dict(self._features[parent])
        del features["own", parent]
        if child.instructions != parent.instructions:
            kind = self._edit_kind(parent)
            features[kind] = features.get(kind, 0) + 1
            features[self._feature(("edit", child), PRIORS[kind][2])] = 1
        features.pop(("demos", parent.demos), None)
        self._track(child, features | self._demo_features(child))

    def observe(self, individual: Individual, examples: Sequence[int], scores: np.ndarray) -> None:
        self._scores[individual][list(examples)] = scores
        self._fit = None

    def tracks(self, individual: Individual) -> bool:
        return individual in self._scores

    def scores(self, individual: Individual) -> np.ndarray:
        """NaN where it has not been run."""
        return self._scores[individual]

    def forget_oldest(self, keep: Collection[Individual]) -> None:
        """A long run stays as quick as a short one."""
        for individual in [one for one in self._scores if one not in keep][:-REMEMBERED]:
            del self._scores[individual], self._features[individual]
            self._prior = self._fit = None

    def gain(self, individual: Individual) -> float:
        """Over the seed."""
        return self._fitted().gains[individual]

    def gap(self, first: Individual, second: Individual) -> Gap:
        fit = self._fitted()
        a, b = fit.rows[first], fit.rows[second]
        variance = fit.covariance[a, a] + fit.covariance[b, b] - 2 * fit.covariance[a, b]
        return Gap(fit.gains[first] - fit.gains[second], math.sqrt(max(variance, 1e-9)))

    def prospect(self, parent: Individual, operator: str) -> Gap:
        """What a new child would gain over this parent."""
        kind = self._edit_kind(parent) if operator == "edit" else "demos"
        mean = self._effect(kind)
        if kind == "demos" and parent.demos:
            mean = -self._effect(("demos", parent.demos))
        return Gap(mean, PRIORS[kind][2])

    def _effect(self, feature: Hashable) -> float:
        effects = self._fitted().effects
        assert self._prior is not None
        column = self._prior.columns.get(feature)
        return self._priors[feature][0] if column is None else float(effects[column])

    def _edit_kind(self, parent: Individual) -> str:
        return "later edit" if "first edit" in self._features[parent] else "first edit"

    def _demo_features(self, individual: Individual) -> Features:
        if not individual.demos:
            return {}
        return {"demos": 1, self._feature(("demos", individual.demos), PRIORS["demos"][2]): 1}

    def _feature(self, name: Hashable, deviation: float) -> Hashable:
        self._priors[name] = (0.0, deviation)
        return name

    def _track(self, individual: Individual, features: Features) -> None:
        self._features[individual] = {**features, self._feature(("own", individual), OWN_DEVIATION): 1}
        self._scores[individual] = np.full(self._examples, np.nan)
        self._prior = self._fit = None

    def _fitted(self) -> _Fit:
        if self._fit is None:
            self._fit = self._solve()
        return self._fit

    def _solve(self) -> _Fit:
        if self._prior is None:
            self._prior = self._build_prior()
        prior = self._prior
        precision, evidence = _within_examples(np.array(list(self._scores.values())))
        inverse = np.linalg.inv(np.eye(len(evidence)) + precision @ prior.covariance)
        pull = inverse @ (evidence - precision @ prior.levels)
        means = prior.levels + prior.covariance @ pull - prior.length_prices  # the seed's is first
        # Rounded, so that another machine's arithmetic replays the same search.
        return _Fit(
            rows={individual: row for row, individual in enumerate(self._features)},
            gains=dict(zip(self._features, np.round(means - means[0], 8).tolist(), strict=True)),
            covariance=np.round(prior.covariance @ inverse, 10),
            effects=np.round(prior.effects + pull @ prior.loadings, 8),
        )

    def _build_prior(self) -> _Prior:
        columns: dict[Hashable, int] = {}
        cells = [
            (row, columns.setdefault(name, len(columns)), count)
            for row, features in enumerate(self._features.values())
            for name, count in features.items()
        ]
        design = np.zeros((len(self._features), len(columns)))
        rows, places, counts = zip(*cells, strict=True)
        design[rows, places] = counts
        effects, deviations = np.array([self._priors[name] for name in columns]).T
        loadings = design * deviations**2
        prices = LENGTH_PRICE * np.log2([one.length + 1 for one in self._features])
        return _Prior(columns, effects, loadings, design @ effects, loadings @ design.T, prices)


def _within_examples(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The precision and the evidence that scores give of the individuals' levels, without each example's mean."""
    seen = (~np.isnan(scores)).astype(float)
    counts = np.maximum(seen.sum(axis=0), 1)
    filled = np.nan_to_num(scores)
    centred = (filled - filled.sum(axis=0) / counts) * seen
    totals = centred.sum(axis=1)
    unexplained = (centred**2).sum() - (totals**2 / np.maximum(seen.sum(axis=1), 1)).sum()
    variance, worth = NOISE_PRIOR
    noise = (unexplained + variance * worth) / ((counts - 1).sum() + worth)
    return (np.diag(seen.sum(axis=1)) - (seen / counts) @ seen.T) / noise, totals / noise
