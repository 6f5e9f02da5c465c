"""`cevolve evaluate`: a deployed ensemble's scores on a labelled file."""

import itertools
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import dspy
import numpy as np
from tqdm import tqdm

from ..._util.digest import digest
from ..._util.files import write_text
from ..._util.text import clip, show_fields
from ...comparison.compare import check_that_it_ran, scoring_of
from ...comparison.objective import Objective
from ...consensus import Consensus
from ...errors import BudgetError, ConfigError, MetricError, ProviderError
from ...program.metric import Metric
from ...rollouts.batch import Answer, BatchRunner
from ...session.data import calibrated_on, fingerprint, keys_in_prompt, rows_of, seen_by
from ...session.split import fair_order
from ...voting.labels import Labels
from ..console import Console, Result
from ..data.fields import Fields
from ..data.labelled import Labelled, read_labelled
from ..data.read import Source
from ..data.reviewed import has_model_answers, reviewed
from ..data.table import DataError
from ..data.values import label_key
from ..running.evaluation import Answered, Part, Review, Share, as_lines, as_page, class_table
from ..running.progress import answering, code_version, output_file, reply_scope
from ..task.kept import KeptRows, open_to_new_labels
from ..task.predict_config import PredictConfig, ensemble_path, load_served, uncalibrated
from ..task.programs import as_examples
from ..task.setup import metric_for

USUAL_PRECISION = 0.9
MOST_MISTAKES = 100  # in the report


def run(args: Namespace, console: Console) -> Result:
    ensemble, config = load_served(args)
    config.options.fill_in(args)
    source, review = Source.from_options(args), _review(ensemble, args)
    data = _read(source, config, args)
    metric, score_range = metric_for(args, data, data.kept or data.examples)
    rows = rows_of(as_examples(data.examples, data.fields), None)
    known = {*seen_by(ensemble), *keys_in_prompt(ensemble, rows)}
    numbers = {id(row.example): number for row, number in zip(rows, data.numbers, strict=True)}
    seen = [numbers[id(row.example)] for row in rows if row.key in known]
    # In this order, the rows that a cap allows are a fair sample.
    unseen = [row.example for row in fair_order([row for row in rows if row.key not in known], 0)]
    if not unseen:
        raise ConfigError(f"The search has seen all {len(rows):,} rows of {source.name}. Evaluate on other rows.")
    output = Path(args.output or f"{source.stem}-evaluation.html")
    if output.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"The report is a web page, so the name of --output must end in .html; got {output}.")
    destination = output_file(output, source, data.fields, args.overwrite)
    console.remark(*(f"Note: {note}" for note in data.notes), f"Scoring {len(unseen):,} rows with {config.model}.")

    with answering(output, ensemble, config, args) as (runner, spent):
        code = code_version(runner.database, config.program or args.metric, args.overwrite)
        version = digest(ensemble.dump_state(), code, args.metric or str(metric), score_range)
        scorer = partial(_score, runner, ensemble, Metric(metric, score_range), reply_scope(config), version)
        with tqdm(runner.map(scorer, unseen), total=len(unseen), leave=False, disable=console.quiet or None) as shown:
            scored = [(example, answer) for example, answer in shown if answer and not answer.provider_error]
        spend, cap = spent(), runner.ledger.cap
    if not scored and cap:
        raise BudgetError(f"The cap on {cap} allowed no whole row. Raise it; the same command goes on.")
    if not scored:
        raise ProviderError("The provider failed on every row. The same command tries them again.")
    _check([answer for _, answer in scored])

    parts, found = _findings(ensemble, data, scored, Objective(args.objective.replace("-", "_")), review, metric)
    if seen:
        parts.append(f"Left out, because the search had seen them: {len(seen):,} ({data.table.places(seen)}).")
    if not ensemble.seen:
        parts.append("The ensemble does not record which rows its search saw. The scores hold only if it saw none.")
    if missing := len(unseen) - len(scored):
        why = f"the cap on {cap} was reached" if cap else "the provider kept failing"
        parts.append(f"Not scored, because {why}: {missing:,} rows. The same command goes on with them.")
    page = as_page(f"{args.ensemble} on {source.name}", [*parts, *_mistakes(scored, numbers, data)])
    written = destination.write(lambda draft: write_text(draft, page))
    lines = [*as_lines(parts), f"Spent {str(spend).replace(' 0 rollouts,', '')}.", f"Report: {written}"]
    return Result(lines, {**found, "seen": seen, "not_scored": missing, "report": str(written), "spend": asdict(spend)})


def _read(source: Source, config: PredictConfig, args: Namespace) -> Labelled:
    """Beside the run's own rows, so that the outputs' types and the metric are those of the search."""
    fields = open_to_new_labels(config.fields)
    table, kept = source.open(fields.all), KeptRows.read(ensemble_path(args.ensemble).parent, fields) or KeptRows()
    if args.sample:
        table = reviewed(table, Path(source.name), fields, "all")
    elif has_model_answers(table, fields):
        raise DataError(
            "predict wrote this file, so the ensemble would be scored against its own answers. If a person has "
            "checked every row, add --sample."
        )
    return read_labelled(table, fields, not args.metric, config.fields, kept.all)


def _review(ensemble: Consensus, args: Namespace) -> Review | None:
    """Without a promise, it is the highest precision that the calibration shows for the threshold, or the usual."""
    calibration, precision, recall = ensemble.calibration, args.precision, dict(args.recall)
    if calibration is None:
        if precision is not None or recall:
            raise uncalibrated(ensemble_path(args.ensemble))
        return None
    if precision is None and not recall:
        most = 0.99 if args.review_below is not None else USUAL_PRECISION
        needed = ((percent / 100, ensemble.threshold(percent / 100)) for percent in range(round(100 * most), 0, -1))
        limit = 1 if args.review_below is None else args.review_below
        precision = next((share for share, threshold in needed if threshold is not None and threshold <= limit), None)
        if precision is None:
            return None
    threshold = ensemble.threshold(precision, recall=recall)  # it refuses a class that is unknown
    threshold = threshold if args.review_below is None else args.review_below
    if threshold is None:
        raise ConfigError("The calibration has no threshold for that promise. Give the one in use with --review-below.")
    return Review(threshold, precision, recall)


def _score(
    runner: BatchRunner, ensemble: Consensus, metric: Metric, replies: str, version: str, example: dspy.Example
) -> Answer:
    """Replies are stored by the row's inputs, so a corrected label or another metric costs no call."""
    for attempt in itertools.count():
        scope = digest(replies, fingerprint(example.inputs()), attempt)
        key = digest(scope, version, fingerprint(example))
        if not ((stored := runner.stored(key)) and stored.provider_error):
            break
    return runner.answer(ensemble, example.inputs(), key, scope=scope, graded_by=(metric, example))


def _check(answers: list[Answer]) -> None:
    check_that_it_ran("The ensemble", answers)
    graded = [answer for answer in answers if answer.prediction is not None]
    if graded and all(answer.blame == "metric" for answer in graded):
        raise MetricError(f"The metric raised on every row. {graded[0].error}")


def _findings(
    ensemble: Consensus,
    data: Labelled,
    scored: Sequence[tuple[dspy.Example, Answer]],
    objective: Objective,
    review: Review | None,
    metric: Any,
) -> tuple[list[Part], dict[str, Any]]:
    """For people, and for `--json`."""
    examples, answers = [example for example, _ in scored], [answer for _, answer in scored]
    labels = ensemble.calibration.labels if ensemble.calibration else None
    answered = Answered(examples, answers, _labels(data.fields, labels, examples))
    scoring = scoring_of(objective, {"": ensemble}, examples, {"": answers})
    score, low, high = scoring.interval(scoring.graded(answered.scores.tolist(), [one.prediction for one in answers]))
    name = objective.name if not objective.is_mean else getattr(metric, "__name__", str(metric))
    parts: list[Part] = [f"Score on {len(scored):,} rows, by {name}: {Share(score, (low, high), len(scored))}."]
    if failed := sum(bool(answer.error) for answer in answers):
        parts.append(f"{failed:,} of them raised an error, and scored 0.")
    if classes := answered.classes():
        parts.append(class_table(classes))
    found = {
        "rows": len(scored),
        "objective": objective.name,
        "score": score,
        "interval": [low, high],
        "failed": failed,
        "classes": list(map(asdict, classes)),
        "review": None,
    }
    if review is None:
        return [*parts, "The ensemble's calibration promises nothing for a review threshold."], found
    fresh = ~np.isin(answered.keys, list(calibrated_on(ensemble)))
    promises = answered.promises(review, labels.field if labels else None, fresh)
    share = float((answered.confidences < review.threshold).mean())
    parts += [f"With --review-below {review.threshold:g}, {share:.0%} of the rows go to review.", *map(str, promises)]
    if not fresh.all():
        parts.append(f"The threshold was set on {(~fresh).sum():,} of the rows, so those cannot test its promise.")
    found["review"] = {"threshold": review.threshold, "reviewed": share, "promises": list(map(asdict, promises))}
    return parts, found


def _labels(fields: Fields, found: Labels | None, examples: Sequence[dspy.Example]) -> dict[str, Sequence[Any]]:
    """An output that is declared as text or a number has classes too, if the calibration has `found` some."""
    labels: dict[str, Sequence[Any]] = {field.name: field.classes or field.tags for field in fields.outputs}
    if found and found.field in labels and not labels[found.field]:
        values = [*found.values, *(example[found.field] for example in examples)]
        labels[found.field] = list({label_key(one): one for one in reversed(values)}.values())
    return {name: values for name, values in labels.items() if values}


def _mistakes(scored: Sequence[tuple[dspy.Example, Answer]], numbers: dict[int, int], data: Labelled) -> list[Part]:
    wrong = [(example, answer) for example, answer in scored if answer.score < 1]
    wrong.sort(key=lambda pair: -(pair[1].vote.get("confidence") or 0))
    table = [[data.table.unit, "input", "expected", "answer", "confidence"]]
    names = [field.name for field in data.fields.outputs]
    for example, answer in wrong[:MOST_MISTAKES]:
        said = answer.error or show_fields({name: (answer.prediction or {}).get(name) for name in names})
        texts = show_fields(example.inputs()), show_fields({name: example[name] for name in names}), said
        table.append(
            [str(numbers[id(example)]), *(clip(x, 300) for x in texts), str(answer.vote.get("confidence") or "")]
        )
    return [f"The {len(table) - 1:,} surest of its {len(wrong):,} mistakes:", table] if wrong else []
