"""Gathers from stored rollouts what the evolver is to see for one mutation request."""

from collections.abc import Sequence
from typing import Any

import dspy

from ..evolver.feedback import ExampleView, Fields, GroupView
from ..evolver.request import Parent
from ..search.individual import Group, Individual
from ..search.protocols import MutationRequest
from .error_summary import ErrorSummary
from .group_scorer import GroupScorer
from .rollout_scores import RolloutScores
from .trace import fields_as_text
from .worker import RolloutContext, RolloutJob


class FeedbackBuilder:
    """Turns the individuals and example numbers of a `MutationRequest` into text."""

    def __init__(
        self,
        task: RolloutContext,
        rollout_scores: RolloutScores,
        group_scorer: GroupScorer,
        classes: Sequence[str],
        metric_size: int,
    ) -> None:
        """The evolver is told nothing of the metric set's rows from `metric_size` on."""
        self._task, self._rollout_scores, self._group_scorer = task, rollout_scores, group_scorer
        self._errors = ErrorSummary(task, rollout_scores, classes, metric_size)

    def parent(self, mutation: MutationRequest) -> Parent:
        template, parent = self._task.template, mutation.parent
        return Parent(
            instructions=template.editable(parent),
            focus=self._focus(mutation),
            errors=self._errors.text(parent),
        )

    def examples(self, mutation: MutationRequest) -> list[ExampleView]:
        return [self._example(mutation, index) for index in mutation.examples]

    def _focus(self, mutation: MutationRequest) -> str:
        """The predictor that the search chose, unless the examples show nothing of it and do show another."""
        names = self._task.template.names
        if len(names) == 1:
            return names[0]
        jobs = [RolloutJob(mutation.parent, "feedback", index) for index in mutation.examples]
        rollouts = [self._rollout_scores.rollout(job) for job in jobs]
        reached = [name for name in names if any(name in one.reached or one.blame for one in rollouts)]
        chosen = names[mutation.focus]
        return chosen if chosen in reached or not reached else reached[mutation.serial % len(reached)]

    def _example(self, mutation: MutationRequest, index: int) -> ExampleView:
        example = self._task.examples["feedback"][index]
        rollout = self._rollout_scores.rollout(RolloutJob(mutation.parent, "feedback", index))
        inputs = fields_as_text(example.inputs())
        outputs = {} if rollout.prediction is None else dict(rollout.prediction.items())
        # An agent returns its history, which the steps already show.
        output = fields_as_text({name: one for name, one in outputs.items() if not isinstance(one, dspy.History)})
        steps = tuple(
            (name, _stored_fields(received), _stored_fields(wrote)) for name, received, wrote in rollout.steps
        )
        if len(self._task.template.predictors) == 1 and [step[1:] for step in steps] == [(inputs, output)]:
            steps = ()  # they would say everything twice
        return ExampleView(
            inputs=inputs,
            expected=fields_as_text(example.labels()),
            output=output,
            score=rollout.score,
            feedback=rollout.error or rollout.feedback,
            steps=steps,
            advice=tuple((name, text) for name, text in rollout.advice),
            groups=tuple(self._group(mutation.parent, group, score, index) for group, score in mutation.groups),
        )

    def _group(self, parent: Individual, group: Group, score: float | None, index: int) -> GroupView:
        rollouts = [self._rollout_scores.rollout(RolloutJob(member, "feedback", index)) for member in group]
        outcome = self._group_scorer.outcome(group, "feedback", index, [rollout.prediction for rollout in rollouts])
        members = tuple(
            (
                "this program" if member == parent else f"partner {member.id[:6]}",
                "nothing" if rollout.prediction is None else self._group_scorer.text(rollout.prediction),
                rollout.score,
            )
            for member, rollout in zip(group, rollouts, strict=True)
        )
        return GroupView(members, outcome.text, outcome.score, score)


def _stored_fields(stored: Any) -> Fields:
    """Release 0.1.0 stored all fields of a step as one text."""
    return {"": stored} if isinstance(stored, str) else stored
