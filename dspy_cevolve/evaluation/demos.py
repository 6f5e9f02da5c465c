"""Demos from the feedback set."""

import json
from collections.abc import Mapping
from functools import cache
from itertools import islice
from typing import Any

import dspy
import pydantic

from .._util.values import decode
from ..program.template import NoDemo, ProgramTemplate
from ..search.individual import Demo, Individual
from .rollout_scores import RolloutScores
from .worker import RolloutContext, RolloutJob

GOOD_ENOUGH = 0.8  # the score from which a rollout may serve as a demo of the answer
_LOOKED_AT = 100  # examples, to tell whether a stage has labels


class LabelledStep:
    """A predictor's step with an example's labels as its outputs."""

    def __init__(self, template: ProgramTemplate, name: str) -> None:
        self._template, self.name = template, name
        signature = template.predictors[name].signature
        self.inputs, self.outputs = signature.input_fields, signature.output_fields
        self._adapter = cache(lambda key: pydantic.TypeAdapter(self.outputs[key].annotation))

    def labels(self, example: dspy.Example) -> dict[str, Any] | None:
        """None unless the example has a label of the right type for each output."""
        inputs, values = example.inputs(), {}
        for key, field in self.outputs.items():
            if key not in example or key in inputs:
                return None
            try:  # a label may be something else than an answer, such as a list of accepted ones
                label = example[key]
                plain = str(label) if field.annotation is str and isinstance(label, int | float) else label
                values[key] = self._adapter(key).validate_python(plain)
            except (pydantic.ValidationError, pydantic.PydanticUserError):
                return None
        return values

    def text(self, example: dspy.Example) -> str | None:
        """As JSON, if the example also holds the predictor's inputs."""
        inputs = example.inputs()
        return self.text_for(dict(inputs.items()), example) if all(one in inputs for one in self.inputs) else None

    def text_for(self, inputs: Mapping[str, Any], example: dspy.Example) -> str | None:
        if (labels := self.labels(example)) is None:
            return None
        try:
            return self._template.demo_text(self.name, {**inputs, **labels})
        except NoDemo:
            return None


def only_step(template: ProgramTemplate, teacher: dspy.Module | None) -> LabelledStep | None:
    """Of a single predictor, whose demos are free where its fields are the example's own."""
    is_single = len(template.predictors) == 1 and teacher is None
    return LabelledStep(template, template.names[0]) if is_single else None


class DemoSource:
    """Makes a demo from an example's labels, or from the trace of a successful rollout."""

    def __init__(self, task: RolloutContext, rollout_scores: RolloutScores) -> None:
        self._task, self._rollout_scores = task, rollout_scores
        self._examples, self._step = task.examples["feedback"], only_step(task.template, task.teacher)
        names = task.template.names if task.has_stages and task.teacher is None else ()
        stages = [LabelledStep(task.template, name) for name in names]
        self.labelled_stages = {one.name: one for one in stages if any(map(one.labels, self._examples[:_LOOKED_AT]))}

    def labelled(self, index: int) -> Demo | None:
        text = self._step and self._step.text(self._examples[index])
        return Demo(index, ((self._step.name, text),)) if self._step and text else None

    def relabelled(self, job: RolloutJob) -> Demo | None:
        """What the labelled stages received in this rollout, with the labels in place of what they wrote."""
        steps = []
        for name, written in self._rollout_scores.rollout(job).demo:
            stage = self.labelled_stages.get(name)
            if stage and (text := stage.text_for(decode(json.loads(written)), self._examples[job.example])):
                steps.append((name, text))
        return Demo(job.example, tuple(steps)) if steps else None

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
