"""The saved form of an ensemble's members, and the file that holds it."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dspy

from .._util.files import write_text
from .._util.values import Unencodable, decode, encode
from ..errors import ConfigError, StoreError
from ..program.copying import all_predictors, copy_program
from ..program.nearest import banks_of, nearest_of, set_nearest
from ..text.bank import Nearest
from .settings import is_private, request_settings, with_saved

logger = logging.getLogger(__name__)


def dump_member(member: dspy.Module, ensemble: type) -> dict[str, Any]:
    """The state of each predictor, frozen ones too. A part of the class `ensemble` saves itself."""
    return {
        name: part.dump_state() if isinstance(part, ensemble) else _dump_predictor(name, part)  # type: ignore[attr-defined]
        for name, part in all_predictors(member, ensemble).items()
    }


def dump_banks(members: Sequence[dspy.Module], ensemble: type) -> dict[str, Any]:
    """The rows that the members retrieve demos from, a line for each."""
    return {bank.id: bank.dump() for bank in banks_of(members, ensemble)}


def load_member(
    state: dict[str, Any],
    programs: Sequence[dspy.Module],
    ensemble: type,
    lms: Sequence[dspy.BaseLM],
    banks: dict[str, Any],
) -> dspy.Module:
    """A copy of the first of `programs` that has the saved predictors and fields, given their state."""
    differences = []
    for program in programs:
        member = copy_program(program)
        parts = all_predictors(member, ensemble)
        if difference := _difference(state, parts):
            differences.append(difference)
            continue
        for name, part in parts.items():
            if isinstance(part, dspy.Predict):
                _load_predictor(part, state[name])
                _load_nearest(part, state[name].get("nearest"), banks)
            else:
                part._restore(state[name], lms=lms)
        return member
    raise StoreError(f"It was saved from another program: {differences[0]}. Load it with the program it was made from.")


@contextmanager
def loading(source: object) -> Iterator[None]:
    """Name the file in whatever goes wrong with it."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"Cannot load {source}. {error}") from error
    except (StoreError, Unencodable) as error:
        raise StoreError(f"Cannot load {source}. {error}") from error
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise StoreError(f"Cannot load {source}. It is damaged ({type(error).__name__}: {error}).") from error


def read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise StoreError(f"{error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise StoreError(f"It is damaged, or not JSON ({error}).") from error


def write(path: Path, state: dict[str, Any]) -> None:
    try:
        write_text(path, json.dumps(state, indent=2, ensure_ascii=False, allow_nan=False) + "\n")
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}.") from error


def _dump_predictor(name: str, predictor: dspy.Predict) -> dict[str, Any]:
    signature, settings = predictor.signature, request_settings(predictor.config)
    if unsaved := [key for key, value in predictor.config.items() if not (key in settings or is_private(key, value))]:
        logger.warning(
            "The settings %s of predictor %r are not saved. Load with a program that has them.", unsaved, name
        )
    try:
        return {
            "instructions": signature.instructions,
            "inputs": {key: field_wording(field) for key, field in signature.input_fields.items()},
            "outputs": {key: field_wording(field) for key, field in signature.output_fields.items()},
            "demos": encode(list(predictor.demos)),
            **({"nearest": nearest.dump()} if (nearest := nearest_of(predictor)) else {}),
            "config": encode(settings),
            "decisions": encode(predictor.fields),
        }
    except Unencodable as error:
        raise StoreError(f"Cannot save the demos of predictor {name!r}. {error}") from error


def field_wording(field: Any) -> dict[str, str]:
    return {key: field.json_schema_extra[key] for key in ("prefix", "desc")}


def _difference(state: dict[str, Any], parts: dict[str, Any]) -> str | None:
    if set(state) != set(parts):
        return f"it has the predictors {sorted(state)}, and this program has {sorted(parts)}"
    for name, part in parts.items():
        if isinstance(part, dspy.Predict) == ("format" in state[name]):
            return f"{name!r} is an ensemble in one and a predictor in the other"
        if isinstance(part, dspy.Predict):
            saved = _arrow(state[name]["inputs"], state[name]["outputs"])
            ours = _arrow(part.signature.input_fields, part.signature.output_fields)
            if saved != ours:
                return f"its predictor {name!r} is {saved!r}, and this program's is {ours!r}"
    return None


def _arrow(inputs: dict[str, Any], outputs: dict[str, Any]) -> str:
    return f"{', '.join(sorted(inputs))} -> {', '.join(sorted(outputs))}"


def _load_nearest(predictor: dspy.Predict, state: dict[str, Any] | None, banks: dict[str, Any]) -> None:
    nearest = Nearest.load(state, banks) if state else None
    if nearest:
        decode(nearest.bank.values)  # a row that cannot be read must fail now, and not when an input finds it
    set_nearest(predictor, nearest)


def _load_predictor(predictor: dspy.Predict, state: dict[str, Any]) -> None:
    signature, instructions, demos = predictor.signature, state["instructions"], decode(state["demos"])
    if not isinstance(instructions, str):
        raise TypeError("instructions must be text")
    if not isinstance(demos, list) or not all(isinstance(demo, dict | dspy.Example) for demo in demos):
        raise TypeError("demos must be a list of examples")
    for name, saved in {**state["inputs"], **state["outputs"]}.items():
        if saved != field_wording(signature.fields[name]):
            signature = signature.with_updated_fields(name, prefix=saved["prefix"], desc=saved["desc"])
    signature = signature.with_instructions(instructions)
    if signature.instructions != instructions:  # DSPy dedents all lines but the first, so the text must start lower
        signature = signature.with_instructions("\n" + instructions)
    predictor.signature, predictor.demos, predictor.fields = signature, demos, decode(state["decisions"])
    config = decode(state["config"])
    if state.get("config_is_partial"):
        config = {**predictor.config, **config}
    predictor.config = with_saved(predictor.config, config)
