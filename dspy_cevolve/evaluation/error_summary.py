"""An individual's errors over all that it has been scored on, in a few lines for the evolver.

Of the metric set it gives only counts, class names and field names, so no example of it reaches an instruction.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import pydantic

from .._util.text import clip, show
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

    def __init__(self, task: RolloutContext, rollout_scores: RolloutScores, classes: Sequence[str]) -> None:
        self._task, self._rollout_scores, self._classes = task, rollout_scores, classes
        self._class_names = set(classes) - {""}
        self._failure = lru_cache(_FAILURES_KEPT)(self._read_failure)

    def text(self, individual: Individual) -> str:
        scores = {
            RolloutJob(individual, split, example): entry.score
            for split in _SPLITS
            for example, entry in self._rollout_scores.entries(individual, split).items()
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
        expected = dict(_leaves({name: labels[name] for name in compared}))
        given = dict(_leaves({name: rollout.prediction[name] for name in compared}))
        wrong = [path for path, value in expected.items() if given.get(path, "").casefold() != value.casefold()]
        confusions = [
            (clip(expected[path], _NAME_CHARS), self._class_named(given.get(path, ""), job.split))
            for path in wrong
            if expected[path] in self._class_names
        ]
        return _Failure(rollout.blame, tuple(confusions), tuple(wrong) if len(expected) > 1 else ())

    def _class_named(self, answer: str, split: Split) -> str:
        if answer in self._class_names or split == "feedback":
            return clip(" ".join(answer.split()), _NAME_CHARS) or "nothing"
        return "something that is not a class"


def _leaves(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each value as text, by its path. A list is one value."""
    for name, value in record.items():
        if isinstance(value, pydantic.BaseModel):
            value = dict(value)
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = dataclasses.asdict(value)
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            is_number = isinstance(value, float) and value.is_integer()
            yield clip(f"{prefix}{name}", _NAME_CHARS), show(int(value) if is_number else value).strip()


def _commonest(items: Iterator[Any]) -> list[tuple[Any, int]]:
    return sorted(Counter(items).items(), key=lambda item: (-item[1], item[0]))[:_MOST_SHOWN]
