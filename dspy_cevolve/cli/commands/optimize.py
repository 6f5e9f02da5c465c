"""`cevolve optimize`: the search, the held-out scores and the report, each saved as soon as it is done."""

import shlex
from argparse import Namespace
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...consensus import Consensus
from ...errors import BudgetError, Interrupted
from ...run import Run
from ...spend import Spend
from ...store.folder import working_in
from .. import allowance
from ..console import Console, Result
from ..holdout import score_held_out
from ..job import Job, prepare
from ..metered import Metered, spent_in
from ..recipe import ENSEMBLE_FILE, read_recipe, save_ensemble
from ..results import REPORT_FILE, holdout_table, save_holdout, search_data

_RESUME = "The same command resumes, and pays again only for requests that were in flight."


def run(args: Namespace, console: Console) -> Result:
    return optimize(prepare(args, console), console)


def optimize(job: Job, console: Console) -> Result:
    no_report = _why_no_report(job.folder)
    console.remark(*filter(None, [no_report]))
    with (
        working_in(job.folder / "holdout") as database,
        job.model_context(),
        allowance.refusals_in_whole_caps(job, database),
    ):
        caps = allowance.search_caps(job, database)
        ensemble = _search(job, caps, console)
        search: Run = ensemble.run
        save_ensemble(ensemble, job.recipe, job.folder / ENSEMBLE_FILE)
        allowance.remember(job, caps, database)
        left = allowance.held_out_caps(job, search)
        try:
            with Metered(database, left, job.budget, job.threads // len(ensemble.members)) as metered:
                holdout = score_held_out(job, ensemble, search, metered, console.quiet)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"Interrupted after the search. The ensemble is in {job.folder / ENSEMBLE_FILE}. {_RESUME}"
            ) from None
        held_out_spend = spent_in(database)
    if holdout:
        save_holdout(job.folder, search, holdout)
    if not no_report:
        from ...report import write_report

        write_report(search, job.folder / REPORT_FILE, holdout=holdout)
    return _result(job, search, holdout, held_out_spend, no_report)


def _why_no_report(folder: Path) -> str | None:
    if all(map(find_spec, ("jinja2", "matplotlib", "sklearn"))):
        return None
    return (
        "No report: it needs the 'report' extra (from a checkout: pip install \".[report]\"). "
        f"Then run: cevolve report {shlex.quote(str(folder))}"
    )


def _search(job: Job, caps: dict[str, float], console: Console) -> Consensus:
    if spent := [name for name, cap in caps.items() if cap <= 0]:
        raise BudgetError(f"--{spent[0]} is used up. It counts all that {job.folder} has spent; raise it.")
    optimizer = job.optimizer(caps, log_dir=job.folder, progress=not console.quiet)
    try:
        return optimizer.compile(job.program, trainset=job.trainset, valset=job.valset)
    except Interrupted as stop:
        if stop.ensemble is None:
            raise KeyboardInterrupt(f"Interrupted. {_RESUME}") from None
        path = job.folder / ENSEMBLE_FILE
        if path.exists() and (earlier := read_recipe(path)) and earlier.finished:
            path = path.with_stem("ensemble-interrupted")  # the best so far may be worse than a finished run's
        save_ensemble(stop.ensemble, replace(job.recipe, finished=False), path)
        raise KeyboardInterrupt(f"Interrupted. The best ensemble so far is in {path}. {_RESUME}") from None


def _result(job: Job, search: Run, holdout: dict[str, Any] | None, extra: Spend, no_report: str | None) -> Result:
    total, scored = search.spend + extra, holdout["examples"] if holdout else 0
    lines = holdout_table(holdout) if holdout else ["There are no held-out scores; the search's own are optimistic."]
    if scored < len(job.held_out):
        lines.append(f"The budget covered {scored:,} of the {len(job.held_out):,} held-out rows.")
    ensemble, report = job.folder / ENSEMBLE_FILE, None if no_report else job.folder / REPORT_FILE
    own = f" --program {shlex.quote(job.recipe.program)}" if job.recipe.program else ""
    lines += [
        f"Spent in all: {total}; {extra.calls:,.0f} of the calls went to the held-out rows.",
        f"Ensemble: {ensemble}",
        no_report or f"Report: {report}",
        f"Next: cevolve predict {shlex.quote(str(job.folder))} NEW.csv{own}",
    ]
    data = {
        "run_dir": str(job.folder),
        "ensemble": str(ensemble),
        "report": report and str(report),
        "signature": str(job.recipe.fields),
        "metric": job.metric_name,
        **search_data(search),
        "holdout": holdout,
        "spend": asdict(total),
    }
    return Result(lines, data)
