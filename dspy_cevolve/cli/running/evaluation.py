"""What an ensemble's answers to labelled rows show: each class's precision and recall, and whether promises hold."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dspy
import numpy as np

from ..._util.copies import copy_keys
from ..._util.equality import match_label
from ..._util.text import aligned, clip
from ...comparison.intervals import mean_interval
from ...rollouts.batch import Answer
from ...voting.table import FULL_MARKS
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


class Review(NamedTuple):
    """The threshold, and what the calibration promises for it."""

    threshold: float
    precision: float | None
    recall: dict[str, float]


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
    """Labelled rows, each with the ensemble's answer. `labels` are those of each output that has any."""

    def __init__(
        self, examples: Sequence[dspy.Example], answers: Sequence[Answer], labels: Mapping[str, Sequence[Any]]
    ) -> None:
        self.keys = np.array(copy_keys(example.inputs() for example in examples))
        self.confidences = np.array([answer.vote.get("confidence") or 0.0 for answer in answers])
        self.scores = np.array([answer.score for answer in answers])
        self._labels, predictions = labels, [answer.prediction or {} for answer in answers]
        self._expected = {name: _having(examples, name, labels[name]) for name in labels}
        self._given = {name: _having(predictions, name, labels[name]) for name in labels}

    def classes(self) -> list[ClassResult]:
        """Output by output, the commonest first."""
        results = []
        for name, by_label in self._expected.items():
            for label, expected in sorted(by_label.items(), key=lambda pair: -pair[1].sum()):
                if (given := self._given[name][label]).any() or expected.any():
                    shares = self._share(expected, given), self._share(given, expected)
                    results.append(ClassResult(name, as_text(label), *shares))
        return results

    def promises(self, review: Review, output: str | None, rows: np.ndarray) -> list[Promise]:
        """On these `rows`. Where the answer is a label of `output`, it is right or wrong, whatever its error costs."""
        rights = (self.scores >= FULL_MARKS) * 1.0 if output else self.scores
        reviewed, promises = self.confidences < review.threshold, []
        if review.precision is not None:
            promises.append(_promise(None, review.precision, self._share(rights, rows & ~reviewed)))
        for name, share in review.recall.items():
            assert output is not None
            expected = self._expected[output].get(match_label(name, self._labels[output]), False)
            promises.append(_promise(name, share, self._share(np.maximum(rights, reviewed), rows & expected)))
        return promises

    def _share(self, values: np.ndarray, rows: np.ndarray) -> Share | None:
        if not rows.any():
            return None
        score, low, high = mean_interval(values[rows], self.keys[rows].tolist())
        return Share(score, (low, high), int(rows.sum()))


def _having(rows: Sequence[Any], name: str, labels: Sequence[Any]) -> dict[Any, np.ndarray]:
    """For each label, the rows whose output `name` is or lists it."""
    found = {label: np.zeros(len(rows), bool) for label in labels}
    for index, row in enumerate(rows):
        for value in row[name] if isinstance(row.get(name), list) else [row.get(name)]:
            if (label := match_label(value, labels)) is not None:
                found[label][index] = True
    return found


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
