"""The steps of a rollout, each as it was when it ran."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import dspy
from dspy.utils import BaseCallback

from .._util.text import clip, show
from ..evolver.feedback import FEEDBACK_CHARS
from ..program.invoke import own_copy
from ..program.probabilities import without_token_scores

STEPS_KEPT = 24  # of a trace: its first and its last


class Trace(list[Any]):
    """A DSPy trace that copies each step, since a program may change its values afterwards, as ReAct does."""

    def append(self, step: Any) -> None:
        predictor, inputs, outputs = step
        super().append((predictor, own_copy(inputs), own_copy(outputs)))

    def extend(self, steps: Iterable[Any]) -> None:
        for step in steps:
            self.append(step)


class DemoWatch(BaseCallback):
    """Finds the predictors to which the program gives other demos, as with `demos=`, so that ours would go unused."""

    def __init__(self, own: Mapping[str, Sequence[Any]]) -> None:
        """`own` are the demos that each predictor was built with, by its `stage`."""
        self._own = own
        self.replaced: dict[str, bool] = {}  # by `stage`, in its last call
        self.last_called: dspy.Predict | None = None  # a call that fails leaves nothing in the trace

    def on_module_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        if isinstance(instance, dspy.Predict) and (own := self._own.get(instance.stage)) is not None:
            given, self.last_called = inputs.get("kwargs", {}), instance
            sent = given.get("demos", instance.demos) or ()
            if own:
                self.replaced[instance.stage] = not all(demo in sent for demo in own)
            else:
                self.replaced[instance.stage] = bool(sent) or given.get("demos", instance.demos) is not instance.demos


def has_own_instruction(step: Any) -> bool:
    """Not if the call passed `signature=`, unless that signature was made from the predictor's."""
    predictor, _, prediction = step
    used = getattr(prediction.completions, "signature", None)
    return used is None or predictor.signature.instructions in used.instructions


def steps_as_text(steps: Sequence[tuple[str, Mapping[str, Any], Any]]) -> list[list[Any]]:
    """Each step's predictor, inputs and outputs. Of a conversation's history, a step shows only what is new."""
    shown: list[list[Any]] = []
    earlier: list[str] = []
    for name, inputs, outputs in steps:
        values = dict(inputs)
        for field, value in inputs.items():
            if isinstance(value, dspy.History):
                turns = [show(message) for message in value.messages]
                if earlier and turns[: len(earlier)] == earlier:
                    values[field] = ["the turns above", *turns[len(earlier) :]]
                else:
                    values[field] = turns
                earlier = turns
        shown.append([name, fields_as_text(values), fields_as_text(outputs)])
    return shown if len(shown) <= STEPS_KEPT else shown[: STEPS_KEPT // 2] + shown[-STEPS_KEPT // 2 :]


def fields_as_text(fields: Any) -> dict[str, str]:
    """No request could hold more of one value."""
    return {name: clip(show(value), FEEDBACK_CHARS) for name, value in without_token_scores(fields).items()}
