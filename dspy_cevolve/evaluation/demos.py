"""Demos from the feedback set."""

from functools import cache
from typing import Any

import dspy
import pydantic

from ..program.template import NoDemo, ProgramTemplate
from ..search.individual import Demo
from .worker import Rollout, RolloutContext

GOOD_ENOUGH = 0.8  # the score from which a rollout may serve as a demo


class LabelledSteps:
    """Demos that are free, where a single predictor's fields are the example's own. `name` is that predictor's."""

    def __init__(self, template: ProgramTemplate, teacher: dspy.Module | None) -> None:
        self._template = template
        name, predictor = next(iter(template.predictors.items()))
        self.name = name if len(template.predictors) == 1 and teacher is None else None
        self._inputs, self.outputs = predictor.signature.input_fields, predictor.signature.output_fields
        self._adapter = cache(lambda key: pydantic.TypeAdapter(self.outputs[key].annotation))

    def text(self, example: dspy.Example) -> str | None:
        """The predictor's step as JSON, if the example makes one."""
        inputs = example.inputs()
        if self.name is None or any(field not in inputs for field in self._inputs):
            return None
        values: dict[str, Any] = dict(inputs.items())
        for key, field in self.outputs.items():
            if key not in example or key in inputs:
                return None
            try:  # a label may be something else than an answer, such as a list of accepted ones
                label = example[key]
                plain = str(label) if field.annotation is str and isinstance(label, int | float) else label
                values[key] = self._adapter(key).validate_python(plain)
            except (pydantic.ValidationError, pydantic.PydanticUserError):
                return None
        try:
            return self._template.demo_text(self.name, values)
        except NoDemo:
            return None


class DemoSource:
    """Makes a demo from an example's labels, or from the trace of a successful rollout."""

    def __init__(self, task: RolloutContext) -> None:
        self._examples, self._steps = task.examples["feedback"], LabelledSteps(task.template, task.teacher)

    def labelled(self, index: int) -> Demo | None:
        name, text = self._steps.name, self._steps.text(self._examples[index])
        return Demo(index, ((name, text),)) if name and text else None

    def bootstrapped(self, index: int, rollout: Rollout) -> Demo | None:
        if rollout.score < GOOD_ENOUGH or not rollout.demo:
            return None
        return Demo(index, tuple((name, text) for name, text in rollout.demo))
