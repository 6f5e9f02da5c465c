"""`cevolve prompts`: the instructions and demos of an ensemble's members."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

import dspy

from ...consensus import Consensus
from ...errors import ConfigError
from ...run import load_run
from ...store.folder import FILE_NAME
from ...store.record import describe_nearest
from ...store.upgrade import upgraded_ensemble
from ...voting import serialization
from ...voting.member_models import saved_names
from ...voting.prompts import Prompt, Prompts
from ..console import Console, Result
from ..task.predict_config import ensemble_path, read_config, saved_task
from ..task.programs import signature_program


def run(args: Namespace, console: Console) -> Result:
    path = ensemble_path(args.ensemble)
    folder = Path(args.ensemble)
    config = read_config(path) if path.exists() or not folder.is_dir() else None
    has_program = args.program or args.signature or (config and not config.program)
    if (folder / FILE_NAME).exists() and not (has_program and path.exists()):
        prompts = _of_run(folder)
    else:
        program, fields = saved_task(path, config or read_config(path), args)
        with serialization.loading(path):  # no model is called, so its name is enough
            lms = list(map(dspy.BaseLM, saved_names(upgraded_ensemble(serialization.read(path))["models"])))
        with dspy.context(adapter=config.model.make_adapter() if config else None):
            prompts = Consensus.from_file(path, program or signature_program(fields), lms=lms).prompts()
    return Result([str(prompts)], {"prompts": [asdict(prompt) for prompt in prompts]})


def _of_run(folder: Path) -> Prompts:
    """It needs no code. A run that is live, or of an earlier format, has not stored the messages."""
    record = load_run(folder).deployed()
    if record.member_prompts:
        return record.prompts()
    if not record.members:
        raise ConfigError(f"The run in {folder} has not chosen any prompts yet.")
    births = {birth.id: birth for birth in record.lineage}
    return Prompts(
        tuple(
            Prompt(index, name, text, birth.demos.get(name, []), [], describe_nearest(birth.nearest.get(name)))
            for index, birth in enumerate(births[member] for member in record.members)
            for name, text in birth.instructions.items()
        )
    )
