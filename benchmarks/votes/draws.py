"""One draw: choose and calibrate a group on some rows of a recorded set, and serve the others."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dspy
import numpy as np

from dspy_cevolve import Consensus, Majority
from dspy_cevolve.aggregators.answers import canonical

CANDIDATES, MEMBERS, FITTED_ROWS = 10, 3, 100
Row = dict[str, Any]  # "id", "gold", and "predictions" by source


class Replay(dspy.Module):
    """Answers as one recorded source did."""

    def __init__(self, rows: Sequence[Row], source: str) -> None:
        super().__init__()
        self.answers = [row["predictions"].get(source) for row in rows]

    def forward(self, row: int) -> dspy.Prediction:
        return dspy.Prediction(answer=self.answers[row])


@dataclass(frozen=True)
class Served:
    """Arrays with an entry for each held-out row."""

    right: np.ndarray
    confidence: np.ndarray
    calls: np.ndarray


def ranked(rows: Sequence[Row], sources: Sequence[str], among: Sequence[int]) -> list[str]:
    """The sources, the most accurate on these rows first."""
    return sorted(sources, key=lambda name: -sum(rows[i]["predictions"].get(name) == rows[i]["gold"] for i in among))


class Draw:
    """The best three of ten random sources on 100 random rows, calibrated on those rows."""

    def __init__(self, rows: Sequence[Row], rng: random.Random, held_out: int) -> None:
        self.rows = rng.sample(rows, min(len(rows), FITTED_ROWS + held_out))
        self.fitted, self.held_out = range(FITTED_ROWS), range(FITTED_ROWS, len(self.rows))
        sources = sorted(rows[0]["predictions"])
        sources = ranked(self.rows, rng.sample(sources, min(CANDIDATES, len(sources))), self.fitted)
        self.members = [Replay(self.rows, source) for source in sources[:MEMBERS]]
        examples = [dspy.Example(row=i, answer=self.rows[i]["gold"]).with_inputs("row") for i in self.fitted]
        self.ensemble = Consensus(self.members, "weighted").calibrate(examples, _is_right, num_threads=1)

    def best_single(self) -> float:
        return float(np.mean([self.members[0].answers[i] == self.rows[i]["gold"] for i in self.held_out]))

    def majority(self) -> float:
        """A missing answer abstains here too, so that only the weights differ."""
        rule = Majority(skip_empty=True)
        winners = {}
        for answers in set(map(self._answers, self.held_out)):
            winners[answers] = rule({}, [dspy.Prediction(answer=answer) for answer in answers]).answer
        return float(np.mean([winners[self._answers(i)] == self.rows[i]["gold"] for i in self.held_out]))

    def serve(self, *, lazy: bool = False, stop_at: float | None = None) -> Served:
        """The ensemble is called once for each pattern of answers, which decides who wins and how surely."""
        self.ensemble.lazy, self.ensemble.stop_at = lazy, stop_at
        outcomes = {}
        for pattern, row in dict(zip(self._patterns, self.held_out, strict=True)).items():
            prediction = self.ensemble(row=row)
            calls = sum(vote.status != "skipped" for vote in prediction.ballot.votes)
            outcomes[pattern] = self._answers(row).index(prediction.answer), prediction.ballot.confidence, calls
        winners, confidences, calls_made = zip(*map(outcomes.get, self._patterns), strict=True)
        right = [self._answers(i)[w] == self.rows[i]["gold"] for i, w in zip(self.held_out, winners, strict=True)]
        return Served(np.array(right), np.array(confidences), np.array(calls_made))

    def stop_within(self, calls: float) -> float:
        """The highest `stop_at` that the calibration expects to need no more calls, as `max_answer_cost` picks it."""
        calibration = self.ensemble.calibration
        assert calibration is not None
        return max(
            (value for value in calibration.early_stops() if calibration.served(value).asked.mean() <= calls), default=0
        )

    @cached_property
    def _patterns(self) -> list[tuple[Any, ...]]:
        """For each held-out row: which answers are equal, and by name those that occur in the fitted rows."""
        seen = [answer for i in self.fitted for answer in (*self._answers(i), self.rows[i]["gold"])]
        named = {None, "", *map(canonical, seen)}
        held_out = [[canonical(answer) for answer in self._answers(i)] for i in self.held_out]
        return [tuple(answer if answer in named else row.index(answer) for answer in row) for row in held_out]

    def _answers(self, row: int) -> tuple[str | None, ...]:
        return tuple(member.answers[row] for member in self.members)


def _is_right(example: dspy.Example, prediction: dspy.Prediction) -> bool:
    return bool(example.answer == prediction.answer)
