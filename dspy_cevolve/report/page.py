"""The report: one HTML file with its figures, styles and script inside."""

import base64
import hashlib
import json
import os
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from .._util.extras import require
from .._util.files import write_text
from .._util.text import clip
from ..errors import ConfigError
from ..store.record import RunRecord
from . import agreement, answers, costs, recommendation, thresholds, wording
from .canvas import check_run, inline_svg, island_name, stage_name
from .diversity import plot_diversity
from .evidence import Evidence, gather, verdict_for
from .fitness import plot_fitness
from .individuals import members_of, records_of, titles
from .lineage import plot_lineage
from .plots import plot_agreement, plot_coverage, plot_scores

_TEXT_LIMIT = 20_000  # characters of one child's feedback or reply
_MOST_ROWS = 100  # in one list of examples, classes or fields
_FEW = 20  # a score on fewer examples is marked as saying little
_STOPS = {
    None: "not finished",
    "finished": "finished",
    "perfect": "stopped at a perfect score",
    "budget": "stopped by the budget",
    "stalled": "stopped for lack of usable edits",
    "interrupted": "interrupted",
}


def write_report(
    run: RunRecord, path: str | os.PathLike[str], *, holdout: Any = None, load_code: str | None = None
) -> Path:
    """Write the report of a finished or live run to `path`, and return that path. The page needs no network.

        write_report(ensemble.run, "report.html")

    The page shows the run's verdict. To judge on other examples instead, pass as `holdout` the result of `compare`, or
    its `to_dict()`, for `{"seed": program, "best member": ensemble.members[0], "vote": ensemble}`.
    `load_code` replaces the page's code for loading the result, and should leave it in a variable named `ensemble`.
    The page quotes your examples, so share it as you would share them.
    """
    check_run(run)
    target = Path(path)
    if target.is_dir():
        raise ConfigError(f"{target} is a folder; give the report a file name, such as {target / 'report.html'}.")
    page = render(run, holdout, load_code=load_code)
    try:
        write_text(target, page)
    except OSError as error:
        raise ConfigError(f"Cannot write the report to {target} ({error.strerror}); choose another path.") from error
    return target


def render(run: RunRecord, holdout: Any = None, *, load_code: str | None = None, text_limit: int = _TEXT_LIMIT) -> str:
    evidence = gather(run, holdout)
    template = _environment().get_template("report.html")
    records, size = records_of(run), agreement.group_size(run)
    voting = bool(run.cases) and size > 1
    score_range = tuple(run.settings.get("score_range") or (0, 1))
    verdict = verdict_for(run, holdout)
    deployed = "seed" if verdict and verdict.evolved and verdict.deploy == "seed" else "vote"
    confident = thresholds.confident_answers(run, evidence, is_own=holdout is None)
    script = _asset("report.js")
    page: str = template.render(
        run=run,
        context=_context(run),
        evidence=evidence,
        advice=recommendation.recommend(run, verdict, load_code) if verdict else None,
        verdict=verdict,
        deployed=deployed,
        stops=costs.stops(run, verdict) if verdict else [],
        spending=costs.spending(run, evidence, is_own=holdout is None),
        options=partial(costs.options, run),
        confident=confident,
        thresholds=thresholds.thresholds(run, confident) if confident else [],
        answers=answers.review(run, evidence, deployed),
        scaled=None if score_range == (0, 1) else score_range,
        members=members_of(run, records),
        size=size,
        slices=agreement.agreement_cases(run) if voting else [],
        coverage=agreement.coverage(run) if voting else [],
        flips=_flips(run),
        records=records,
        children=sum(bool(birth.parents) for birth in run.lineage),
        figures=_figures(run, holdout, evidence, confident),
        most_rows=_MOST_ROWS,
        few=_FEW,
        text_limit=text_limit,
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace").decode()  # a model's reply may hold half a surrogate pair


def _figures(
    run: RunRecord, holdout: Any, evidence: list[Evidence], confident: thresholds.Confident | None
) -> dict[str, Callable[[], str]]:
    """Each is drawn only if the template calls it."""
    costed = [sample for sample in evidence if all(row.measured.tokens for row in costs.options(run, sample))]
    plots: dict[str, Any] = {
        "costs": partial(costs.plot_costs, evidence=costed) if costed else partial(plot_scores, holdout=holdout),
        "confidence": partial(thresholds.plot_confidence, sample=confident),  # type: ignore[arg-type]
        "agreement": plot_agreement,
        "coverage": plot_coverage,
        "fitness": plot_fitness,
        "lineage": plot_lineage,
        "diversity": plot_diversity,
    }
    names = titles(run)
    return {name: partial(inline_svg, name, partial(plot, run), names) for name, plot in plots.items()}


def _flips(run: RunRecord) -> dict[str, agreement.Flips]:
    if not run.cases:
        return {}
    result = {"seed": agreement.flips(run.cases, [case.seed_score for case in run.cases])}
    if agreement.group_size(run) > 1:
        seat = agreement.best_seat(run)
        result["best member"] = agreement.flips(run.cases, [case.member_scores[seat] for case in run.cases])
    return result


def _context(run: RunRecord) -> list[str]:
    labels = {"task_model": "model", "strategy": "strategy", "aggregator": "vote"}
    named = [f"{label} {run.settings[name]}" for name, label in labels.items() if run.settings.get(name)]
    return ["C-Evolve report", *named, _STOPS.get(run.stop_reason, str(run.stop_reason))]


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _environment() -> Any:
    jinja = require("jinja2", "report")
    environment = jinja.Environment(
        loader=jinja.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name in (
        "count_of",
        "duration",
        "fields",
        "per_thousand",
        "percent",
        "price",
        "score_range",
        "setting",
        "whole",
    ):
        environment.filters[name] = getattr(wording, name)
    environment.filters.update(clip=clip, island=island_name, stage=stage_name)
    environment.filters["json"] = partial(json.dumps, indent=2, ensure_ascii=False)
    return environment
