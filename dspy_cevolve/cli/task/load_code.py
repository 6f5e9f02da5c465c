"""The Python and the command that serve a run's ensemble, for the report and the closing lines."""

import shlex
from pathlib import Path

from ...report.serving import aggregator_argument, lms_argument
from ...run import Run
from .models import Model
from .predict_config import ENSEMBLE_FILE, PredictConfig

_ADAPTERS = {"plain": "PlainAdapter", "xml": "dspy.XMLAdapter", "chat": "dspy.ChatAdapter", "json": "dspy.JSONAdapter"}


def load_code(folder: Path, run: Run, config: PredictConfig | None) -> str:
    """Leaves the ensemble in `ensemble`. A folder that `compile` wrote has no `config`, and no ensemble file."""
    if config is None:
        arguments = f"program{aggregator_argument(run)}{lms_argument(run)}"
        imports = "import dspy\n" * ("task_lms" in run.settings) + "from dspy_cevolve import load_run"
        return f"{imports}\n\nensemble = load_run({str(folder)!r}).ensemble({arguments})"
    model = config.model
    local_names = ["LocalLM"] if any(one.is_local for one in (model, *model.others())) else []
    lms = f", lms=[{', '.join(_lm_code(one, None) for one in model.others())}]" if model.also else ""
    if model.adapter_name == "plain":
        local_names.append("PlainAdapter")
    route = None if model.also else config.route  # the file knows several models by their names
    arguments = f"program{aggregator_argument(run)}{lms}"
    name, loading = "Consensus", f"Consensus.from_file({str(folder / ENSEMBLE_FILE)!r}, {arguments})"
    if not _is_in_file(run, config):
        name, loading = "load_run", f"load_run({str(folder)!r}).ensemble({arguments})"
    lines = ["import os"] if model.without_tokens().lacks_path else []
    lines += ["import dspy", f"from dspy_cevolve import {name}"]
    if local_names:
        lines.append(f"from dspy_cevolve.local import {', '.join(local_names)}")
    lines += [
        "",
        f"dspy.configure(lm={_lm_code(model, route)}, adapter={_ADAPTERS[model.adapter_name]}())",
        _program_code(config),
        f"ensemble = {loading}",
    ]
    return "\n".join(lines)


def predict_command(folder: Path, run: Run, config: PredictConfig | None) -> str | None:
    """None unless the folder has a file that holds what the verdict says to deploy."""
    if config is None or not _is_in_file(run, config):
        return None
    return f"cevolve predict {shlex.quote(str(folder))} NEW.csv{config.predict_options()}"


def _is_in_file(run: Run, config: PredictConfig) -> bool:
    """Not if the run has gone on since the file was written, or is of a format whose file never holds the seed."""
    has_gone_on = run.stop_reason is None or config.finished == (run.stop_reason == "interrupted")
    return not (has_gone_on or (run.seed_plan and not run.seed_plan["member_prompts"]))


def _program_code(config: PredictConfig) -> str:
    if config.program:
        return f"# `program` is your own, from {config.program!r}"
    return f"program = dspy.Predict({str(config.fields)!r})"


def _lm_code(model: Model, route: str | None) -> str:
    name = model.name.partition(":")[2] if model.is_local else route or model.dspy_name
    settings = {setting: repr(value) for setting, value in model.settings().items()}
    if model.without_tokens().lacks_path:  # its path may hold a key
        settings["api_base"] = 'os.environ["MODEL_ENDPOINT"]'
    arguments = [repr(name)] if name else []
    arguments += [f"{setting}={code}" for setting, code in settings.items()]
    return f"{'LocalLM' if model.is_local else 'dspy.LM'}({', '.join(arguments)})"
