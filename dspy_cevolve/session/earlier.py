"""The ensemble that a run starts from, as it is deployed: its answers, and how the result differs from it."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from difflib import SequenceMatcher, unified_diff
from functools import partial
from typing import Any

import dspy
import numpy as np

from .._util.digest import digest
from .._util.equality import declared_labels, match_label
from .._util.text import clip, show, show_fields
from ..consensus import Consensus
from ..evaluation.serving import Serving
from ..lm.meter import JobAccount
from ..program.copying import all_predictors
from ..rollouts.batch import Answer, answer_on
from ..store.verdict import Verdict
from .preflight import Setup
from .wiring import Runtime

MOST_LINES = 12  # of one member's changes


class Earlier:
    """It is called as users call it, so that it has its own labels, classifier, calibration and way to stop."""

    def __init__(self, ensemble: Consensus, setup: Setup, runtime: Runtime) -> None:
        self.ensemble, self._setup, self._dispatcher = ensemble, setup, runtime.dispatcher
        self._state = {**ensemble.dump_state(), "seen": ""}
        self._key = f"earlier/{digest(self._state)}"

    def answers(self, examples: Sequence[int]) -> list[Answer]:
        """To these test examples."""
        jobs = [self._dispatcher.local("earlier", f"{self._key}/{one}", partial(self._answer, one)) for one in examples]
        return [Answer.load(self._dispatcher.wait(job)["answer"]) for job in jobs]

    def _answer(self, index: int, account: JobAccount) -> dict[str, Any]:
        example, scope = self._setup.data.test[index], f"{self._key}/{index}"
        graded_by = self._setup.options.metric, example
        answer = answer_on(account, self.ensemble, example.inputs(), scope, graded_by=graded_by)
        return {"answer": answer.dump(), "error": answer.error}

    def plan(self, members: Sequence[str]) -> dict[str, Any]:
        """The fields of a run that serve it. `members` are the ids of the individuals that were made from it."""
        return {
            "members": tuple(members),
            "member_prompts": tuple(map(asdict, self.ensemble.prompts())),
            "calibration": self._state["calibration"],
            "stop_at": self._state["stop_at"],
            "saved": {**self._state, "calibration": None},
        }

    def judged(self, verdict: Verdict, result: Serving, members: Sequence[dspy.Module]) -> Verdict:
        """A result that has learnt corrections wins a tie, and is credited with new classes that no test row has."""
        found, share, gain = self._new_classes(result, verdict.examples)
        has_learnt = self._setup.data.corrections and is_no_worse(verdict, share, gain)
        return replace(
            verdict,
            deploy="evolved" if has_learnt else verdict.deploy,
            is_update=True,
            new_classes=found,
            changes=tuple(_changes(self.ensemble.members, members)),
        )

    def _new_classes(self, result: Serving, tested: int) -> tuple[dict[str, list[int]], float, float]:
        """Of each, the validation rows that are found and all; then their share, and what the result gains on them."""
        data, table, calibration = self._setup.data, result.fit.table, self.ensemble.calibration
        labels, old = table.labels, calibration and calibration.labels
        if labels is None or not old:
            return {}, 0.0, 0.0
        results, scores = result.fit.served(result.stop_at)
        rights, places = table.rightness(results.answers, scores), labels.places(table.expected_codes)
        in_test = set(labels.places_of(data.test[:tested], table.rule).tolist())
        named = [value for value in old.values if value is not None]
        new = [
            place
            for place, value in enumerate(labels.values)
            if value is not None and match_label(value, named) is None and place not in in_test and place in places
        ]
        if not new:
            return {}, 0.0, 0.0
        found = {
            clip(show(labels.values[one]), 60): [int(rights[places == one].sum()), int((places == one).sum())]
            for one in new
        }
        by_class = self._setup.options.objective.needs_labels
        share = len(new) / len(labels.values) if by_class else sum(labels.shares[one] for one in new)
        if_wrong = 0.0 if by_class else np.mean([np.delete(table.label_scores[one], one) for one in new])
        return found, share, float((1 - if_wrong) * rights[np.isin(places, new)].mean())


def is_no_worse(verdict: Verdict, share: float, gain: float) -> bool:
    """Whether the update's `gain` on new classes, which are this `share` of the rows, makes up for any loss elsewhere.

    Corrections say little about that share, so new classes are always worth a loss that could be chance.
    """
    is_noise = gain > 0 and verdict.gain_interval is not None and verdict.gain_interval[1] >= 0
    return is_noise or (1 - share) * verdict.gain + share * gain > -1e-9


def _changes(old: Sequence[dspy.Module], new: Sequence[dspy.Module]) -> list[str]:
    """For each new member, the lines by which it differs from the earlier member that is most like it."""
    before, lines = list(map(_lines, old)), []
    for number, after in enumerate(map(_lines, new)):
        nearest = int(np.argmax([SequenceMatcher(None, one, after).ratio() for one in before]))
        changed = [clip(line, 300) for line in list(unified_diff(before[nearest], after, n=0))[2:] if line[0] != "@"]
        if not changed:
            lines.append(f"members[{number}] has the prompt of the earlier members[{nearest}].")
            continue
        lines.append(f"members[{number}], against the earlier members[{nearest}]:")
        changed.sort(key=lambda line: line[1:].startswith(" Demo: "))
        lines += [f"  {line}" for line in changed[:MOST_LINES]]
        lines += [f"  and {len(changed) - MOST_LINES} more lines"] * (len(changed) > MOST_LINES)
    return lines


def _lines(member: dspy.Module) -> list[str]:
    lines = []
    for predictor in all_predictors(member).values():
        signature = predictor.signature
        lines += [f" {line}" for line in signature.instructions.splitlines() if line.strip()]
        for name, field in signature.output_fields.items():
            lines += sorted(f" A {name} may be: {show(label)}" for label in declared_labels(field.annotation))
        demos = [{name: demo[name] for name in signature.fields if name in demo} for demo in predictor.demos]
        lines += sorted(f" Demo: {' '.join(show_fields(demo, separator='; ').split())}" for demo in demos)
    return lines
