"""The part of a run's record that describes its best group: the cases, the scores, the calibration and the notes."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from .._util.text import clip, show, show_fields
from ..aggregators.answers import ABSENT
from ..evaluation.evaluator import ProgramEvaluator
from ..evaluation.group_scorer import ANSWER_CHARS
from ..evaluation.serving import Serving, rows_of
from ..evaluation.worker import RolloutContext, RolloutJob
from ..search.individual import Group
from ..search.protocols import CALL_PRICE
from ..store.record import Case, RunRecord, Scores
from ..voting.calibrated import made_for
from ..voting.calibration import Calibration
from ..voting.plan import UNTIL_SETTLED
from ..voting.prompts import prompts_of
from ..voting.table import AnswerTable

CLASSES_NAMED = 5


def plan_fields(task: RolloutContext, group: Group, serving: Serving | None) -> dict[str, Any]:
    """The fields of a `RunRecord` that serve the group."""
    members = [task.template.build(member) for member in group]
    return {
        "members": tuple(member.id for member in group),
        "member_prompts": tuple(map(asdict, prompts_of(members))),
        "calibration": serving and made_for(serving.calibration, members).dump(),
        "stop_at": serving and serving.stop_at,
    }


def describe_group(
    task: RolloutContext, evaluator: ProgramEvaluator, group: Group, examples: Sequence[int], fresh: Sequence[int]
) -> dict[str, Any]:
    """Those, and the scores and cases. The validation `examples` chose the group; `fresh` ones calibrate it."""
    if not len(examples):
        return plan_fields(task, group, None)
    chosen, estimator = rows_of("metric", examples), evaluator.estimator
    serving = estimator.serving(group, chosen, rows_of("metric", fresh))
    fit, stop_at = serving.fit, serving.stop_at
    results, vote_scores = fit.served(stop_at)
    served = fit.calibration.served(stop_at)
    cases = []
    for row, (_, index) in enumerate(chosen):
        case = replace(_case(task, evaluator, group, index), confidence=float(served.confidences[row]))
        if fit.table.rule.learns or served.deciding[row] < len(group):
            case = _as_served(case, fit.table, row, results.answers[row], vote_scores[row])
        cases.append(case)
    scores = Scores(
        seed=estimator.own_score(evaluator.seed, chosen),
        members=tuple(estimator.own_score(member, chosen) for member in group),
        vote=fit.score(results, vote_scores, first=len(chosen)),
        examples=len(cases),
        seed_tokens=evaluator.rollout_scores.mean_spend(evaluator.seed).tokens,
        vote_tokens=fit.calibration.cost(stop_at).tokens,
    )
    if evaluator.models:
        seed_dollars = evaluator.rollout_scores.mean_spend(evaluator.seed).dollars
        scores = replace(scores, seed_dollars=seed_dollars, vote_dollars=fit.dollars(stop_at))
    return {**plan_fields(task, group, serving), "cases": tuple(cases), "scores": scores}


def _case(task: RolloutContext, evaluator: ProgramEvaluator, group: Group, index: int) -> Case:
    """With the full vote, before calibration."""
    example, scorer = task.examples["metric"][index], evaluator.group_scorer
    seed, *members = (
        evaluator.rollout_scores.rollout(RolloutJob(one, "metric", index)) for one in (evaluator.seed, *group)
    )
    predictions = [member.prediction for member in members]
    outcome = scorer.outcome(group, "metric", index, predictions)
    return Case(
        inputs=clip(show_fields(example.inputs()), ANSWER_CHARS),
        expected=scorer.text(example.labels()),
        seed_answer="" if seed.prediction is None else scorer.text(seed.prediction),
        seed_score=seed.score,
        member_answers=tuple(None if one is None else scorer.text(one) for one in predictions),
        member_scores=tuple(member.score for member in members),
        vote_answer=outcome.text,
        vote_score=outcome.score,
        backers=outcome.backers,
        distinct=len({scorer.rule.answer(one) for _, one in scorer.voting(group, "metric", index, predictions)}),
    )


def _as_served(case: Case, table: AnswerTable, row: int, answer: int, score: float) -> Case:
    backers = np.flatnonzero(table.codes[row] == answer)
    if len(backers):
        text = case.member_answers[backers[0]] or ""
    else:
        assert table.labels is not None
        text = show(table.labels.values[table.labels.codes.index(answer)])
    return replace(case, vote_answer=text, vote_score=float(score), backers=len(backers) if answer != ABSENT else 0)


def notes_on_group(run: RunRecord, evaluator: ProgramEvaluator) -> list[str]:
    """What a user should know about the result of a run that has stopped."""
    scores, notes = run.scores, []
    if scores is None:
        return ["The run stopped before the seed was scored, so the result is the seed."]
    if scores.examples < evaluator.metric_size:
        notes.append(
            f"The budget allowed scores on {scores.examples} of the {evaluator.metric_size} validation examples."
        )
    calibration = Calibration.load(run.calibration) if run.calibration else None
    if run.members == (evaluator.seed.id,) and calibration and calibration.pool_decides:
        notes.append("No other prompt was better than the seed's, so that is the only member.")
    elif run.members == (evaluator.seed.id,):
        perfect = run.stop_reason == "perfect"
        why = "The seed is already perfect on the validation examples" if perfect else "Nothing beat the seed"
        notes.append(f"{why}, so the ensemble holds the seed alone.")
    elif len(run.members) == 1:
        limited = " within the limit on an answer's cost" if np.isfinite(evaluator.max_answer_cost) else ""
        notes.append(f"No further member helped{limited}, so the ensemble has one.")
    elif scores.vote <= scores.best_member + 1e-9 and not evaluator.models:
        best = int(np.argmax(scores.members)) + 1
        notes.append(f"The vote is no better than its best member, number {best} of {len(run.members)}.")
    if not run.seed_plan:
        notes += _notes_on_serving(calibration, run, evaluator)
    if regressed := [row for row in run.by_class() if row.regressed]:
        regressed.sort(key=lambda row: (row.vote - row.seed) * row.examples)
        named = [
            f'"{clip(row.label, 60)}" fell from {row.seed:.0%} to {row.vote:.0%} on {row.examples} examples'
            for row in regressed[:CLASSES_NAMED]
        ]
        if len(regressed) > CLASSES_NAMED:
            named.append(f"and {len(regressed) - CLASSES_NAMED} more")
        notes.append(f"The result is worse than the seed on some classes: {'; '.join(named)}.")
    return notes


def _notes_on_serving(calibration: Calibration | None, run: RunRecord, evaluator: ProgramEvaluator) -> list[str]:
    notes = []
    banks = {one["bank"] for birth in run.lineage if birth.id in run.members for one in birth.nearest.values()}
    if held := {key for name in banks for key in run.banks[name]["rows"]}:
        notes.append(f"Demos are retrieved for each input, so the ensemble holds {len(held):,} of your rows as text.")
    if calibration:
        notes += _notes_on_aids(calibration, run, evaluator)
    if calibration and calibration.order:
        notes += _notes_on_cascade(calibration, run, evaluator)
    elif run.stop_at is not None and run.stop_at < UNTIL_SETTLED:
        notes.append(f"To save calls, the ensemble stops asking members at a confidence of {run.stop_at:g}.")
    return notes


def _notes_on_cascade(calibration: Calibration, run: RunRecord, evaluator: ProgramEvaluator) -> list[str]:
    asked, scores = calibration.served(run.stop_at).asked, run.scores
    shares = [f"{calibration.models[one]} {(asked > place).mean():.0%}" for place, one in enumerate(calibration.order)]
    notes = [f"The members in the order of asking, with the share of inputs that reach each: {', '.join(shares)}."]
    if scores and scores.seed_dollars and scores.vote_dollars and run.stop_at in (0, None):
        share = scores.vote_dollars / scores.seed_dollars
        if share > 1.01 * evaluator.max_answer_cost:
            notes.append(f"No plan keeps to max_answer_cost. This is the cheapest, at {share:.2g} of the seed's cost.")
    return notes


def _notes_on_aids(calibration: Calibration, run: RunRecord, evaluator: ProgramEvaluator) -> list[str]:
    notes = ["The vote reads the model's probability for each label."] if calibration.reads_probabilities else []
    if calibration.classifier and run.scores:
        rows, alone = calibration.classifier.model.rows, evaluator.estimator.classifier_score(run.scores.examples)
        notes.append(
            f"A classifier of the text joins the vote. It was fitted on {rows:,} of your rows, and holds their words "
            f"as hashes. Alone it scores {alone:.1%} on the validation examples."
        )
        if alone >= run.scores.vote - CALL_PRICE:
            notes.append("The classifier is as good alone: on these examples, the model's calls add nothing to it.")
    return notes
