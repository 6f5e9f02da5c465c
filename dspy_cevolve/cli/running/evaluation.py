"""What an ensemble's answers to labelled rows show: each class's precision and recall, and whether promises hold."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dspy
import numpy as np

from ..._util.copies import copy_keys
from ..._util.equality import match_label
from ..._util.text import aligned, clip
from ...comparison.intervals import mean_interval
from ...rollouts.batch import Answer
from ...voting.table import FULL_MARKS
from ..data.fields import Field
from ..data.values import as_text

Part = str | list[list[str]]  # of a page: a paragraph or a table
_STYLE = (
    "body{font:16px/1.5 system-ui,sans-serif;max-width:60rem;margin:2rem auto;padding:0 1rem}"
    "table{border-collapse:collapse}td,th{padding:.2rem .8rem;border-bottom:1px solid #ccc;text-align:left}"
)


@dataclass(frozen=True)
class Share:
    """A mean over `rows` rows, with its 95% interval."""

    score: float
    interval: tuple[float, float]
    rows: int

    def __str__(self) -> str:
        return "{:.1%} ({:.1%} to {:.1%})".format(self.score, *self.interval)


@dataclass(frozen=True)
class ClassResult:
    output: str
    label: str
    precision: Share | None  # None if it was never the answer
    recall: Share | None  # None if no row has it


@dataclass(frozen=True)
class Promise:
    """A precision, or the recall of `label`. Its `status` is "kept", "broken", or "unclear" if it may be chance."""

    label: str | None
    promised: float
    measured: Share | None
    status: str

    def __str__(self) -> str:
        what = "Precision of the unreviewed rows" if self.label is None else f"Recall of {self.label}, with review"
        if self.measured is None:
            return f"{what}: no row shows it."
        meaning = {"kept": "is kept", "broken": "is broken", "unclear": "is missed, but that could be chance"}
        return (
            f"{what}: {self.measured} on {self.measured.rows:,} rows. "
            f"The promise of {self.promised:.1%} {meaning[self.status]}."
        )


class Answered:
    """Labelled rows, each with the ensemble's answer."""

    def __init__(self, examples: Sequence[dspy.Example], answers: Sequence[Answer]) -> None:
        self._examples, self._answers = examples, answers
        self.keys = np.array(copy_keys(example.inputs() for example in examples))
        self.confidences = np.array([answer.vote.get("confidence") or 0.0 for answer in answers])
        self.scores = np.array([answer.score for answer in answers])

    def classes(self, field: Field) -> list[ClassResult]:
        """The commonest first."""
        results = []
        for label in field.classes or field.tags:
            expected, given = self.having(field, label)
            if expected.any() or given.any():
                shares = self._share(expected, given), self._share(given, expected)
                results.append(ClassResult(field.name, as_text(label), *shares))
        return sorted(results, key=lambda one: -(one.recall.rows if one.recall else 0))

    def having(self, field: Field, label: Any) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have this label, and those that were answered with it."""
        labels = field.classes or field.tags

        def has(row: Any) -> bool:
            value = None if row is None else row.get(field.name)
            return any(match_label(one, labels) == label for one in (value if isinstance(value, list) else [value]))

        return np.array(list(map(has, self._examples))), np.array([has(one.prediction) for one in self._answers])

    def promises(
        self, threshold: float, precision: float | None, recall: dict[str, float], field: Field | None, rows: np.ndarray
    ) -> list[Promise]:
        """On these `rows`. Where the answer is a label of `field`, it is right or wrong, whatever its error costs."""
        rights, reviewed = (self.scores >= FULL_MARKS) * 1.0 if field else self.scores, self.confidences < threshold
        promises = [] if precision is None else [_promise(None, precision, self._share(rights, rows & ~reviewed))]
        for name, share in recall.items():
            assert field is not None
            expected, _ = self.having(field, match_label(name, field.classes or field.tags))
            promises.append(_promise(name, share, self._share(np.maximum(rights, reviewed), rows & expected)))
        return promises

    def _share(self, values: np.ndarray, rows: np.ndarray) -> Share | None:
        if not rows.any():
            return None
        score, low, high = mean_interval(values[rows], self.keys[rows].tolist())
        return Share(score, (low, high), int(rows.sum()))


def _promise(label: str | None, promised: float, measured: Share | None) -> Promise:
    if measured and measured.score >= promised:
        return Promise(label, promised, measured, "kept")
    return Promise(label, promised, measured, "broken" if measured and measured.interval[1] < promised else "unclear")


def class_table(classes: Sequence[ClassResult]) -> list[list[str]]:
    several = len({one.output for one in classes}) > 1
    table = [["class", "rows", "precision (95% interval)", "recall (95% interval)"]]
    for one in classes:
        name = clip(f"{one.output}: {one.label}" if several else one.label, 60)
        table.append(
            [name, f"{one.recall.rows if one.recall else 0:,}", str(one.precision or ""), str(one.recall or "")]
        )
    return table


def as_lines(parts: Sequence[Part]) -> list[str]:
    return [line for part in parts for line in ([part] if isinstance(part, str) else [f"  {x}" for x in aligned(part)])]


def as_page(title: str, parts: Sequence[Part]) -> str:
    def element(tag: str, text: str) -> str:
        return f"<{tag}>{html.escape(text)}</{tag}>"

    def table(rows: list[list[str]]) -> str:
        lines = ("".join(element("td" if number else "th", cell) for cell in row) for number, row in enumerate(rows))
        return "<table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"

    head = '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<meta name="generator" content="cevolve">'
    body = [element("p", part) if isinstance(part, str) else table(part) for part in parts]
    return "\n".join([head, element("title", title), f"<style>{_STYLE}</style>", element("h1", title), *body, ""])
