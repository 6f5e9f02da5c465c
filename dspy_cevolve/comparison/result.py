"""The result of `compare`, as values, text and HTML."""

import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from statistics import fmean, median
from typing import Any

import dspy
import pydantic

from .._util.equality import LOGPROBS
from .._util.text import aligned, clip, show
from .._util.values import Unencodable, encode
from ..lm.meter import JobCost
from ..rollouts.batch import Answer
from .objective import Graded
from .scoring import Scoring


@dataclass(frozen=True)
class Row:
    """One program's results. Scores are on 0 to 1; `score` is the objective's, and `scores` are the metric's.

    `calls` and `tokens` are means for one example.
    """

    name: str
    score: float
    interval: tuple[float, float]
    difference: float | None  # from the first program, which has None here
    difference_interval: tuple[float, float] | None
    calls: float
    cached_calls: float  # of `calls`, those that DSPy's cache answered
    tokens: float
    latency: float  # the median, in seconds
    failures: int  # examples on which the program or the metric raised; they score 0
    scores: tuple[float, ...] = field(repr=False)
    predictions: tuple[dspy.Prediction | None, ...] = field(repr=False)
    errors: tuple[str | None, ...] = field(repr=False)
    dollars: float = 0.0  # the mean for one example, leaving out models of unknown price
    example_tokens: tuple[float, ...] = field(default=(), repr=False)
    confidences: tuple[float | None, ...] = field(default=(), repr=False)  # of a calibrated ensemble's answers
    example_dollars: tuple[float, ...] = field(default=(), repr=False)  # empty unless every call had a price
    bills: tuple[JobCost, ...] = field(default=(), repr=False, compare=False)  # for `calibrate`; not stored


@dataclass(frozen=True)
class Comparison:
    """A row for each program, in the order given: `result["vote"].score`, `print(result)`, `result.to_dict()`."""

    rows: tuple[Row, ...]
    indices: tuple[int, ...]  # in the test set, of the examples behind each row's scores
    left_out: tuple[int, ...] = ()  # examples that the provider kept failing on, for any program
    examples: tuple[dspy.Example, ...] = field(default=(), repr=False)  # those at `indices`
    objective: str = "mean"
    different_inputs: int = 0  # among those examples; the intervals rest on this many
    in_prompt: tuple[int, ...] = ()  # examples that are left out because a program's demos or classifier hold them

    def __getitem__(self, name: str) -> Row:
        return {row.name: row for row in self.rows}[name]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON values."""
        rows = [
            {part.name: _plain(getattr(row, part.name)) for part in fields(row) if part.compare} for row in self.rows
        ]
        return {
            "examples": len(self.indices),
            "different_inputs": self.different_inputs,
            "objective": self.objective,
            "rows": rows,
            "indices": list(self.indices),
            "left_out": list(self.left_out),
            "in_prompt": list(self.in_prompt),
            "inputs": [_plain(example.inputs()) for example in self.examples],
            "expected": [_plain(example.labels()) for example in self.examples],
        }

    def __repr__(self) -> str:
        return "\n".join([*aligned(self._table()), *self._notes()])

    def _repr_html_(self) -> str:
        rows = [
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
            for tag, cells in zip(["th"] + ["td"] * len(self.rows), self._table(), strict=True)
        ]
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>" + notes

    def _table(self) -> list[list[str]]:
        score = "score" if self.objective == "mean" else self.objective
        table = [["program", score, "95% interval", "difference", "95% interval", "calls", "tokens", "latency"]]
        for row in self.rows:
            cells = [row.name, f"{row.score:.1%}", "{:.1%} to {:.1%}".format(*row.interval), "", ""]
            if row.difference_interval:
                cells[3:] = f"{row.difference:+.1%}", "{:+.1%} to {:+.1%}".format(*row.difference_interval)
            table.append([*cells, f"{row.calls:.2f}", f"{row.tokens:,.0f}", f"{row.latency:.2f} s"])
        return table

    def _notes(self) -> list[str]:
        notes = [f"{len(self.indices)} examples. Calls and tokens are means for one example; latency is the median."]
        if 0 < self.different_inputs < len(self.indices):
            notes.append(f"Some are copies, so the intervals rest on {self.different_inputs} different inputs.")
        if self.in_prompt:
            notes.append(
                f"{len(self.in_prompt)} more are left out for every program: one's demos or classifier hold them."
            )
        if self.left_out:
            notes.append(f"{len(self.left_out)} more are left out for every program: the provider kept failing.")
        if any(row.cached_calls for row in self.rows):
            notes.append("Some calls were cached. For the true latency, use an LM with cache=False.")
        for row in self.rows:
            if row.failures:
                first = " ".join(next(filter(None, row.errors)).split())
                notes.append(f"{row.name}: {row.failures} raised an error and scored 0. The first: {clip(first, 400)}")
        return notes


def comparison_of(answers: Mapping[str, Sequence[Answer]], scoring: Scoring, indices: Sequence[int]) -> Comparison:
    """From each program's answers to the examples of `scoring`, which are the test set's at `indices`."""
    graded = [scoring.graded([one.score for one in row], [one.prediction for one in row]) for row in answers.values()]
    rows = [
        _row(name, row, scoring, graded[place], graded[0] if place else None)
        for place, (name, row) in enumerate(answers.items())
    ]
    return Comparison(
        rows=tuple(rows),
        indices=tuple(indices),
        examples=tuple(scoring.examples),
        objective=scoring.objective.name,
        different_inputs=scoring.different_inputs,
    )


def _row(name: str, answers: Sequence[Answer], scoring: Scoring, graded: Graded, first: Graded | None) -> Row:
    score, low, high = scoring.interval(graded)
    paired = scoring.interval(graded, first) if first else None
    return Row(
        name=name,
        score=score,
        interval=(low, high),
        difference=paired[0] if paired else None,
        difference_interval=paired[1:] if paired else None,
        calls=fmean(answer.spend.calls for answer in answers),
        cached_calls=fmean(answer.cache_hits for answer in answers),
        tokens=fmean(answer.spend.tokens for answer in answers),
        dollars=fmean(answer.spend.dollars for answer in answers),
        latency=median(answer.seconds for answer in answers),  # the first calls also pay for imports and connections
        failures=sum(bool(answer.error) for answer in answers),
        scores=tuple(answer.score for answer in answers),
        predictions=tuple(answer.prediction for answer in answers),
        errors=tuple(answer.error or None for answer in answers),
        example_tokens=tuple(answer.spend.tokens for answer in answers),
        example_dollars=tuple(one.spend.dollars for one in answers) * all(one.spend.is_priced for one in answers),
        bills=tuple(answer.bill for answer in answers),
        confidences=tuple(answer.vote.get("confidence") for answer in answers),
    )


def _plain(value: Any) -> Any:
    """JSON for people and other tools: a record becomes an object, and any other value that JSON lacks becomes text."""
    if isinstance(value, dspy.Prediction) and LOGPROBS in value:
        value = value.without(LOGPROBS)
    if isinstance(value, dspy.Example | Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, pydantic.BaseModel) and not isinstance(value, dspy.Type):
        return _plain(dict(value))
    if is_dataclass(value) and not isinstance(value, type):
        return {part.name: _plain(getattr(value, part.name)) for part in fields(value)}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    try:
        encoded = encode(value)
    except Unencodable:
        return show(value)
    return show(value) if isinstance(encoded, dict) and "$" in encoded else encoded
