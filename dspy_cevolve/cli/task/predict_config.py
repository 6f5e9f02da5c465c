"""What `cevolve predict` needs beside the members, kept under one key of the saved ensemble."""

import math
import shlex
from argparse import Namespace
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import dspy
import pydantic

from ...consensus import Consensus
from ...errors import ConfigError, StoreError
from ...store.upgrade import check_ensemble_format
from ...voting import serialization
from ..data.fields import Fields, parse_signature
from .kept import KeptOptions
from .models import Model, check_saved_endpoint
from .programs import choose_fields, load_program, signature_program

ENSEMBLE_FILE = "ensemble.json"
_KEY, _VERSION = "command", 2  # Version 1 has the same keys, but no tags and no optional fields in its signature.


@dataclass(frozen=True)
class PredictConfig:
    """`program` is a reminder for the user. Code that a file names is never imported."""

    fields: Fields
    model: Model
    program: str | None = None
    finished: bool = True  # False for the best so far of an interrupted run
    route: str | None = None  # for the loading code: the DSPy name that sends what the endpoint understands
    options: KeptOptions = field(default_factory=KeptOptions)

    def predict_options(self) -> str:
        """What `cevolve predict` must be told again, for the shell."""
        options = f" --program {shlex.quote(self.program)}" if self.program else ""
        if self.model.without_tokens().lacks_path:
            return f'{options} --endpoint "$MODEL_ENDPOINT"'
        return f"{options} --endpoint {shlex.quote(str(self.model.endpoint))}" if self.model.needs_endpoint else options


def save_ensemble(ensemble: Consensus, config: PredictConfig, path: Path) -> None:
    entry = {
        "version": _VERSION,
        "signature": str(config.fields),
        "columns": {one.name: one.column for one in config.fields.all},
        "model": asdict(config.model.without_tokens()),
        "program": config.program,
        "finished": config.finished,
        "route": config.route,
        "options": asdict(config.options),
    }
    serialization.write(path, {**ensemble.dump_state(), _KEY: entry})


def read_config(path: Path) -> PredictConfig | None:
    """None for an ensemble that was saved from Python."""
    with serialization.loading(path):
        state = serialization.read(path)
        check_ensemble_format(state)
        return _config(state[_KEY]) if _KEY in state else None


def ensemble_path(name: str) -> Path:
    """`name` is a run folder or the file itself."""
    return Path(name) / ENSEMBLE_FILE if Path(name).is_dir() else Path(name)


def saved_task(path: Path, config: PredictConfig | None, args: Namespace) -> tuple[dspy.Module | None, Fields]:
    """The user's own program, if the ensemble was made from one, and the fields. Options replace what was saved."""
    if config and config.program and not args.program:
        raise ConfigError(
            f"{path} was made from your own program. Name it again: --program {shlex.quote(config.program)}"
        )
    if not config and not (args.program or args.signature):
        raise ConfigError(f"{path} was saved from Python. Give --program or --signature.")
    program = load_program(args.program) if args.program else None
    return program, config.fields if config and not args.signature else choose_fields(args.signature, program)


def saved_model(path: Path, config: PredictConfig | None, args: Namespace) -> Model:
    if not config and not args.model:
        raise ConfigError(f"{path} was saved from Python, without a model. Give --model, and --program or --signature.")
    model = (config.model if config else Model()).with_options(args)
    check_saved_endpoint(model, args)
    return model


def load_served(args: Namespace) -> tuple[Consensus, PredictConfig]:
    """The ensemble as the options say to serve it."""
    path = ensemble_path(args.ensemble)
    config = read_config(path)
    model = saved_model(path, config, args)
    program, fields = saved_task(path, config, args)
    lms = model.lms(args.api_key_env)
    ensemble = Consensus.from_file(path, program or signature_program(fields), lms=lms, lazy=args.lazy or None)
    needs_confidence = args.stop_at is not None or args.review_below is not None
    if args.members and args.members < len(ensemble.members):
        if needs_confidence:
            raise ConfigError("Confidence was measured for all the members. To ask only the first, use --stop-at 0.")
        kept, seen = ensemble.members[: args.members], ensemble.seen
        ensemble = Consensus(kept, ensemble.aggregator, ensemble.lazy, ensemble.timeout, ensemble.min_votes)
        ensemble.seen = seen
    if needs_confidence and not ensemble.calibration:
        raise uncalibrated(path)
    if args.stop_at == math.inf:
        ensemble.stop_at, ensemble.lazy = None, args.lazy
    elif args.stop_at is not None:
        ensemble.stop_at = args.stop_at
    options = config.options if config else KeptOptions()
    return ensemble, PredictConfig(fields.with_columns(args.column), model, args.program, options=options)


def uncalibrated(path: Path) -> ConfigError:
    return ConfigError(
        f"{path} has no calibration, so its answers have no confidence. Run optimize again, with --start-from to keep "
        "its prompts, or call calibrate(examples, metric) on it in Python and save it."
    )


def _config(entry: dict[str, Any]) -> PredictConfig:
    if entry["version"] > _VERSION:
        raise StoreError(f"It was written by a newer cevolve (version {entry['version']}). Upgrade dspy-cevolve.")
    try:
        fields = parse_signature(entry["signature"]).with_columns([f"{k}={v}" for k, v in entry["columns"].items()])
    except ConfigError as error:
        raise StoreError(f"It is damaged: {error}") from error
    return pydantic.TypeAdapter(PredictConfig).validate_python({**entry, "fields": fields})
