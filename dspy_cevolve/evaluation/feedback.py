"""Gathers from stored rollouts what a brief says that the evolver is to see."""

from collections import defaultdict
from collections.abc import Sequence

from .._util.text import clip, show_fields
from ..evolver.feedback import ExampleView, GroupView
from ..evolver.request import Parent
from ..search.individual import Group, Individual
from ..search.protocols import MutationRequest
from .group_scorer import GroupScorer
from .rollout_scores import RolloutScores
from .worker import FIELD_CHARS, RolloutContext, RolloutJob

CLASSES_SHOWN = 12  # the weakest


class FeedbackBuilder:
    def __init__(
        self, task: RolloutContext, rollout_scores: RolloutScores, votes: GroupScorer, classes: Sequence[str]
    ) -> None:
        self._task, self._rollout_scores, self._votes, self._classes = task, rollout_scores, votes, classes

    def parent(self, mutation: MutationRequest) -> Parent:
        template = self._task.template
        standing = " ".join(filter(None, [self._score(mutation.parent), self._recall(mutation.parent)]))
        return Parent(template.editable(mutation.parent), template.fields(), template.names[mutation.focus], standing)

    def examples(self, mutation: MutationRequest) -> list[ExampleView]:
        return [self._example(mutation, index) for index in mutation.examples]

    def _score(self, parent: Individual) -> str:
        scores = [entry.score for entry in self._rollout_scores.entries(parent, "metric").values()]
        return f"It scores {sum(scores) / len(scores):.2f} on {len(scores)} other examples." if scores else ""

    def _recall(self, parent: Individual) -> str:
        by_class = defaultdict(list)
        for index, entry in self._rollout_scores.entries(parent, "feedback").items():
            by_class[self._classes[index]].append(entry.score)
        if len(by_class) < 2:
            return ""
        weakest = sorted(by_class.items(), key=lambda item: (sum(item[1]) / len(item[1]), item[0]))[:CLASSES_SHOWN]
        parts = [f"{clip(name, 60)} {sum(scores):g} of {len(scores)}" for name, scores in weakest]
        return f"Recall by class, on examples chosen to be hard: {'; '.join(parts)}."

    def _example(self, mutation: MutationRequest, index: int) -> ExampleView:
        example = self._task.examples["feedback"][index]
        rollout = self._rollout_scores.rollout(RolloutJob(mutation.parent, "feedback", index))
        inputs = show_fields(example.inputs(), limit=FIELD_CHARS)
        output = "none: the program raised an error"
        if rollout.prediction is not None:
            output = show_fields(rollout.prediction, limit=FIELD_CHARS)
        steps = tuple((name, received, wrote) for name, received, wrote in rollout.steps)
        if len(self._task.template.predictors) == 1 and [step[1:] for step in steps] == [(inputs, output)]:
            steps = ()  # they would say everything twice
        return ExampleView(
            inputs=inputs,
            expected=show_fields(example.labels(), limit=FIELD_CHARS),
            output=output,
            score=rollout.score,
            feedback=rollout.error or rollout.feedback,
            steps=steps,
            advice=tuple((name, text) for name, text in rollout.advice),
            groups=tuple(self._group(mutation.parent, group, score, index) for group, score in mutation.groups),
        )

    def _group(self, parent: Individual, group: Group, score: float | None, index: int) -> GroupView:
        rollouts = [self._rollout_scores.rollout(RolloutJob(member, "feedback", index)) for member in group]
        outcome = self._votes.outcome(group, "feedback", index, [rollout.prediction for rollout in rollouts])
        members = tuple(
            (
                "this program" if member == parent else f"partner {member.id[:6]}",
                "nothing" if rollout.prediction is None else self._votes.text(rollout.prediction),
                rollout.score,
            )
            for member, rollout in zip(group, rollouts, strict=True)
        )
        return GroupView(members, outcome.text, outcome.score, score)
