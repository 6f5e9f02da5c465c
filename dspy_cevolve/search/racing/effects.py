"""What each change is worth, estimated from all recent rollouts at once.

An individual's mean score on a batch is modelled as the batch's ease, plus the effects of the changes that the
individual carries, plus noise. So one rollout tells something about each of those changes. The effects of one kind of
change are draws from a heavy-tailed distribution, whose mean and spread are fitted too: where most edits help, little
evidence gets one adopted, and where most harm, it takes more.

A set of changes is an integer with one bit for each.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from ..individual import Individual

REMEMBERED = 240  # batch scores; a change's effect drifts as the instruction around it evolves
_TAILS = 4  # degrees of freedom
_MEAN_WEIGHT, _SPREAD_WEIGHT = 6, 1  # the changes that the first guesses are worth
_NOISE, _NOISE_WEIGHT, _LEAST_NOISE = 0.08, 30, 0.004  # the variance of one rollout's score


@dataclass(frozen=True)
class Belief:
    """About a gain. Rounded, so that no decision hangs on how a machine orders its sums."""

    mean: float
    deviation: float

    @property
    def doubt(self) -> float:
        """What is lost, on average, by deciding on it now rather than with certainty."""
        score = abs(self.mean) / self.deviation
        density = math.exp(-(score**2) / 2) / math.sqrt(2 * math.pi)
        return self.deviation * max(0.0, density - score * math.erfc(score / math.sqrt(2)) / 2)

    @property
    def promise(self) -> float:
        """What is gained, on average, by taking it only if it helps."""
        return max(self.mean, 0.0) + self.doubt


@dataclass
class _Kind:
    guess: float  # at the variance
    variance: float
    mean: float = 0.0
    changes: int = 0


class Effects:
    def __init__(self, seed: Individual, spreads: Mapping[str, float], *, learn: bool = True) -> None:
        self.carried = {seed: 0}  # each known individual's changes
        self._kinds = {name: _Kind(spread**2, spread**2) for name, spread in spreads.items()}
        self._learn = learn
        self._scores: dict[tuple[Individual, range], float] = {}
        self._squares, self._freedom = _NOISE * _NOISE_WEIGHT, _NOISE_WEIGHT
        self._tested = 0
        self._kind_of: list[_Kind] = []
        self._means: list[float] = []
        self._scales: list[float] = []  # of each one's prior variance, which gives the heavy tails
        self._places: dict[int, int] = {}
        self._covariance = np.zeros((0, 0))
        self._last: int | None = None  # a recent runner's changes
        self._last_level = 0.0

    def add_child(self, child: Individual, parent: Individual, kind: str) -> None:
        """New worked examples take the place of the parent's, while an edit builds on the edits before it."""
        own, change = self._kinds[kind], 1 << len(self._means)
        self.carried[child] = self._kept(parent, kind) | change
        own.changes |= change
        self._kind_of.append(own)
        self._means.append(own.mean)
        self._scales.append(1.0)

    def moved(self, changes: int, base: Individual, changed: Individual) -> int:
        """`changes` after the step from `base` to `changed`."""
        before, after = self.carried[base], self.carried[changed]
        return changes & ~(before & ~after) | after & ~before

    def has_score(self, individual: Individual, batch: range) -> bool:
        return (individual, batch) in self._scores

    def observe(self, runners: Sequence[Individual], batch: range, scores: np.ndarray) -> None:
        """`scores` has a row for each runner."""
        self._squares += float(((scores - scores.mean(axis=0)) ** 2).sum())
        self._freedom += (len(runners) - 1) * len(batch)
        for one, mean in zip(runners, scores.mean(axis=1).tolist(), strict=True):
            self._scores[one, batch] = mean
        while len(self._scores) > REMEMBERED:
            del self._scores[next(iter(self._scores))]
        self._fit()
        self._last = last = self.carried[runners[0]]
        recent = list(self._scores.items())[-REMEMBERED // 2 :]
        self._last_level = fmean(score + self._gain(self.carried[one], last) for (one, _), score in recent)

    def tested(self, base: Individual, changed: Individual) -> bool:
        return not self.carried[changed] & ~self.carried[base] & ~self._tested

    def gain(self, base: Individual, changed: Individual) -> float:
        return round(self._gain(self.carried[base], self.carried[changed]), 9)

    def belief(self, base: Individual, changed: Individual) -> Belief:
        before, after = self.carried[base], self.carried[changed]
        changes = list(_members(before ^ after))
        fitted = [(self._places[one], 1 if after >> one & 1 else -1) for one in changes if one in self._places]
        variance = sum(self._covariance[row, column] * up * across for row, up in fitted for column, across in fitted)
        variance += sum(self._kind_of[one].variance for one in changes if one not in self._places)
        return Belief(self.gain(base, changed), round(math.sqrt(max(variance, 1e-8)), 9))

    def prospect(self, parent: Individual, kind: str) -> Belief:
        """About a child that has yet to be made."""
        own, loss = self._kinds[kind], self._gain(self.carried[parent], self._kept(parent, kind))
        return Belief(round(own.mean + loss, 9), round(math.sqrt(own.variance), 9))

    def level(self, individual: Individual) -> float | None:
        """Its score, judged from those of recent runners."""
        if self._last is None:
            return None
        level = self._last_level + self._gain(self._last, self.carried[individual])
        return min(1.0, max(0.0, round(level, 9)))

    def _kept(self, parent: Individual, kind: str) -> int:
        return self.carried[parent] & ~(self._kinds[kind].changes if kind == "examples" else 0)

    def _gain(self, before: int, after: int) -> float:
        return sum(self._means[one] if after >> one & 1 else -self._means[one] for one in _members(before ^ after))

    def _fit(self) -> None:
        changes, information, evidence = self._contrasts()
        kinds = [(kind, np.array([self._kind_of[one] is kind for one in changes])) for kind in self._kinds.values()]
        kinds = [(kind, own) for kind, own in kinds if own.any()]
        if not kinds:
            return
        scales = np.array([self._scales[one] for one in changes])
        precisions = 1 / (scales * np.array([self._kind_of[one].variance for one in changes]))
        prior = np.diag(precisions)
        totals = [precisions[own].sum() + _MEAN_WEIGHT / kind.guess for kind, own in kinds]
        for (_, own), total in zip(kinds, totals, strict=True) if self._learn else ():
            prior -= np.outer(precisions * own, precisions * own) / total  # integrates out the kind's mean
        covariance = np.linalg.inv(information + prior)
        means, variances = covariance @ evidence, np.diag(covariance)
        # One step of MacKay's update at each heat is enough to keep up.
        for (kind, own), total in zip(kinds, totals, strict=True) if self._learn else ():
            kind.mean = float(precisions[own] @ means[own] / total)
            squares, measured = (means[own] - kind.mean) ** 2, np.clip(1 - variances[own] * precisions[own], 0, 1)
            kind.variance = float(
                ((squares / scales[own]).sum() + _SPREAD_WEIGHT * kind.guess) / (measured.sum() + _SPREAD_WEIGHT)
            )
            scales[own] = (_TAILS + (squares + variances[own]) / kind.variance) / (_TAILS + 1)
        for one, mean, scale in zip(changes, means.tolist(), scales.tolist(), strict=True):
            self._means[one], self._scales[one] = mean, scale
        self._places, self._covariance = {one: place for place, one in enumerate(changes)}, covariance

    def _contrasts(self) -> tuple[list[int], np.ndarray, np.ndarray]:
        """The changes in which runners on one batch differ, and the normal equations with each batch's ease removed."""
        batches: dict[range, list[tuple[int, float]]] = defaultdict(list)
        for (one, batch), score in self._scores.items():
            batches[batch].append((self.carried[one], score))
        rows = [row for rows in batches.values() for row in rows]
        varied = 0
        for (first, _), *others in batches.values():
            for carried, _ in others:
                varied |= carried ^ first
        self._tested |= varied
        changes, width = list(_members(varied)), len(self._means) // 8 + 1
        packed = np.frombuffer(b"".join(carried.to_bytes(width, "little") for carried, _ in rows), np.uint8)
        design = np.unpackbits(packed.reshape(len(rows), width), axis=1, bitorder="little")[:, changes]
        table = np.column_stack([design, [score for _, score in rows]])
        counts = np.array([len(rows) for rows in batches.values()])
        table -= np.repeat(np.add.reduceat(table, counts.cumsum() - counts) / counts[:, None], counts, axis=0)
        noise = max(self._squares / self._freedom, _LEAST_NOISE)
        table *= np.repeat([math.sqrt(len(batch) / noise) for batch in batches], counts)[:, None]
        products = np.einsum("ri,rj->ij", table, table)  # `@` would wake a BLAS thread on every core, to spin
        return changes, products[:-1, :-1], products[:-1, -1]


def _members(changes: int) -> Iterator[int]:
    while changes:
        lowest = changes & -changes
        yield lowest.bit_length() - 1
        changes ^= lowest
