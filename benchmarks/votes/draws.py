"""One draw: choose and calibrate a group on some rows of a recorded set, and serve the others."""

import random
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import dspy
import numpy as np

from dspy_cevolve import Majority, Weighted
from dspy_cevolve.spend import Spend
from dspy_cevolve.voting.calibration import Calibration, PartialVote
from dspy_cevolve.voting.fitting import Fit
from dspy_cevolve.voting.labels import Labels
from dspy_cevolve.voting.plan import decide, features_of, model_for
from dspy_cevolve.voting.table import AnswerTable

CANDIDATES, MEMBERS, CHOOSING_ROWS = 10, 3, 100
RULE = Weighted(["answer"])
Row = dict[str, Any]  # "id", "gold", and "predictions" by source


class Draw:
    """The best three of ten random sources on 100 random rows."""

    def __init__(self, rows: Sequence[Row], rng: random.Random, held_out: int) -> None:
        order = rng.sample(range(len(rows)), min(len(rows), CHOOSING_ROWS + held_out))
        sources = sorted(rows[0]["predictions"])
        candidates = rng.sample(sources, min(CANDIDATES, len(sources)))
        order += rng.sample(sorted(set(range(len(rows))) - set(order)), min(len(rows) - len(order), held_out))
        self.rows, self._held_out = [rows[place] for place in order], held_out
        choosing = self.rows[:CHOOSING_ROWS]
        candidates.sort(key=lambda name: -sum(row["predictions"].get(name) == row["gold"] for row in choosing))
        self.sources = candidates[:MEMBERS]

    def calibrate(self, fresh: int = 0) -> Calibration:
        """As `compile` does with this many rows that chose nothing. With none, as `Consensus.calibrate` does."""
        rows = self.rows[: CHOOSING_ROWS + fresh]
        table = self._table(rows)
        table.labels = Labels.find(RULE, ["answer"], [dspy.Example(answer=row["gold"]) for row in rows])
        table.chose = np.arange(len(rows)) < CHOOSING_ROWS if fresh else None
        return Fit(table).confirmed()

    def held_out(self, fresh: int = 0) -> AnswerTable:
        return self._table(self.rows[CHOOSING_ROWS + fresh :][: self._held_out])

    def _table(self, rows: Sequence[Row]) -> AnswerTable:
        said = [[row["predictions"].get(source) for source in self.sources] for row in rows]
        return AnswerTable(
            RULE,
            inputs=[{"row": place} for place in range(len(rows))],
            answers=[list(map(as_answer, answers)) for answers in said],
            scores=(np.array(said, dtype=object) == [[row["gold"]] for row in rows]).astype(float),
            expected=[as_answer(row["gold"]) for row in rows],
            costs=[Spend(calls=1)] * len(self.sources),
        )


@cache
def as_answer(value: str | None) -> Hashable:
    return RULE.answer(dspy.Prediction(answer=value))


def majority_score(table: AnswerTable) -> float:
    """A missing answer abstains here too, so that only the weights differ."""
    rule = Majority(["answer"], skip_empty=True)
    leader = cache(lambda answers: rule.leader({}, answers))
    return float(table.scores[np.arange(len(table.answers)), [leader(tuple(row)) for row in table.answers]].mean())


def vote(calibration: Calibration, table: AnswerTable, asked: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's confidence, and whether its result is right, once the first members are asked. None of them fails."""
    model = calibration.vote_models[model_for(calibration.vote_models, table, 0, range(asked or table.size))]
    results = decide(table, model.voters, calibration.trust, calibration.labels, model.pool)
    confidences = model.confidence.predict(features_of(table, model.voters, calibration.trust, results))
    if model.pool_decides:
        return confidences, (results.answers == table.expected_codes).astype(float)
    return confidences, table.scores_of(results.leaders, results.answers)


def replayed(calibration: Calibration, table: AnswerTable) -> Calibration:
    """The same plan with these rows as its evidence, so that `served` tells how any `stop_at` answers them."""
    size, rule = table.size, RULE.trusting(calibration.trust)

    @cache
    def settled_after(*answers: Hashable) -> int:
        return next((asked for asked in range(1, size) if rule.settled(answers[:asked], size - asked)), size)

    votes = [vote(calibration, table, asked) for asked in range(1, size + 1)]
    stages = [PartialVote(rights.tolist(), confidences.tolist(), rights.tolist(), []) for confidences, rights in votes]
    settled = [settled_after(*row) for row in table.answers]
    return replace(calibration, stages=stages, settled_after=settled, expected=[])
