"""`cevolve optimize`: the search, its verdict on the held-out rows, and the report."""

import shlex
from argparse import Namespace
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import dspy

from ...consensus import Consensus
from ...errors import CEvolveError, Interrupted
from ...optimizer import CEvolve
from ...run import Run
from ...session.corrections import output_changes, revised
from ...store.record import HOLDOUT_FILE, HOLDOUT_VERSION
from ...voting import serialization
from ..console import Console, Result
from ..destination import report_file, run_file
from ..running.results import REPORT_FILE, holdout_table, run_data
from ..task.kept import ROWS_FILE
from ..task.load_code import load_code, predict_command
from ..task.predict_config import ENSEMBLE_FILE, PredictConfig, read_config, save_ensemble
from ..task.setup import CommandSetup, prepare

EVOLVED_FILE = "ensemble-evolved.json"  # what the search found, where the held-out rows favour the seed
INTERRUPTED_FILE = "ensemble-interrupted.json"
_RESUME = "The same command resumes, and pays again only for requests that were in flight."


def run(args: Namespace, console: Console) -> Result:
    return optimize(prepare(args, console), console)


def optimize(setup: CommandSetup, console: Console) -> Result:
    no_report = _why_no_report(setup.folder)
    console.remark(*filter(None, [no_report]))
    files = _Files(setup)
    report = None if no_report else report_file(setup.folder, setup.folder / REPORT_FILE, "--run-dir")
    with setup.model_context():
        ensemble = _compile(setup, files, console)
        paths = files.save(ensemble)
    served = read_config(paths["ensemble"])
    assert served is not None
    if report:
        from ...report import write_report

        code, command = (line(setup.folder, ensemble.run, served) for line in (load_code, predict_command))
        paths["report"] = report.write(partial(write_report, ensemble.run, load_code=code, command=command))
    return _result(setup, ensemble.run, served, paths, no_report)


class _Files:
    """The JSON files of the run's folder. Making this refuses any that the command did not write."""

    def __init__(self, setup: CommandSetup) -> None:
        self._setup = setup
        names = (ENSEMBLE_FILE, EVOLVED_FILE, INTERRUPTED_FILE, HOLDOUT_FILE)
        self._served, self._evolved, self._interrupted, self._holdout = (run_file(setup.folder, one) for one in names)
        self._rows = run_file(setup.folder, ROWS_FILE)

    def save(self, ensemble: Consensus) -> dict[str, Path]:
        """What the verdict says to deploy, and beside it what the search found, if that is something else."""
        search, setup = ensemble.run, self._setup
        paths = {}
        if search.seed_plan or self._evolved.path.exists():  # one from a smaller budget would be out of date
            evolved = search.ensemble(_searched(setup), lms=setup.options.get("task_lms", ()), evolved=True)
            paths["evolved"] = self._evolved.write(partial(_save, evolved, setup.config))
        save = partial(_save, ensemble, setup.config)
        if search.deployed().saved and setup.earlier_fields:  # the earlier one stays, with its own labels and limit
            save = partial(save_ensemble, ensemble, replace(setup.config, fields=setup.earlier_fields))
        paths["ensemble"] = self._served.write(save)
        self._save_rows()
        if search.holdout:
            holdout = {"version": HOLDOUT_VERSION, "members": search.members, **search.holdout}
            self._holdout.write(lambda draft: serialization.write(draft, holdout))
        return paths

    def save_unfinished(self, ensemble: Consensus) -> str:
        """The best so far may be worse than a finished run's result, so it does not replace one."""
        has_result = self._served.path.exists() and (earlier := read_config(self._served.path)) and earlier.finished
        file = self._interrupted if has_result else self._served
        path = file.write(partial(_save, ensemble, replace(self._setup.config, finished=False)))
        self._save_rows()
        return f"The best ensemble so far is in {path}."

    def _save_rows(self) -> None:
        if rows := self._setup.rows:
            self._rows.write(partial(rows.write, self._setup.config.fields))


def _save(ensemble: Consensus, config: PredictConfig, path: Path) -> None:
    """An update's seed is the first member. The kept limit is a multiple of that, so that no update raises the bill."""
    limit, scores, calibration = config.options.max_answer_cost, ensemble.run.scores, ensemble.calibration
    if limit and scores and scores.seed_tokens and calibration and calibration.tokens[0]:
        limit = round(limit * scores.seed_tokens / calibration.tokens[0], 4)
        options = replace(config.options, max_answer_cost=limit if config.model.also else max(1.0, limit))
        config = replace(config, options=options)
    save_ensemble(ensemble, config, path)


def _searched(setup: CommandSetup) -> dspy.Module:
    """The program whose prompts the search evolved."""
    program, given = setup.program, setup.arguments
    if not isinstance(program, Consensus):
        return program
    changes = output_changes(program.members[0], [*given["trainset"], *(given["corrections"] or ())], given["program"])
    return revised(program, changes, (), ()).members[0]


def _why_no_report(folder: Path) -> str | None:
    if all(map(find_spec, ("jinja2", "matplotlib"))):
        return None
    return (
        "No report: it needs the 'report' extra (from a checkout: pip install \".[report]\"). "
        f"Then run: cevolve report {shlex.quote(str(folder))}"
    )


def _compile(setup: CommandSetup, files: _Files, console: Console) -> Consensus:
    optimizer = CEvolve(**setup.options, log_dir=setup.folder, progress=not console.quiet)
    try:
        ensemble = optimizer.compile(setup.program, **setup.arguments)
    except Interrupted as stop:
        if stop.ensemble is None:
            raise KeyboardInterrupt(f"Interrupted. {_RESUME}") from None
        console.remark(stop.ensemble.run.summary())
        raise KeyboardInterrupt(f"Interrupted. {files.save_unfinished(stop.ensemble)} {_RESUME}") from None
    except CEvolveError as error:
        if error.ensemble is not None and error.ensemble.run.spend.tokens:  # the model answered at least once
            error.args = (f"{error.args[0]}\n{files.save_unfinished(error.ensemble)}",)
        raise
    console.remark(ensemble.run.summary().replace(f"{ensemble.run.verdict}\n", ""))  # the verdict ends the output
    return ensemble


def _result(
    setup: CommandSetup, search: Run, config: PredictConfig, paths: dict[str, Path], no_report: str | None
) -> Result:
    lines = [*holdout_table(search), str(search.verdict or "The run stopped before the seed was scored.")]
    held_out = len(setup.arguments["testset"] or ())
    if (scored := search.holdout["examples"] if search.holdout else 0) < held_out:
        covered = f"{scored:,}" if scored else "too few"
        lines.append(f"The budget covered {covered} of the {held_out:,} held-out rows.")
    lines.append(
        f"Spent in all: {search.spend}; {search.test_spend.calls:,.0f} of the calls went to the held-out rows."
    )
    if search.seed_plan:
        seed_name = "the earlier one" if search.deployed().saved else "the seed"
        lines += [f"Ensemble ({seed_name}): {paths['ensemble']}", f"What the search found: {paths['evolved']}"]
    else:
        lines.append(f"Ensemble: {paths['ensemble']}")
    # If the user edited the folder's file meanwhile, the result is beside it.
    served = shlex.quote(str(setup.folder if paths["ensemble"].name == ENSEMBLE_FILE else paths["ensemble"]))
    lines += [
        no_report or f"Report: {paths['report']}",
        f"Prompts: cevolve prompts {served}",
        f"Review threshold: cevolve threshold {served} --precision 0.9",
        f"Next: cevolve predict {served} NEW.csv{config.predict_options()}",
    ]
    data = {
        "run_dir": str(setup.folder),
        **{name: str(paths[name]) if name in paths else None for name in ("ensemble", "evolved", "report")},
        "signature": str(config.fields),
        "metric": setup.metric_name,
        **run_data(search),
    }
    return Result(lines, data)
