"""Demos from the feedback set."""

from collections.abc import Mapping
from typing import Any

import pydantic

from ..search.individual import Demo
from .worker import Rollout, RolloutContext

GOOD_ENOUGH = 0.8  # the score from which a rollout may serve as a demo


class DemoSource:
    """Makes a demo from an example's labels, or from the trace of a successful rollout."""

    def __init__(self, task: RolloutContext) -> None:
        self._task = task
        predictors = task.template.predictors
        self._only = next(iter(predictors)) if len(predictors) == 1 and task.teacher is None else None
        self._labelled: dict[int, Demo | None] = {}

    def labelled(self, index: int) -> Demo | None:
        """Free, where a single predictor's fields are the example's own."""
        if self._only is not None and index not in self._labelled:
            values = self._values(self._only, self._task.examples["feedback"][index])
            text = values and self._task.template.demo_step(self._only, values)
            self._labelled[index] = Demo(index, ((self._only, text),)) if text else None
        return self._labelled.get(index)

    def bootstrapped(self, index: int, rollout: Rollout) -> Demo | None:
        if rollout.score < GOOD_ENOUGH or not rollout.demo:
            return None
        return Demo(index, tuple((name, text) for name, text in rollout.demo))

    def _values(self, name: str, example: Any) -> Mapping[str, Any] | None:
        signature, inputs = self._task.template.predictors[name].signature, example.inputs()
        if any(field not in inputs for field in signature.input_fields):
            return None
        values = dict(inputs.items())
        for key, field in signature.output_fields.items():
            if key not in example or key in inputs:
                return None
            try:  # a label may be something else than an answer, such as a list of accepted ones
                label = example[key]
                plain = str(label) if field.annotation is str and isinstance(label, int | float) else label
                values[key] = pydantic.TypeAdapter(field.annotation).validate_python(plain)
            except (pydantic.ValidationError, pydantic.PydanticUserError):
                return None
        return values
