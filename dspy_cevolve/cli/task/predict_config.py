"""What `cevolve predict` needs beside the members, kept under one key of the saved ensemble."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pydantic

from ...consensus import Consensus
from ...errors import ConfigError, StoreError
from ...voting import serialization as saved
from ..data.fields import Fields, parse_signature
from .models import Model

ENSEMBLE_FILE = "ensemble.json"
_KEY, _VERSION = "command", 1


@dataclass(frozen=True)
class PredictConfig:
    """`program` is a reminder for the user. Code that a file names is never imported."""

    fields: Fields
    model: Model
    program: str | None = None
    finished: bool = True  # False for the best so far of an interrupted run


def save_ensemble(ensemble: Consensus, config: PredictConfig, path: Path) -> None:
    entry = {
        "version": _VERSION,
        "signature": str(config.fields),
        "columns": {field.name: field.column for field in config.fields.all},
        "model": asdict(config.model),
        "program": config.program,
        "finished": config.finished,
    }
    saved.write(path, {**ensemble.dump_state(), _KEY: entry})


def read_config(path: Path) -> PredictConfig | None:
    """None for an ensemble that was saved from Python."""
    try:
        state = saved.read(path)
        saved.check_format(state)
        return _config(state[_KEY]) if _KEY in state else None
    except StoreError as error:
        raise StoreError(f"Cannot load {path}. {error}") from error
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise StoreError(f"Cannot load {path}. It is damaged ({type(error).__name__}: {error}).") from error


def _config(entry: dict[str, Any]) -> PredictConfig:
    if entry["version"] > _VERSION:
        raise StoreError(f"It was written by a newer cevolve (version {entry['version']}). Upgrade dspy-cevolve.")
    fields = parse_signature(entry["signature"]).with_columns([f"{k}={v}" for k, v in entry["columns"].items()])
    model = pydantic.TypeAdapter(Model).validate_python(entry["model"])
    if model.adapter not in (None, "plain", "xml", "chat", "json"):
        raise ConfigError(f"there is no adapter {model.adapter!r}")
    return PredictConfig(fields, model, entry["program"], entry["finished"])
