"""Fits a serving plan to the answer table: what the vote reads, whom it trusts, how sure it is and when it stops."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, zip_longest

import numpy as np

from ..aggregators.answers import ABSENT
from ..aggregators.rule import given
from ..aggregators.trust import MIN_EXAMPLES
from ..comparison.objective import Graded, Objective
from ..search.protocols import CALL_PRICE
from .calibration import NO_STOP, Calibration, PartialVote
from .cascade import WORTH_ASKING, Gain, dealt_tickets, fit_gains
from .confidence import fit_confidence
from .cross_validation import Aids, CrossValidation, Voters
from .kept import keep
from .plan import UNTIL_SETTLED, Results, VoteModel, decide, features_of, is_settled, model_for
from .pool import Worth
from .table import AnswerTable

LEAST_GAIN = 2.0  # in held-out log-likelihood, for the probabilities or the classifier to be kept
RARE_BOOSTS = (0.5, 0.0, 1.0)  # powers of a class's rarity by which its answers count; the first wins a tie


@dataclass(frozen=True)
class _HeldOut:
    """Of each row, from models that have not seen it."""

    leaders: np.ndarray
    answers: np.ndarray
    scores: np.ndarray
    confidences: np.ndarray

    @classmethod
    def picked(cls, options: Sequence["_HeldOut"], places: Sequence[int] | np.ndarray) -> "_HeldOut":
        """Each row from the option at its place."""
        rows = np.arange(len(places))
        parts = zip(*(vars(option).values() for option in options), strict=True)
        return cls(*(np.array(part)[places, rows] for part in parts))


def _firmness(stage: _HeldOut, gain: Gain) -> np.ndarray:
    firmness = gain.firmness(stage.confidences, stage.answers, dealt_tickets(len(stage.answers)))
    return np.where(stage.confidences == NO_STOP, NO_STOP, firmness)


class Fit:
    """One group's plan. Each part is worked out when it is first needed, since a search needs few of them.

    `describe` adds what an objective of the user's own reads. A `quick` fit, which is for comparing groups, keeps
    every aid and prepares for no failure. In a `plain` one, the rule always decides.
    """

    def __init__(
        self,
        table: AnswerTable,
        objective: Objective | None = None,
        describe: Callable[[Graded, Results], Graded] = lambda graded, results: graded,
        *,
        quick: bool = False,
        plain: bool = False,
    ) -> None:
        self.table, self._objective, self._describe, self._quick = table, objective or Objective(), describe, quick
        self._everyone, self._rows = tuple(range(table.size)), np.arange(len(table.answers))
        self._given, self._is_cascade, self._label_only = table, table.dollars is not None, list[int]()
        if self._is_cascade and table.labels and table.logprobs is not None:
            self._label_only = np.flatnonzero(np.isnan(table.logprobs[:, :, 0]).all(axis=0)).tolist()
            self.table = replace(table)
            self.table.stand_in_for(self._label_only, table.labels)
        self._validation = CrossValidation(self.table)
        self._can_pool = bool(table.labels and table.rule.learns and len(self._rows) >= MIN_EXAMPLES and not plain)

    @cached_property
    def aids(self) -> Aids:
        """Those that there are, less any that the held-out rows do as well without."""
        if not self._can_pool:
            return Aids()
        with_probabilities = self.table.has_probabilities(self._everyone).sum()
        aids = Aids(bool(with_probabilities >= MIN_EXAMPLES), self.table.classifier is not None)
        votes = {self._everyone, self._voters(1)} if self._is_cascade else {self._everyone}
        likelihood = self._validation.log_likelihood
        for name in () if self._quick else ("classifier", "probabilities"):
            if (fewer := replace(aids, **{name: False})) != aids:
                helps = any(likelihood(voters, aids) >= likelihood(voters, fewer) + LEAST_GAIN for voters in votes)
                aids = aids if helps else fewer
        return aids

    @property
    def pool_decides(self) -> bool:
        return self._worth_for(self.aids) is not None

    def soft_scores(self) -> np.ndarray | None:
        """Each row's expected score, if its answer were drawn from the full vote's held-out probabilities."""
        table = self.table
        if not (self._can_pool and table.labels):
            return None
        results = self._validation.results(self._everyone, self.aids, [1.0] * len(table.labels.codes))
        by_label = np.pad(table.label_scores, ((0, 1), (0, 0)))[table.labels.places(table.expected_codes)]
        return ((results.probabilities * by_label).sum(axis=1) * (results.answers != ABSENT)).round(6)

    def score(self, results: Results, scores: np.ndarray, first: int | None = None) -> float:
        """The objective, on all the rows or on the `first` ones."""
        graded = self._describe(Graded(scores, results.answers, self.table.expected_codes), results)
        weights = np.ones(len(scores)) if self.table.weights is None else self.table.weights
        return self._objective(graded, weights * (self._rows < (first or len(scores))))

    def stopping(self, most_tokens: float) -> tuple[float, bool]:
        """The `stop_at` with the best score for its cost among those within the limit, and whether any is."""
        values = [*self.calibration.early_stops(), UNTIL_SETTLED]
        within = [value for value in values if self.calibration.cost(value).tokens <= most_tokens]
        if not self.pool_decides:  # such a vote can end early with no loss at all, so it ends no earlier than it must
            return max(within, default=UNTIL_SETTLED), bool(within)

        def net_score(value: float) -> float:
            return round(self.score(*self.served(value)) - CALL_PRICE * self.asked(value).mean(), 9)

        return max(within, key=net_score, default=UNTIL_SETTLED), bool(within)

    def stopping_in_dollars(self, limit: float) -> tuple[float | None, bool]:
        """For a cascade: the `stop_at` that buys as much as is worth having within the limit, and whether any is."""
        if len(self._counts) == 1:
            return None, self.dollars(None) <= limit
        values = [value for value in self.calibration.stop_values() if 0 < value < WORTH_ASKING]
        values = [0.0, *values, WORTH_ASKING]
        within = bisect_right(values, limit, key=self.dollars)
        return values[max(0, within - 1)], within > 0

    def dollars(self, stop_at: float | None) -> float:
        """Of an answer of a cascade, on average."""
        if self.table.dollars is not None and len(self._counts) == 1:
            return float(np.average(self.table.dollars[:, 0], weights=self.table.weights))
        return self.calibration.cost(stop_at).dollars

    def asked(self, stop_at: float | None) -> np.ndarray:
        """The members that each row's answer takes."""
        if stop_at is None:
            return np.full(len(self._rows), self.table.size)
        return np.array(self._settled_after) if stop_at == UNTIL_SETTLED else self.calibration.served(stop_at).asked

    def served(self, stop_at: float | None) -> tuple[Results, np.ndarray]:
        """Each row's result under this `stop_at`, and its score."""
        if stop_at in (None, UNTIL_SETTLED) and not (self.aids and not self._quick):  # no confidence is needed
            return self._results(self._everyone, self.aids, self._worth_for(self.aids))
        served = _HeldOut.picked(self._stages, self.calibration.served(stop_at).deciding - self._counts[0])
        return Results(served.leaders, served.answers), served.scores

    @cached_property
    def calibration(self) -> Calibration:
        """With all the rows as its evidence."""
        return self._calibration_on(self._rows)

    def confirmed(self) -> Calibration:
        """With only the fair rows that chose nothing as its evidence, if there are any, and each input once."""
        chose = np.zeros(len(self._rows), dtype=bool) if self.table.chose is None else self.table.chose
        rows = np.sort(np.unique(self.table.keys, return_index=True)[1])
        for wanted in (self.table.fair, ~chose):
            rows = rows[wanted[rows]] if wanted[rows].any() else rows
        return replace(self._calibration_on(rows), kept=keep(self._given))

    def _calibration_on(self, rows: np.ndarray) -> Calibration:
        table, by_class = self.table, self._objective.needs_labels or self.table.labels is not None
        disputed = float(np.mean([not table.rule.can_stop(row) for row in table.answers]))
        # The rule is only needed after the last member, so its cost is spread over the votes that get that far.
        reach_the_end = max(self._settled_after.count(table.size) / len(self._rows), disputed, 1e-9)
        costs = [*table.costs, table.rule_cost * (disputed / reach_the_end)]
        objective, expected = (
            self._objective if self._objective.needs_labels else Objective(),
            table.expected_codes[rows],
        )
        weights = None if table.weights is None or np.ptp(table.weights[rows]) == 0 else table.weights[rows]
        return Calibration(
            trust=table.trust,
            labels=table.labels,
            vote_models=[model for model, _ in self._models],
            stages=[
                PartialVote(
                    scores=stage.scores[rows].tolist(),
                    confidences=stage.confidences[rows].tolist(),
                    rights=table.rightness(stage.answers, stage.scores)[rows].tolist(),
                    answers=stage.answers[rows].tolist() if by_class else [],
                    firmness=_firmness(stage, gain)[rows].tolist() if gain else [],
                )
                for stage, gain in zip_longest(self._stages, self._gains)
            ],
            settled_after=[self._settled_after[row] for row in rows],
            member_scores=[
                objective(Graded(table.scores[rows, member], table.codes[rows, member], expected), weights)
                for member in self._everyone
            ],
            calls=[float(cost.calls) for cost in costs],
            tokens=[float(cost.tokens) for cost in costs],
            dollars=[float(cost.dollars) for cost in costs] if all(cost.is_priced for cost in costs) else [],
            repeats=[[one.calls, one.tokens, one.dollars] for one in table.repeats],
            order=table.order if self._is_cascade else [],
            gains=self._gains,
            label_only=self._label_only,
            prices={name: list(rates) for name, rates in table.prices.items()},
            example_dollars=[] if table.dollars is None else table.dollars[rows].round(10).tolist(),
            objective=objective.name,
            expected=expected.tolist() if by_class else [],
            weights=[] if weights is None else weights.round(5).tolist(),
            rule=table.rule.dump(),
        )

    @cached_property
    def _counts(self) -> range:
        """The members that have been asked at each stage. In a cascade, the classifier may answer before any is."""
        may_ask_none = self._is_cascade and self.table.label_is_all and self.aids.classifier
        return range(0 if may_ask_none else 1, self.table.size + 1)

    def _voters(self, asked: int) -> Voters:
        return tuple(sorted(self.table.order[:asked]))

    @cached_property
    def _gains(self) -> list[Gain]:
        table, stages = self.table, self._stages
        if table.dollars is None:
            return []
        steps = table.dollars.mean(axis=0)[table.order[self._counts[0] :]] / max(table.dollars.mean(0).sum(), 1e-12)
        weights = np.ones(len(self._rows)) if table.weights is None else table.weights
        scores = np.array([stage.scores for stage in stages])
        if self._objective.needs_labels:  # each class counts alike
            _, classes, sizes = np.unique(table.expected_codes, return_inverse=True, return_counts=True)
            weights = len(classes) / len(sizes) / sizes[classes]
        confidences = np.maximum([stage.confidences for stage in stages], 0)
        return fit_gains(
            confidences, np.array([stage.answers for stage in stages]), scores, steps.tolist(), weights * table.fair
        )

    @cached_property
    def _settled_after(self) -> list[int]:
        """For each row, the members that it takes to fix the result. Any member can move a pool's."""
        table, size = self.table, self.table.size
        if size == 1 or self.pool_decides:
            return [size] * len(self._rows)
        rule = table.rule.trusting(table.trust)
        rows = [tuple(row[member] for member in table.order) for row in table.answers]
        by_answers = {
            row: next((asked for asked in range(1, size) if is_settled(rule, row[:asked], table.order)), size)
            for row in set(rows)
        }
        return [by_answers[row] for row in rows]

    @cached_property
    def _stages(self) -> list[_HeldOut]:
        """After one member, two members and so on, each row by the model that would serve it."""
        table, stages = self.table, []
        models, held_out = [model for model, _ in self._models], [rows for _, rows in self._models]
        for voters in map(self._voters, self._counts):
            stage = _HeldOut.picked(held_out, [model_for(models, table, row, voters) for row in self._rows.tolist()])
            if voters == self._everyone and table.vote_scores is not None:
                stage = replace(stage, scores=np.array(table.vote_scores))
            stages.append(replace(stage, confidences=np.where(self._can_stop(voters), stage.confidences, NO_STOP)))
        return stages

    @cached_property
    def _models(self) -> list[tuple[VoteModel, _HeldOut]]:
        """One for the first members that are asked, and one for each member that is left alone when others fail.

        In a cascade one provider can be down alone, so there is also one for those that are left when one fails.
        Each is there again without the probabilities, since a provider may stop giving them.
        """
        groups, kinds = [self._voters(asked) for asked in range(1, self.table.size + 1)], [self.aids]
        if not self._quick:
            if self._is_cascade:
                groups += [left for group in groups[2:] for left in combinations(group, len(group) - 1)]
            groups += [(member,) for member in self._everyone]
            kinds += [replace(self.aids, probabilities=False)] * self.aids.probabilities
        models = [self._model(voters, aids) for aids in kinds for voters in dict.fromkeys(groups)]
        return models if self._counts[0] else [*models, self._model((), Aids(classifier=True))]

    def _model(self, voters: Voters, aids: Aids) -> tuple[VoteModel, _HeldOut]:
        table, worth, pool = self.table, self._worth_for(aids), None
        results, scores = self._results(voters, aids, worth)
        used = self._can_stop(voters) & (table.has_probabilities(voters) | (not aids.probabilities))
        features = features_of(table, voters, table.trust, results)
        weights = used * table.fair * (1.0 if table.weights is None else table.weights)
        confidence, log_odds = fit_confidence(features, table.rightness(results.answers, scores), weights, table.chose)
        if table.labels and table.trust and (worth is not None or not self._quick):
            pool = replace(self._validation.pool(voters, aids), worth=worth)
        if table.trust and worth is None:
            features = features_of(table, voters, table.trust, decide(table, voters, table.trust, None))
        # Each fold's model has values of its own, which a threshold would cut elsewhere than it cuts the served ones.
        # So the folds decide which examples are the surest, and the served model gives the values.
        confidences, rows = confidence.predict(features), np.flatnonzero(used)
        confidences[rows[np.argsort(log_odds[rows].round(9), kind="stable")]] = np.sort(confidences[rows])
        return VoteModel(list(voters), confidence, pool), _HeldOut(
            results.leaders, results.answers, scores, confidences
        )

    def _results(self, voters: Voters, aids: Aids, worth: Worth | None) -> tuple[Results, np.ndarray]:
        results = self._validation.results(voters, aids, worth)
        if voters == self._everyone and self.table.vote_scores is not None:
            return results, np.array(self.table.vote_scores)
        return results, self.table.scores_of(results.leaders, results.answers)

    def _can_stop(self, voters: Sequence[int]) -> np.ndarray:
        table, is_last = self.table, len(voters) == self.table.size
        rows = ([row[member] for member in voters] for row in table.answers)
        return np.array([not voters or (bool(given(row)) and (is_last or table.rule.can_stop(row))) for row in rows])

    def _worth_for(self, aids: Aids) -> Worth | None:
        """A pool decides where it knows more than the answers, or where the likeliest label may not be the best."""
        if not (self._can_pool and self.table.labels):
            return None
        return self._uneven_worth or ([1.0] * len(self.table.labels.codes) if aids else None)

    @cached_property
    def _uneven_worth(self) -> Worth | None:
        """Of each answer, under the objective or the metric's costs. None if all errors are alike."""
        table = self.table
        assert table.labels is not None
        if self._objective.is_mean:
            right = np.eye(len(table.label_scores), dtype=bool)
            is_even = np.ptp(table.label_scores[right]) == np.ptp(table.label_scores[~right]) == 0
            return None if is_even else table.label_scores.round(6).tolist()
        shares = np.array(table.labels.shares)
        boosts = (1.0,) if self._objective.name == "balanced_accuracy" else RARE_BOOSTS[: 1 if self._quick else None]
        choices: list[Worth] = [((shares.max() / shares) ** boost).round(4).tolist() for boost in boosts]
        return max(choices, key=lambda worth: round(self.score(*self._results(self._everyone, self.aids, worth)), 9))
