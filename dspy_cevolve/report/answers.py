"""Where the recommended program is right and wrong: by class, by field and example by example."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal

from .._util.text import clip, show, show_fields
from ..store.record import Case, ClassScores, RunRecord
from .evidence import Evidence

_TEXT_LIMIT = 1_000  # characters of one input or answer
_CONFUSIONS = 3  # named for each class
_FAILED = "(no answer)"


@dataclass(frozen=True)
class ClassRow:
    """`mistaken_for` has the commonest wrong answers, each with its count."""

    scores: ClassScores
    mistaken_for: list[tuple[str, int]]


@dataclass(frozen=True)
class FieldRow:
    """The share of examples in which one field equals the expected value."""

    path: str
    examples: int
    seed: float
    result: float


@dataclass(frozen=True)
class Answers:
    """In these cases, `vote_answer` and `vote_score` are the recommended program's."""

    source: Evidence
    classes: list[ClassRow]
    fields: list[FieldRow]
    errors: list[Case]


def review(run: RunRecord, evidence: Sequence[Evidence], role: str) -> Answers | None:
    """From the held-out examples if their answers were stored, and otherwise from the validation examples."""
    for sample in evidence:
        fields: list[FieldRow] = []
        if sample.data.get("expected"):
            cases, fields = _held_out(sample, role)
        elif run.cases and not sample.held_out:
            cases = [case if role == "vote" else _as_seed(case) for case in run.cases]
        else:
            continue
        errors = [case for case in cases if case.vote_score < 1]
        errors.sort(key=lambda case: (case.vote_score, -(case.confidence or 0)))
        return Answers(sample, [] if fields else _by_class(cases), fields, errors)
    return None


def _as_seed(case: Case) -> Case:
    return replace(case, vote_answer=case.seed_answer or _FAILED, vote_score=case.seed_score, confidence=None)


def _held_out(sample: Evidence, role: str) -> tuple[list[Case], list[FieldRow]]:
    seed, result = sample.data["roles"]["seed"], sample.data["roles"][role]
    # An example may hold more than the program returns, and a prediction more than is expected, such as reasoning.
    returned = {name for row in (seed, result) for one in row["predictions"] if isinstance(one, dict) for name in one}
    compared = [name for name in dict.fromkeys(n for one in sample.data["expected"] for n in one) if name in returned]
    expected, seeds, results = (
        [_only(one, compared) for one in column]
        for column in (sample.data["expected"], seed["predictions"], result["predictions"])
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
        for index, inputs in enumerate(sample.data["inputs"])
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


def _by_class(cases: list[Case]) -> list[ClassRow]:
    """The classes that got clearly worse first, and then the commonest."""
    wrong: dict[str, Counter[str]] = defaultdict(Counter)
    for case in cases:
        if case.vote_score < 1:
            wrong[case.expected][case.vote_answer] += 1
    classes = sorted(RunRecord(cases=tuple(cases)).by_class(), key=lambda row: not row.regressed)
    return [ClassRow(row, wrong[row.label].most_common(_CONFUSIONS)) for row in classes]
