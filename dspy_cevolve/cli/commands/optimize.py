"""`cevolve optimize`: the search, the held-out scores and the report, each saved as soon as it is done."""

import shlex
from argparse import Namespace
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...consensus import Consensus
from ...errors import BudgetError, CEvolveError, Interrupted
from ...rollouts.batch import BatchRunner, spent_in
from ...run import Run
from ...spend import Spend
from ...store.folder import working_in
from ..console import Console, Result
from ..running import budget_split
from ..running.holdout import score_held_out
from ..running.results import REPORT_FILE, holdout_table, save_holdout, search_data
from ..task.load_code import load_code
from ..task.predict_config import ENSEMBLE_FILE, read_config, save_ensemble
from ..task.setup import CommandSetup, prepare

_RESUME = "The same command resumes, and pays again only for requests that were in flight."


def run(args: Namespace, console: Console) -> Result:
    return optimize(prepare(args, console), console)


def optimize(setup: CommandSetup, console: Console) -> Result:
    no_report = _why_no_report(setup.folder)
    console.remark(*filter(None, [no_report]))
    with (
        working_in(setup.folder / "holdout") as database,
        setup.model_context(),
        budget_split.refusals_in_whole_caps(setup, database),
    ):
        caps = budget_split.search_caps(setup, database)
        ensemble = _search(setup, caps, console)
        search: Run = ensemble.run
        save_ensemble(ensemble, setup.config, setup.folder / ENSEMBLE_FILE)
        budget_split.remember(setup, caps, database)
        left = budget_split.held_out_caps(setup, search)
        runner = BatchRunner(database, left, setup.budget.prices, setup.threads // len(ensemble.members))
        try:
            with runner.running():
                holdout = score_held_out(setup, ensemble, search, runner, console.quiet)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"Interrupted after the search. The ensemble is in {setup.folder / ENSEMBLE_FILE}. {_RESUME}"
            ) from None
        held_out_spend = spent_in(database)
    if holdout:
        holdout["spend"] = asdict(replace(held_out_spend, seconds=0.0))
        save_holdout(setup.folder, search, holdout)
    if not no_report:
        from ...report import write_report

        code = load_code(setup.folder, search, setup.config)
        write_report(search, setup.folder / REPORT_FILE, holdout=holdout, load_code=code)
    return _result(setup, search, holdout, held_out_spend, no_report)


def _why_no_report(folder: Path) -> str | None:
    if all(map(find_spec, ("jinja2", "matplotlib", "sklearn"))):
        return None
    return (
        "No report: it needs the 'report' extra (from a checkout: pip install \".[report]\"). "
        f"Then run: cevolve report {shlex.quote(str(folder))}"
    )


def _search(setup: CommandSetup, caps: dict[str, float], console: Console) -> Consensus:
    if spent := [name for name, cap in caps.items() if cap <= 0]:
        raise BudgetError(f"--{spent[0]} is used up. It counts all that {setup.folder} has spent; raise it.")
    optimizer = setup.optimizer(caps, log_dir=setup.folder, progress=not console.quiet)
    try:
        return optimizer.compile(setup.program, trainset=setup.trainset, valset=setup.valset)
    except Interrupted as stop:
        if stop.ensemble is None:
            raise KeyboardInterrupt(f"Interrupted. {_RESUME}") from None
        raise KeyboardInterrupt(f"Interrupted. {_save_unfinished(setup, stop.ensemble)} {_RESUME}") from None
    except CEvolveError as error:
        if error.ensemble is not None and error.ensemble.run.spend.tokens:  # the model answered at least once
            error.args = (f"{error.args[0]}\n{_save_unfinished(setup, error.ensemble)}",)
        raise


def _save_unfinished(setup: CommandSetup, ensemble: Consensus) -> str:
    path = setup.folder / ENSEMBLE_FILE
    if path.exists() and (earlier := read_config(path)) and earlier.finished:
        path = path.with_stem("ensemble-interrupted")  # the best so far may be worse than a finished run's
    save_ensemble(ensemble, replace(setup.config, finished=False), path)
    return f"The best ensemble so far is in {path}."


def _result(
    setup: CommandSetup, search: Run, holdout: dict[str, Any] | None, extra: Spend, no_report: str | None
) -> Result:
    total, scored = search.spend + extra, holdout["examples"] if holdout else 0
    lines = holdout_table(holdout) if holdout else ["There are no held-out scores; the search's own are optimistic."]
    if scored < len(setup.held_out):
        lines.append(f"The budget covered {scored:,} of the {len(setup.held_out):,} held-out rows.")
    ensemble, report = setup.folder / ENSEMBLE_FILE, None if no_report else setup.folder / REPORT_FILE
    folder = shlex.quote(str(setup.folder))
    own = f" --program {shlex.quote(setup.config.program)}" if setup.config.program else ""
    lines += [
        f"Spent in all: {total}; {extra.calls:,.0f} of the calls went to the held-out rows.",
        f"Ensemble: {ensemble}",
        no_report or f"Report: {report}",
        f"Prompts: cevolve prompts {folder}",
        f"Review threshold: cevolve threshold {folder} --precision 0.9",
        f"Next: cevolve predict {folder} NEW.csv{own}",
    ]
    data = {
        "run_dir": str(setup.folder),
        "ensemble": str(ensemble),
        "report": report and str(report),
        "signature": str(setup.config.fields),
        "metric": setup.metric_name,
        **search_data(search),
        "holdout": holdout,
        "spend": asdict(total),
    }
    return Result(lines, data)
