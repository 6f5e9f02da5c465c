"""Where what is deployed is right and wrong: by class, by field and example by example."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._util.text import clip, show, show_fields
from ..comparison.verdict import SEED
from ..store.record import Case, RunRecord
from .evidence import Comparison
from .wording import count_of

if TYPE_CHECKING:
    from ..voting.calibration import Calibration

_TEXT_LIMIT = 1_000  # characters of one input or answer
_CONFUSIONS = 3  # named for each class
_FAILED = "(no answer)"


@dataclass(frozen=True)
class ClassFigures:
    """`precision` is None for a class that was never the answer."""

    label: str
    examples: int
    precision: float | None
    recall: float


@dataclass(frozen=True)
class ClassRow:
    """`mistaken_for` has the commonest wrong answers, each with its count."""

    result: ClassFigures
    seed: ClassFigures
    regressed: bool  # it is clearly found less often than by the seed
    mistaken_for: list[tuple[str, int]]
    errors: list[Case]


@dataclass(frozen=True)
class FieldRow:
    """The share of examples in which one field equals the expected value."""

    path: str
    examples: int
    seed: float
    result: float


@dataclass(frozen=True)
class Answers:
    """In these cases, `vote_answer` and `vote_score` are those of what is deployed."""

    held_out: bool
    examples: int
    classes: list[ClassRow]
    fields: list[FieldRow]
    errors: list[Case]

    @property
    def where(self) -> str:
        return count_of(self.examples, "held-out example" if self.held_out else "validation example")


def review(run: RunRecord, comparison: Comparison | None, role: str) -> Answers | None:
    """From the held-out examples if their answers were stored, and otherwise from the validation examples."""
    fields: list[FieldRow] = []
    if comparison and comparison.get("expected"):
        cases, fields = _held_out(comparison, role)
    elif not (cases := [_as_seed(case) if role == SEED else case for case in run.cases]):
        return None
    errors = [case for case in cases if case.vote_score < 1]
    errors.sort(key=lambda case: (case.vote_score, -(case.confidence or 0)))
    classes = [] if fields else _by_class(cases, errors)
    return Answers(bool(comparison and comparison.get("expected")), len(cases), classes, fields, errors)


def served_classes(calibration: "Calibration", stop_at: float | None, min_votes: int = 1) -> dict[str, ClassFigures]:
    """On the calibration's examples. Empty unless the answers are labels."""
    if not (calibration.labels and calibration.expected):
        return {}
    names = dict(zip(calibration.labels.codes, map(show, calibration.labels.values), strict=True))
    served = calibration.served(stop_at, min_votes)
    expected, answers = (
        [names.get(code) for code in codes] for codes in (calibration.expected, served.answers.tolist())
    )
    return _class_figures(expected, answers, served.rights, calibration.weights)


def worst(classes: Mapping[str, ClassFigures]) -> ClassFigures | None:
    """By recall; of equals, the larger."""
    return min(classes.values(), key=lambda one: (one.recall, -one.examples), default=None)


def _class_figures(
    labels: Sequence[str | None], given: Sequence[str | None], scores: Any, weights: Sequence[float] = ()
) -> dict[str, ClassFigures]:
    """An answer with a full score counts as its example's label, however it is worded."""
    expected, rights = np.array(labels, dtype=object), np.array(scores) >= 1
    answers = np.where(rights, expected, np.array(given, dtype=object))
    counts, figures = np.array(weights or [1.0] * len(expected)), {}
    for label in dict.fromkeys(one for one in labels if one is not None):
        is_label, is_answer = expected == label, answers == label
        found = float(counts @ (is_label & rights))
        precision = found / float(counts @ is_answer) if is_answer.any() else None
        figures[label] = ClassFigures(label, int(is_label.sum()), precision, found / float(counts @ is_label))
    return figures


def _as_seed(case: Case) -> Case:
    return replace(case, vote_answer=case.seed_answer or _FAILED, vote_score=case.seed_score, confidence=None)


def _held_out(comparison: Comparison, role: str) -> tuple[list[Case], list[FieldRow]]:
    seed, result = comparison["rows"][SEED], comparison["rows"][role]
    # An example may hold more than the program returns, and a prediction more than is expected, such as reasoning.
    returned = {name for row in (seed, result) for one in row["predictions"] if isinstance(one, dict) for name in one}
    compared = [name for name in dict.fromkeys(n for one in comparison["expected"] for n in one) if name in returned]
    expected, seeds, results = (
        [_only(one, compared) for one in column]
        for column in (comparison["expected"], seed["predictions"], result["predictions"])
    )
    cases = [
        Case(
            inputs=show_fields(inputs, limit=_TEXT_LIMIT),
            expected=_text(expected[index]),
            seed_answer=_text(seeds[index]),
            seed_score=seed["scores"][index],
            member_answers=(),
            member_scores=(),
            vote_answer=clip(result["errors"][index] or _text(results[index]), _TEXT_LIMIT),
            vote_score=result["scores"][index],
            backers=0,
            distinct=0,
            confidence=result["confidences"][index],
        )
        for index, inputs in enumerate(comparison["inputs"])
    ]
    return cases, _by_field(expected, seeds, results) if compared else []


def _only(answer: Any, names: Sequence[str]) -> Any:
    return {name: answer[name] for name in names if name in answer} if names and isinstance(answer, dict) else answer


def _text(answer: Any) -> str:
    if answer is None:
        return _FAILED
    if not isinstance(answer, dict):
        return clip(show(answer), _TEXT_LIMIT)
    leaves = dict(_leaves(answer))
    return clip(show(*leaves.values()) if len(leaves) == 1 else show_fields(leaves), _TEXT_LIMIT)


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The values inside nested records, by path. A list is one value."""
    if isinstance(value, Mapping) and value:
        for name, item in value.items():
            yield from _leaves(item, f"{path}.{name}" if path else name)
    else:
        yield path, value


def _by_field(expected: list[Any], seeds: list[Any], results: list[Any]) -> list[FieldRow]:
    """The weakest field first. Empty unless an answer has several fields."""
    from .._util.equality import canonical  # it imports DSPy

    texts = defaultdict(set)
    for gold in expected:
        for path, value in _leaves(gold):
            if isinstance(value, str):
                texts[path].add(value)
    # As labels, expected values that differ stay different, such as 3.1 and 3.10.
    types: dict[str, Any] = {path: Literal[tuple(sorted(values))] for path, values in texts.items()}
    matches = defaultdict(list)
    for gold, *given in zip(expected, seeds, results, strict=True):
        answers = [dict(_leaves(answer)) for answer in given]
        for path, value in _leaves(gold):
            form = canonical(value, types.get(path))
            matches[path].append([path in one and canonical(one[path], types.get(path)) == form for one in answers])
    rows = [FieldRow(path, len(pairs), *map(fmean, zip(*pairs, strict=True))) for path, pairs in matches.items()]
    return sorted(rows, key=lambda row: row.result) if len(rows) > 1 else []


def _by_class(cases: list[Case], errors: list[Case]) -> list[ClassRow]:
    """The classes that got clearly worse first, and then the weakest."""
    found = [replace(case, seed_score=case.seed_score >= 1, vote_score=case.vote_score >= 1) for case in cases]
    expected = [case.expected for case in cases]
    results = _class_figures(expected, [case.vote_answer for case in cases], [case.vote_score for case in cases])
    seeds = _class_figures(expected, [case.seed_answer for case in cases], [case.seed_score for case in cases])
    rows = []
    for row in RunRecord(cases=tuple(found)).by_class():
        wrong = [case for case in errors if case.expected == row.label]
        mistaken_for = Counter(case.vote_answer for case in wrong).most_common(_CONFUSIONS)
        rows.append(ClassRow(results[row.label], seeds[row.label], row.regressed, mistaken_for, wrong))
    return sorted(rows, key=lambda row: (not row.regressed, row.result.recall))
