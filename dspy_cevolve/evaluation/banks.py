"""The rows that a run's predictors can retrieve as demos. They cost no call."""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

import dspy
import numpy as np

from .._util.copies import copy_key
from .._util.text import show
from ..program.template import ProgramTemplate
from ..search.individual import Individual, Retrieved
from ..text.bank import Bank, Nearest, bank_of
from ..text.fitting import stratified_order
from .demos import GOOD_ENOUGH, LabelledStep, only_step
from .rollout_scores import RolloutScores
from .worker import RolloutContext

FEWEST_TRAINING_ROWS = 100
FEWEST_IN_A_BANK = 20
MOST_BYTES = 3_000_000  # of a bank in a saved file
_BYTES_OF_A_LINE = 26  # beside the demo: the indent, the key and the punctuation

Training = Mapping[str, dspy.Example]  # by copy key


class BankSource:
    """From the labels where they make demos, and otherwise from the good traces that the run has so far."""

    def __init__(self, task: RolloutContext, rollout_scores: RolloutScores, training: Training) -> None:
        self._task, self._rollout_scores, self._training = task, rollout_scores, training
        self._earlier = {name: one.bank for member in task.template.initial_group for name, one in member.nearest}
        self._traced: dict[str, Bank] = {}
        self._traces = 0  # that those were made from

    def nearest(self, count: int) -> Retrieved:
        if len(self._training) < FEWEST_TRAINING_ROWS:
            return ()
        banks = self._labelled or self._from_traces()
        return tuple((name, Nearest(bank, count)) for name, bank in banks.items())

    @cached_property
    def _labelled(self) -> dict[str, Bank]:
        template = self._task.template
        return self._banks(_labelled_rows(only_step(template, self._task.teacher), self._training))

    def _from_traces(self) -> dict[str, Bank]:
        """Made anew once the traces have doubled, since each new bank is a new child to pay for."""
        solved = self._rollout_scores.solved("feedback", GOOD_ENOUGH)
        if len(solved) >= max(FEWEST_IN_A_BANK, 2 * self._traces):
            rows = defaultdict(list)
            for job in solved:
                key = copy_key(self._task.examples["feedback"][job.example].inputs())
                for name, text in self._rollout_scores.rollout(job).demo:
                    rows[name].append((key, text))
            self._traced, self._traces = self._banks(rows), len(solved)
        return self._traced

    def _banks(self, rows: Mapping[str, Sequence[tuple[str, str]]]) -> dict[str, Bank]:
        template, names = self._task.template, [name for name in rows if len(rows[name]) >= FEWEST_IN_A_BANK]
        return {name: _bank(template, name, rows[name], self._earlier.get(name)) for name in sorted(names)}


def refreshed(template: ProgramTemplate, teacher: dspy.Module | None, training: Training) -> ProgramTemplate:
    """The members of a starting ensemble also retrieve the new rows, whose labels replace those that they had."""
    if not any(member.nearest for member in template.initial_group):
        return template
    rows = _labelled_rows(only_step(template, teacher), training)

    @cache
    def renewed(name: str, old: Nearest) -> Nearest:
        return replace(old, bank=_bank(template, name, rows[name], old.bank)) if rows.get(name) else old

    def member(old: Individual) -> Individual:
        return replace(old, nearest=tuple((name, renewed(name, nearest)) for name, nearest in old.nearest))

    return template.starting_from(tuple(dict.fromkeys(map(member, template.initial_group))))


def _labelled_rows(step: LabelledStep | None, training: Training) -> dict[str, list[tuple[str, str]]]:
    """Of too many rows, a sample in which answers keep their shares and rare ones stay whole."""
    if step is None or not training:
        return {}
    keys = sorted(training)
    answers = ["\n".join(show(training[key].get(name)) for name in step.outputs) for key in keys]
    _, classes = np.unique([zlib.crc32(answer.encode(errors="replace")) for answer in answers], return_inverse=True)
    ordered = (keys[place] for place in stratified_order(classes))
    return {step.name: list(_capped((key, text) for key in ordered if (text := step.text(training[key]))).items())}


def _bank(template: ProgramTemplate, name: str, rows: Sequence[tuple[str, str]], earlier: Bank | None) -> Bank:
    kept = _capped([*rows, *(earlier.rows.items() if earlier else ())])
    shown = json.loads(next(iter(kept.values())))  # an input that all examples share is in no demo
    return bank_of([field for field in template.predictors[name].signature.input_fields if field in shown], kept)


def _capped(rows: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The first demo of each key, for as long as they fit."""
    kept, size = dict[str, str](), 0
    for key, text in rows:
        if key not in kept:
            size += len(json.dumps(text, ensure_ascii=False).encode(errors="replace")) + _BYTES_OF_A_LINE
            if size > MOST_BYTES:
                break
            kept[key] = text
    return kept
