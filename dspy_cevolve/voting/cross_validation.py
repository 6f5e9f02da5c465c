"""The results that a vote gives on rows which it has learnt nothing from."""

from dataclasses import dataclass, replace

import numpy as np

from ..aggregators.answers import ABSENT
from .labels import Labels
from .plan import Results, decide, sources
from .pool import CASCADE_FLOOR, FLOOR, Pool, Worth, fit_pool
from .table import AnswerTable

CLASSIFIER_WEIGHT = 0.7  # before the examples are seen; the members together have 1

Voters = tuple[int, ...]


@dataclass(frozen=True)
class Aids:
    """What a pool reads beside the members' answers."""

    probabilities: bool = False
    classifier: bool = False

    def __bool__(self) -> bool:
        return self.probabilities or self.classifier


class CrossValidation:
    """Fits trust and pools fold by fold, each once."""

    def __init__(self, table: AnswerTable) -> None:
        self._table, self._floor = table, FLOOR if table.dollars is None else CASCADE_FLOOR
        self._sources: dict[tuple[Voters, Aids], np.ndarray] = {}
        self._fold_pools: dict[tuple[Voters, Aids], list[Pool]] = {}
        self._results: dict[tuple[Voters, Aids, str], Results] = {}

    def results(self, voters: Voters, aids: Aids, worth: Worth | None) -> Results:
        """A pool decides if it is told the `worth` of each answer, and otherwise the rule does."""
        if (key := (voters, aids, repr(worth))) not in self._results:
            self._results[key] = self._held_out(voters, aids, worth)
        return self._results[key]

    def _held_out(self, voters: Voters, aids: Aids, worth: Worth | None) -> Results:
        table = self._table
        if not table.rule.learns or (len(voters) == 1 and worth is None):
            return decide(table, voters, None, None)
        parts = []
        for fold, (rows, trust) in enumerate(table.folds):
            pool = None if worth is None else replace(self._pools(voters, aids)[fold], worth=worth)
            parts.append(decide(table.take(rows), voters, trust, table.labels, pool))
        return Results.joined(parts, np.concatenate([rows for rows, _ in table.folds]))

    def log_likelihood(self, voters: Voters, aids: Aids) -> float:
        """Of the expected labels, under a pool with these aids."""
        size, places = len(self._labels.codes), self._labels.places(self._table.expected_codes)
        probabilities = self.results(voters, aids, [1.0] * size).probabilities
        assert probabilities is not None
        known = np.flatnonzero(places < size)
        return round(float(np.log(probabilities[known, places[known]] + 1e-6).sum()), 6)

    def pool(self, voters: Voters, aids: Aids, held_out: np.ndarray | None = None) -> Pool:
        """Fitted to the rows that have a label and what the pool reads."""
        table, size = self._table, len(self._labels.codes)
        places = self._labels.places(table.expected_codes)
        used = (places < size) & ((table.codes_of(voters) != ABSENT).any(axis=1) | (not voters))
        if aids.probabilities:
            used &= table.has_probabilities(voters)
        if held_out is not None:
            used[held_out] = False
        weights = [0.0, *[1 / len(voters)] * len(voters)] if aids.probabilities else [1.0]
        weights += [CLASSIFIER_WEIGHT] * aids.classifier
        shares = self._labels.shares
        if table.weights is not None:  # the rows were not drawn in the classes' shares
            shares = (np.bincount(places[used], minlength=size) + 0.5).tolist()
        pool = fit_pool(self._sources_of(voters, aids)[used], places[used], weights, shares)
        return replace(
            pool, reads_probabilities=aids.probabilities, reads_classifier=aids.classifier, floor=self._floor
        )

    @property
    def _labels(self) -> Labels:
        assert self._table.labels is not None
        return self._table.labels

    def _pools(self, voters: Voters, aids: Aids) -> list[Pool]:
        if (voters, aids) not in self._fold_pools:
            self._fold_pools[voters, aids] = [self.pool(voters, aids, rows) for rows, _ in self._table.folds]
        return self._fold_pools[voters, aids]

    def _sources_of(self, voters: Voters, aids: Aids) -> np.ndarray:
        """A row's evidence comes from trust that has not seen it, as that of a new input will."""
        if (voters, aids) not in self._sources:
            table, codes = self._table, self._table.codes_of(voters)
            evidence = np.zeros((len(codes), len(self._labels.codes)))
            for rows, trust in table.folds:
                assert trust is not None
                evidence[rows] = trust.evidence(codes[rows], self._labels.codes)
            self._sources[voters, aids] = sources(
                table, voters, evidence, aids.probabilities, aids.classifier, self._floor
            )
        return self._sources[voters, aids]
