"""Demos from the feedback set."""

from functools import cache
from itertools import islice
from typing import Any

import dspy
import pydantic

from ..program.template import NoDemo, ProgramTemplate
from ..search.individual import Demo, Individual
from .rollout_scores import RolloutScores
from .worker import RolloutContext, RolloutJob

GOOD_ENOUGH = 0.8  # the score from which a rollout may serve as a demo of the answer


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

    def __init__(self, task: RolloutContext, rollout_scores: RolloutScores) -> None:
        self._task, self._rollout_scores = task, rollout_scores
        self._examples, self._steps = task.examples["feedback"], LabelledSteps(task.template, task.teacher)

    def labelled(self, index: int) -> Demo | None:
        name, text = self._steps.name, self._steps.text(self._examples[index])
        return Demo(index, ((name, text),)) if name and text else None

    def author(self, individual: Individual, index: int) -> Individual | None:
        """Who is to solve the example: the teacher, or for several stages anyone who has, or else the individual."""
        if self._task.teacher is not None:
            return None
        best = self._rollout_scores.best_rollouts("feedback").get(index) if self._task.has_stages else None
        return best.individual if best and self.bootstrapped(best) else individual

    def bootstrapped(self, job: RolloutJob, *, partly: bool = False) -> Demo | None:
        """With `partly`, a rollout that is not good enough to show the answer still shows the steps before it."""
        rollout = self._rollout_scores.rollout(job)
        steps = [(name, text) for name, text in rollout.demo]
        if rollout.score < GOOD_ENOUGH:
            steps = [(name, text) for name, text in steps if partly and name != rollout.steps[-1][0]]
        return Demo(job.example, tuple(steps)) if steps else None

    def best(self, count: int) -> list[Demo]:
        jobs = self._rollout_scores.best_rollouts("feedback").values() if self._task.has_stages else ()
        return list(islice(filter(None, (self.bootstrapped(job, partly=True) for job in jobs)), count))
