"""`cevolve report`: the HTML report of a run, with its verdict."""

from argparse import Namespace
from pathlib import Path

from ...report import write_report
from ...run import load_run
from ..console import Console, Result
from ..destination import report_file
from ..running.results import REPORT_FILE, holdout_table, run_data
from ..task.load_code import load_code, predict_command
from ..task.predict_config import ENSEMBLE_FILE, read_config


def run(args: Namespace, console: Console) -> Result:
    folder = Path(args.run_dir)
    search = load_run(folder)
    destination = report_file(folder, Path(args.output or folder / REPORT_FILE), "--output")
    config = read_config(folder / ENSEMBLE_FILE) if (folder / ENSEMBLE_FILE).exists() else None
    code, command = load_code(folder, search, config), predict_command(folder, search, config)
    path = destination.write(lambda draft: write_report(search, draft, load_code=code, command=command))
    lines = [search.summary(), *holdout_table(search), f"Report: {path}"]
    return Result(lines, {"report": str(path), **run_data(search)})
