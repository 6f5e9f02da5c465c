"""What shows that a score flatters: the constant answers that come near it, and the classes that it hides."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from statistics import median
from typing import Any

import dspy

from .._util.equality import canonical
from .._util.text import clip, show
from .scoring import Scoring

MOST_CONSTANTS = 10
_LABEL_CHARS = 60


def constant_answers(scoring: Scoring) -> list[dspy.Prediction]:
    """The answers that are worth trying on every example: each field's typical value, and the commonest labels."""
    labels = [example.labels() for example in scoring.examples]
    if not all(name in label for label in labels for name in scoring.fields):
        return []
    rows = [{name: label[name] for name in scoring.fields} for label in labels]
    kinds = _commonest(rows, scoring.rule.types)
    answers = [row for row, _ in kinds[:MOST_CONSTANTS]] if len(kinds) < len(rows) else []
    typical = {}
    for name in scoring.fields:
        values = [row[name] for row in rows]
        commonest, count = _commonest([{name: value} for value in values], scoring.rule.types)[0]
        if all(isinstance(value, float) for value in values):
            typical[name] = median(values)
        elif count > 1:
            typical[name] = commonest[name]
    if len(typical) == len(scoring.fields) and not any(canonical(typical) == canonical(one) for one in answers):
        answers.append(typical)
    return [dspy.Prediction(answer) for answer in answers]


def never_found(
    scoring: Scoring, predictions: Sequence[dspy.Prediction | None], scores: Sequence[float]
) -> dict[str, int]:
    """Each class that no answer gets right, with its number of examples, the largest first."""
    missed: Counter[str] = Counter()
    for name in scoring.fields:
        annotation, by_class = scoring.rule.types.get(name), defaultdict(list)
        for example, prediction, score in zip(scoring.examples, predictions, scores, strict=True):
            if name in example:
                form = canonical(example[name], annotation)
                found = prediction is not None and canonical(prediction.get(name), annotation) == form
                by_class[form].append((example[name], found or score == 1))  # a metric may accept other wordings
        are_labels = all(isinstance(form, str | None) for form in by_class)
        if are_labels and 1 < len(by_class) <= len(predictions) / 2:
            for rows in by_class.values():
                if not any(found for _, found in rows):
                    label = clip(show(rows[0][0]), _LABEL_CHARS)
                    missed[label if len(scoring.fields) == 1 else f"{name}: {label}"] += len(rows)
    return dict(missed.most_common())


def _commonest(rows: list[dict[str, Any]], types: Any) -> list[tuple[dict[str, Any], int]]:
    """One of each kind of equal rows, with their number."""
    kinds: dict[Hashable, list[dict[str, Any]]] = defaultdict(list)
    for row in rows:
        kinds[tuple(canonical(value, types.get(name)) for name, value in row.items())].append(row)
    return sorted(((same[0], len(same)) for same in kinds.values()), key=lambda pair: -pair[1])
