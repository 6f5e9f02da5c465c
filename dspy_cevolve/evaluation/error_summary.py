"""An individual's errors over all that it has been scored on, in a few lines for the evolver.

Of the metric set it gives only counts, class names and field names, so no example of it reaches an instruction.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import pydantic

from .._util.equality import form_for, match_label, part_type
from .._util.text import clip, show
from ..program.copying import output_types
from ..search.individual import Individual
from ..search.protocols import Split
from .rollout_scores import RolloutScores
from .worker import RolloutContext, RolloutJob

_SPLITS: tuple[Split, ...] = ("feedback", "metric")
_MOST_SHOWN = 8  # confusions, fields or classes
_NAME_CHARS = 60
_FAILURES_KEPT = 20_000
_BLAMES = {"format": "The reply could not be parsed", "program": "The program raised an error"}


@dataclasses.dataclass(frozen=True)
class _Failure:
    """What was wrong with one rollout."""

    blame: str = ""
    confusions: tuple[tuple[str, str], ...] = ()  # the expected class, and the answer
    fields: tuple[str, ...] = ()  # that differ from the labels, where the labels have several


class ErrorSummary:
    """Counts an individual's confusions, failing fields and errors."""

    def __init__(
        self, task: RolloutContext, rollout_scores: RolloutScores, classes: Sequence[str], metric_size: int
    ) -> None:
        """Only the first `metric_size` rows of the metric set count. The others confirm what the search finds."""
        self._task, self._rollout_scores, self._classes = task, rollout_scores, classes
        self._metric_size, self._class_names = metric_size, sorted(set(classes) - {""})
        self._types = output_types(task.template.program)
        self._failure = lru_cache(_FAILURES_KEPT)(self._read_failure)

    def text(self, individual: Individual) -> str:
        scores = {
            RolloutJob(individual, split, example): entry.score
            for split in _SPLITS
            for example, entry in self._rollout_scores.entries(individual, split).items()
            if split == "feedback" or example < self._metric_size
        }
        failures = [self._failure(job) for job, score in scores.items() if score < 1]
        lines = []
        if unseen := [score for job, score in scores.items() if job.split == "metric"]:
            lines.append(f"The program scores {sum(unseen) / len(unseen):.2f} on {len(unseen)} validation examples.")
        if failures:
            lines.append(f"It lost points on {len(failures)} of the {len(scores)} examples that it has been run on.")
        if confusions := _commonest(pair for failure in failures for pair in failure.confusions):
            parts = [f"{wanted} taken for {given} ({count})" for (wanted, given), count in confusions]
            lines.append(f"Commonest confusions: {'; '.join(parts)}.")
        if fields := _commonest(path for failure in failures for path in failure.fields):
            lines.append(f"Fields that were wrong most often: {'; '.join(f'{path} ({n})' for path, n in fields)}.")
        blames = _commonest(failure.blame for failure in failures if failure.blame in _BLAMES)
        lines += [f"{_BLAMES[blame]} on {count} of them." for blame, count in blames]
        if not confusions:
            lines += self._weakest_classes(individual)
        return "\n".join(lines)

    def _weakest_classes(self, individual: Individual) -> list[str]:
        by_class = defaultdict(list)
        for example, entry in self._rollout_scores.entries(individual, "feedback").items():
            by_class[self._classes[example]].append(entry.score)
        if len(by_class) < 2:
            return []
        weakest = sorted(by_class.items(), key=lambda item: (sum(item[1]) / len(item[1]), item[0]))[:_MOST_SHOWN]
        parts = [f"{clip(name, _NAME_CHARS)} {sum(scores):g} of {len(scores)}" for name, scores in weakest]
        return [f"Score by class, on examples chosen to be hard: {'; '.join(parts)}."]

    def _read_failure(self, job: RolloutJob) -> _Failure:
        rollout = self._rollout_scores.rollout(job)
        if rollout.prediction is None:
            return _Failure(rollout.blame)
        labels = self._task.examples[job.split][job.example].labels()
        compared = [name for name in labels.keys() if name in rollout.prediction]  # noqa: SIM118
        leaves = [
            leaf
            for name in compared
            for leaf in _leaves(name, labels[name], rollout.prediction[name], self._types.get(name))
        ]
        wrong = [leaf for leaf in leaves if not leaf.is_right]
        confusions = [
            (clip(wanted, _NAME_CHARS), self._answer_named(leaf.given, job.split))
            for leaf in wrong
            if (wanted := match_label(leaf.expected, self._class_names)) is not None
        ]
        return _Failure(rollout.blame, tuple(confusions), tuple(leaf.path for leaf in wrong) if len(leaves) > 1 else ())

    def _answer_named(self, answer: Any, split: Split) -> str:
        name = match_label(answer, self._class_names)
        if name is None and split != "feedback":
            return "something that is not a class"
        return clip(name or " ".join(show("" if answer is None else answer).split()), _NAME_CHARS) or "nothing"


@dataclasses.dataclass(frozen=True)
class _Leaf:
    """One value of the labels, beside the answer's. A list is one value."""

    path: str
    expected: Any
    given: Any
    is_right: bool


def _leaves(path: str, expected: Any, given: Any, annotation: Any) -> Iterator[_Leaf]:
    if not (parts := _parts(expected)):
        form = form_for(annotation)
        yield _Leaf(clip(path, _NAME_CHARS), expected, given, form(expected) == form(given))
    for name, part in parts.items():
        yield from _leaves(f"{path}.{name}", part, _parts(given).get(name), part_type(annotation, expected, name))


def _parts(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, pydantic.BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value if isinstance(value, Mapping) else {}


def _commonest(items: Iterator[Any]) -> list[tuple[Any, int]]:
    return sorted(Counter(items).items(), key=lambda item: (-item[1], item[0]))[:_MOST_SHOWN]
