"""The report: one HTML file with its figures, styles and script inside."""

import base64
import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from .._util.extras import require
from .._util.files import write_text
from .._util.text import clip
from ..errors import ConfigError
from ..store.record import Birth, Migration, RunRecord
from . import agreement, verdict, wording
from .canvas import check_run, inline_svg, island_name, stage_name
from .changes import Change, changes
from .diversity import plot_diversity
from .evidence import gather
from .lineage import plot_lineage
from .plots import plot_agreement, plot_coverage, plot_fitness, plot_scores

_TEXT_LIMIT = 20_000  # characters of one child's feedback or reply
_MOST_CASES = 100  # rows in one list of fixed or broken examples
_CONTEXT = 160  # unchanged characters shown beside a child's edit
_VERBS = {
    "edit": "An edit of",
    "examples": "Other worked examples for",
    "merge": "A merge of",
    "undo": "One change undone in",
}
_STOPS = {
    None: "not finished",
    "finished": "finished",
    "perfect": "stopped at a perfect score",
    "budget": "stopped by the budget",
    "stalled": "stopped for lack of usable edits",
    "interrupted": "interrupted",
}


def write_report(run: RunRecord, path: str | os.PathLike[str], *, holdout: Any = None) -> Path:
    """Write the report of a finished or live run to `path`, and return that path. The page needs no network.

        holdout = compare({"seed": program, "best member": ensemble.members[0], "vote": ensemble}, testset, metric)
        write_report(ensemble.run, "report.html", holdout=holdout)

    `holdout` is the result of `compare` for those three names, or its `to_dict()`; it then leads the page.
    The page quotes your examples, so share it as you would share them.
    """
    check_run(run)
    target = Path(path)
    if target.is_dir():
        raise ConfigError(f"{target} is a folder; give the report a file name, such as {target / 'report.html'}.")
    page = render(run, holdout)
    try:
        write_text(target, page)
    except OSError as error:
        raise ConfigError(f"Cannot write the report to {target} ({error.strerror}); choose another path.") from error
    return target


def render(run: RunRecord, holdout: Any = None, *, text_limit: int = _TEXT_LIMIT) -> str:
    evidence = gather(run, holdout)
    template = _environment().get_template("report.html")
    records = _records(run)
    members = _members(run, records)
    size = agreement.group_size(run)
    voting = bool(run.cases) and size > 1
    score_range = tuple(run.settings.get("score_range") or (0, 1))
    script = _asset("report.js")
    page: str = template.render(
        run=run,
        context=_context(run),
        headline=verdict.headline(run, evidence),
        cards=verdict.cards(run, evidence),
        evidence=evidence,
        scaled=None if score_range == (0, 1) else score_range,
        members=members,
        size=size,
        slices=agreement.agreement_cases(run) if voting else [],
        coverage=agreement.coverage(run) if voting else [],
        flips=_flips(run),
        records=records,
        first_shown=members[0]["index"] if members else 0,
        figures=_figures(run, holdout),
        most_cases=_MOST_CASES,
        text_limit=text_limit,
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace").decode()  # a model's reply may hold half a surrogate pair


def _figures(run: RunRecord, holdout: Any) -> dict[str, Callable[[], str]]:
    """Each is drawn only if the template calls it."""
    plots: dict[str, Any] = {
        "scores": partial(plot_scores, holdout=holdout),
        "agreement": plot_agreement,
        "coverage": plot_coverage,
        "fitness": plot_fitness,
        "lineage": plot_lineage,
        "diversity": plot_diversity,
    }
    return {name: partial(inline_svg, name, plot, run) for name, plot in plots.items()}


@dataclass
class _Record:
    """What a click on an individual shows."""

    index: int
    birth: Birth
    title: str
    verb: str
    parents: list["_Record"]
    changes: list[list[Change]]  # against each parent
    moves: list[Migration] = field(default_factory=list)


def _records(run: RunRecord) -> list[_Record]:
    records: list[_Record] = []
    by_id: dict[str, _Record] = {}
    for index, birth in enumerate(run.lineage):
        parents = [by_id[parent] for parent in birth.parents if parent in by_id]
        title = f"Child {index}" if birth.parents else "Seed"
        if birth.id in run.members:
            title += f" (member {run.members.index(birth.id) + 1})"
        edits = [changes(parent.birth, birth, _CONTEXT) for parent in parents] or [changes(birth, birth)]
        records.append(_Record(index, birth, title, _VERBS.get(birth.operator, "A child of"), parents, edits))
        by_id[birth.id] = records[-1]
    for move in run.migrations:
        if move.individual in by_id and move.target != by_id[move.individual].birth.island:
            by_id[move.individual].moves.append(move)
    return records


def _members(run: RunRecord, records: list[_Record]) -> list[dict[str, Any]]:
    by_id = {record.birth.id: record for record in records}
    scores = dict(zip(run.members, run.scores.members if run.scores else (), strict=False))
    return [
        {
            "index": by_id[name].index,
            "birth": by_id[name].birth,
            "score": scores.get(name),
            "changes": changes(run.lineage[0], by_id[name].birth),
        }
        for name in run.members
        if name in by_id
    ]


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
    for name in ("count_of", "fields", "percent", "price", "setting", "whole"):
        environment.filters[name] = getattr(wording, name)
    environment.filters.update(clip=clip, island=island_name, stage=stage_name)
    return environment
