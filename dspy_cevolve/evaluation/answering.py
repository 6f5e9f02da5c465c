"""Serves stored rollouts through the ensemble's own tally, so that a verdict rests on what users will get."""

from dataclasses import dataclass

import dspy
import numpy as np

from ..ballot import Vote
from ..lm.meter import together
from ..search.individual import Group
from ..spend import Spend
from ..voting.tally import Tally
from .group_scorer import GroupScorer
from .rollout_scores import RolloutScores
from .serving import Row, Serving
from .worker import RolloutJob


@dataclass(frozen=True)
class Answered:
    """The ensemble's answer on one row. `spend` is that of the members that it asked."""

    prediction: dspy.Prediction | None
    score: float
    confidence: float | None
    spend: Spend


def answer_row(
    rollout_scores: RolloutScores,
    scorer: GroupScorer,
    group: Group,
    serving: Serving,
    row: Row,
    classified: np.ndarray | None,
) -> Answered:
    """The members have been run on the row, and their vote collected. `classified` is as for `Tally`."""
    rollouts = [rollout_scores.rollout(RolloutJob(member, *row)) for member in group]
    predictions = [rollout.prediction for rollout in rollouts]
    votes = [Vote("failed") if one is None else Vote("voted", one) for one in predictions]
    calibration, inputs = serving.calibration, scorer.inputs_of(*row)
    rule = scorer.rule.trusting(calibration.trust)
    tally = Tally(rule, inputs, len(group), 1, calibration, serving.stop_at, classified)
    while batch := tally.next_members():
        tally.add([votes[member] for member in batch])
    spend = together(rollouts[member].bill for member in tally.asked)
    if tally.asked and all(answer is None for answer in tally.answers):
        return Answered(None, 0.0, None, spend)
    if rule.counts_answers or (rule.can_stop(tally.answers) and not rule.custom):
        result = tally.decide()
        known = [rollout.score for rollout in rollouts if rollout.prediction is result]
        score = known[0] if known else scorer.grade(*row, result)
    else:  # the rule's own work has been paid for and stored
        result = scorer.merged(group, *row) or tally.predictions()[0]
        score, spend = scorer.outcome(group, *row, predictions).score, spend + scorer.rule_cost()
    return Answered(result, score, tally.confidence(), spend)
