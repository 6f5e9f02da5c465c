"""Builds answer tables from the rollouts that a run has paid for, and serving plans from those. Nothing is run here."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial

import dspy
import numpy as np

from ..aggregators.answers import answer_code
from ..comparison.objective import Graded, Objective
from ..lm.meter import JobCost
from ..search.individual import Group, Individual
from ..search.protocols import PlanScore, Split
from ..spend import Spend
from ..voting.calibration import Calibration
from ..voting.fitting import Fit
from ..voting.labels import Labels
from ..voting.likeness import KnownText
from ..voting.plan import UNTIL_SETTLED, Results
from ..voting.table import AnswerTable, stack_logprobs
from .classifying import RunClassifier
from .group_scorer import GroupScorer
from .rollout_scores import RolloutScores
from .worker import RolloutContext, RolloutJob

Row = tuple[Split, int]
ROWS_KEPT = 20_000


def rows_of(split: Split, examples: Sequence[int]) -> list[Row]:
    return [(split, int(example)) for example in examples]


@dataclass(frozen=True)
class Aims:
    """What a run's plans are to achieve."""

    objective: Objective
    max_answer_cost: float = math.inf  # as a multiple of the seed's tokens, or on several models of its dollars
    stops_early: bool = True  # also where no limit demands it
    classes: Sequence[str] = ()  # of the validation rows, if rare ones come early and must be weighted back
    classifier: bool = False  # whether one may join the vote
    outputs: Sequence[str] = ()  # of the program
    prices: Mapping[str, Sequence[float]] = field(default_factory=dict)  # of the models, if there are several
    spare: int = 0  # of the "metric" rows, those at the end that only confirm
    seen_before: Collection[str] = ()  # the copy keys of the inputs that an earlier search saw
    reviewed: Collection[str] = ()  # those of the rows that are no random sample
    keeps_text: bool = True  # whether hashes of the rows' wording may reach the ensemble


@dataclass(frozen=True)
class Serving:
    """A group's plan. `fit` has a row for each of those that chose the group, and then for each fresh one."""

    fit: Fit
    calibration: Calibration
    stop_at: float | None
    fits: bool


class ServingEstimator:
    """How groups would do as they are served."""

    def __init__(
        self, task: RolloutContext, rollout_scores: RolloutScores, group_scorer: GroupScorer, aims: Aims
    ) -> None:
        self.aims, self._rule = aims, group_scorer.rule
        self._task, self._rollout_scores, self._group_scorer = task, rollout_scores, group_scorer
        self.labels = Labels.find(
            self._rule, group_scorer.fields, [*task.examples["feedback"], *task.examples["metric"]]
        )
        self._reads_labels = self.labels is not None and self.labels.reader(self._rule) == task.reader
        self._class_sizes = Counter(aims.classes)
        self._expected = lru_cache(ROWS_KEPT)(self._read_expected)
        self._prediction = lru_cache(ROWS_KEPT)(self._read_prediction)
        self._bill = lru_cache(ROWS_KEPT)(self._read_bill)
        self._classifier = self._fit_classifier() if aims.classifier and self._rule.learns else None

    @property
    def validation_rows(self) -> int:
        """Those that a search may use."""
        return self._classifier.validation_rows if self._classifier else self.spare_rows.start

    @property
    def spare_rows(self) -> range:
        size = len(self._task.examples["metric"])
        return range(size - self.aims.spare, size)

    def plan_score(
        self, group: Group, examples: Sequence[int], vote_scores: Sequence[float] | None, *, exact: bool = False
    ) -> PlanScore:
        """`vote_scores` are those of the full vote, for a rule whose result need not be a member's.

        Unless `exact`, a member alone is asked on every row, so that its score is its own.
        """
        rows = rows_of("metric", examples)
        fit = self._fit(group, rows, self._table(group, rows, vote_scores), quick=True)
        fit.table.label_is_all &= exact or len(group) > 1
        stop_at, fits = self._stopping(group, rows, fit)
        results, scores = fit.served(stop_at)
        calls = float(np.cumsum([0, *_runs(fit.table)])[fit.asked(stop_at)].mean())
        cost = fit.dollars(stop_at) / (self._seed_dollars(rows) or 1.0) if self._task.template.lms else None
        has_aids = self._classifier or (self._reads_labels and self._rollout_scores.logprobs)
        # They stand in for the mean alone: not for costs or another objective, nor against a price in dollars.
        soft = fit.soft_scores() if has_aids and not self.aims.classes and cost is None else None
        return PlanScore(fit.score(results, scores), scores, calls, fits, bool(fit.aids), cost, soft)

    def own_score(self, member: Individual, rows: Sequence[Row]) -> float:
        """The objective on the member's own answers."""
        table = self._table((member,), rows, None)
        results = Results(np.zeros(len(rows), dtype=int), table.codes[:, 0])
        return self._fit((member,), rows, table, quick=True).score(results, table.scores[:, 0])

    def classifier_score(self, examples: int) -> float:
        """The objective on the classifier's own answers to the first validation examples."""
        assert self.labels is not None
        seed, rows = (self._task.template.seed,), rows_of("metric", range(examples))
        table = self._table(seed, rows, None)
        assert table.classifier is not None
        results = Results(np.zeros(examples, dtype=int), np.array(self.labels.codes)[table.classifier.argmax(axis=1)])
        return self._fit(seed, rows, table).score(results, table.scores_of(results.leaders, results.answers))

    def serving(
        self, group: Group, chosen: Sequence[Row], fresh: Sequence[Row] = (), *, plain: bool = False
    ) -> Serving:
        """The plan is fitted to all these rows. What it promises rests on the `fresh` ones, if there are any.

        A `plain` plan only counts the members' answers, so that of one member is that member as it is.
        """
        rows = [*chosen, *fresh]
        votes = None if self._rule.counts_answers else [self._vote_score(group, row) for row in rows]
        table = self._table(group, rows, votes)
        keys = table.keys
        seen = {*keys[: len(chosen)], *self.aims.seen_before, *self.aims.reviewed}
        table.chose = np.array([key in seen for key in keys])
        table.reviewed = np.array([key in self.aims.reviewed for key in keys])
        if table.weights is not None:
            table.weights = np.concatenate([self._weights(chosen), self._weights(fresh)])
        fit = self._fit(group, rows, table, plain=plain)
        classifier = self._classifier.served if self._classifier and fit.aids.classifier else None
        calibration = replace(fit.confirmed(), classifier=classifier, known_text=self._known_text)
        return Serving(fit, calibration, *self._stopping(group, rows, fit))

    @cached_property
    def _known_text(self) -> KnownText | None:
        examples = [*self._task.examples["feedback"], *self._task.examples["metric"]]
        return KnownText.fit([dict(one.inputs().items()) for one in examples]) if self.aims.keeps_text else None

    def _stopping(self, group: Group, rows: Sequence[Row], fit: Fit) -> tuple[float | None, bool]:
        """The plan's `stop_at`, and whether it keeps to the limit on an answer's cost."""
        if self._task.template.lms:
            return fit.stopping_in_dollars((self.aims.max_answer_cost + 1e-9) * (self._seed_dollars(rows) or 1.0))
        limit = (self.aims.max_answer_cost + 1e-9) * self._seed_tokens()
        in_full = sum(cost.tokens for cost in fit.table.costs) + fit.table.rule_cost.tokens * (len(group) > 1)
        in_full -= sum(repeat.tokens for repeat in fit.table.repeats)
        if len(group) == 1:
            return None, in_full <= limit
        if not self.aims.stops_early and (in_full <= limit or fit.calibration.cost().tokens <= limit):
            return None, True
        if in_full <= limit and not fit.pool_decides:
            return UNTIL_SETTLED, True
        return fit.stopping(limit)

    def _fit(self, group: Group, rows: Sequence[Row], table: AnswerTable, **options: bool) -> Fit:
        if self.aims.objective.function is None:
            return Fit(table, self.aims.objective, **options)  # type: ignore[arg-type]
        return Fit(table, self.aims.objective, partial(self._with_predictions, group, rows), **options)

    def _with_predictions(self, group: Group, rows: Sequence[Row], graded: Graded, results: Results) -> Graded:
        """For an objective of the user's own."""
        examples = list(map(self._example, rows))
        return replace(graded, examples=examples, predictions=self.predictions(group, rows, results))

    def predictions(self, group: Group, rows: Sequence[Row], results: Results) -> list[dspy.Prediction | None]:
        """What the ensemble returns for these results of a fit."""
        predictions = []
        for row, leader, answer in zip(rows, results.leaders, results.answers, strict=True):
            prediction = self._prediction(group[leader], row)
            if not self._rule.counts_answers:
                prediction = self._group_scorer.merged(group, *row) or prediction
            elif prediction is not None and self.labels and answer != answer_code(self._answer(group[leader], row)):
                prediction = self.labels.given_to(prediction, answer, self._rule)
            predictions.append(prediction)
        return predictions

    def _table(self, group: Group, rows: Sequence[Row], vote_scores: Sequence[float] | None) -> AnswerTable:
        entries, dollars = self._rollout_scores.entries, self._rollout_scores.dollars
        may_share = len(group) > 1 and self._task.has_stages
        return AnswerTable(
            rule=self._rule,
            inputs=[self._group_scorer.inputs_of(*row) for row in rows],
            answers=[[self._answer(member, row) for member in group] for row in rows],
            scores=np.array([[entries(member, split)[example].score for member in group] for split, example in rows]),
            expected=list(map(self._expected, rows)),
            costs=list(map(self._cost, group)),
            bills=[[self._bill(member, row) for member in group] for row in rows] if may_share else (),
            rule_cost=self._group_scorer.rule_cost(),
            vote_scores=vote_scores,
            labels=self.labels,
            logprobs=self._logprobs(group, rows),
            classifier=self.classified(rows),
            weights=self._weights(rows) if self._class_sizes else None,
            dollars=np.array([dollars(member, rows) for member in group]).T if self._task.template.lms else None,
            prices=self.aims.prices,
            label_is_all=self.labels is not None and list(self.aims.outputs) == [self.labels.field],
        )

    def _logprobs(self, group: Group, rows: Sequence[Row]) -> np.ndarray | None:
        known = self._rollout_scores.logprobs
        if not (known and self._reads_labels):
            return None
        return stack_logprobs([[known.get(RolloutJob(member, *row)) for member in group] for row in rows])

    def _fit_classifier(self) -> RunClassifier | None:
        if self.labels is None:
            return None
        examples = self._task.examples
        places = self.labels.places_of([*examples["metric"], *examples["feedback"]], self._rule)
        return RunClassifier.fit(examples, places, len(self.labels.codes), self.aims.spare)

    def classified(self, rows: Sequence[Row]) -> np.ndarray | None:
        """The classifier's log-probabilities, each from a fit that has not seen the row."""
        if self._classifier is None:
            return None
        held_out, served = self._classifier.held_out, self._classifier.served
        inputs_of = self._group_scorer.inputs_of
        return np.array(
            [held_out[row[1]] if row[0] == "metric" else served.logprobs([inputs_of(*row)])[0] for row in rows]
        )

    def _weights(self, rows: Sequence[Row]) -> np.ndarray:
        """They give each class its share of the validation rows among these. Other rows were drawn in their shares."""
        classes = self.aims.classes
        places = [place for place, (split, example) in enumerate(rows) if split == "metric" and example < len(classes)]
        names = [classes[rows[place][1]] for place in places]
        counts, weights = Counter(names), np.ones(len(rows))
        total = sum(self._class_sizes[name] for name in counts)
        weights[places] = [self._class_sizes[name] / total * len(names) / counts[name] for name in names]
        return weights

    def _vote_score(self, group: Group, row: Row) -> float:
        return self._group_scorer.outcome(group, *row, [self._prediction(member, row) for member in group]).score

    def _answer(self, member: Individual, row: Row) -> Hashable:
        if self._rule.counts_answers:
            return self._rollout_scores.entries(member, row[0])[row[1]].answer
        return self._rule.read(self._prediction(member, row))

    def _cost(self, member: Individual) -> Spend:
        tokens = self._rollout_scores.token_ratio(member) * self._seed_tokens()
        return replace(self._rollout_scores.mean_spend(member), tokens=tokens)

    def _seed_dollars(self, rows: Sequence[Row]) -> float:
        dollars = self._rollout_scores.dollars(self._task.template.seed, rows)
        return float(np.average(dollars, weights=self._weights(rows) if self._class_sizes else None))

    def _seed_tokens(self) -> float:
        return max(1.0, self._rollout_scores.mean_spend(self._task.template.seed).tokens)

    def _example(self, row: Row) -> dspy.Example:
        return self._task.examples[row[0]][row[1]]

    def _read_expected(self, row: Row) -> Hashable:
        return self._rule.read_fields(self._example(row).labels(), self._group_scorer.fields)

    def _read_prediction(self, member: Individual, row: Row) -> dspy.Prediction | None:
        return self._rollout_scores.rollout(RolloutJob(member, *row)).prediction

    def _read_bill(self, member: Individual, row: Row) -> JobCost:
        return self._rollout_scores.rollout(RolloutJob(member, *row)).bill


def _runs(table: AnswerTable) -> list[float]:
    """In the order of asking, the share of a run of the program that each member adds."""
    if not table.repeats:
        return [1.0] * table.size
    return [1 - table.repeats[member].calls / (table.costs[member].calls or 1) for member in table.order]
