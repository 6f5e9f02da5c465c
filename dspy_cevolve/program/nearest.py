"""A predictor that is shown, for each input, the nearest training rows as demos."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin

import dspy

from .._util.copies import copy_keys
from .._util.dspy_hooks import before_each_call, program_inputs
from .._util.values import Unencodable, decode, encode
from ..text.bank import Bank, Nearest
from .copying import all_predictors

MANY_LABELS = 100  # with more in a `Literal`, a prompt offers only the likely ones
LIKELY_LABELS, ROWS_FOR_LABELS = 40, 400
ATTRIBUTE = "nearest_demos"


def nearest_of(predictor: Any) -> Nearest | None:
    return vars(predictor).get(ATTRIBUTE)


def set_nearest(predictor: dspy.Predict, nearest: Nearest | None) -> None:
    """The predictor keeps its class, and retrieves whoever calls it."""
    if nearest or nearest_of(predictor):
        setattr(predictor, ATTRIBUTE, nearest)
        before_each_call(predictor, add_nearest)


def banks_of(programs: Iterable[Any], opaque: type | tuple[type, ...] = ()) -> list[Bank]:
    """Each one once."""
    found = (nearest_of(one) for program in programs for one in all_predictors(program, opaque).values())
    return list({nearest.bank.id: nearest.bank for nearest in found if nearest}.values())


def add_nearest(predictor: dspy.Predict, arguments: dict[str, Any]) -> None:
    """Adds to the arguments of one call, unless the program gives demos itself. Stored pickles name this function."""
    if (nearest := nearest_of(predictor)) is None or "demos" in arguments:
        return
    signature, bank = predictor.signature, nearest.bank
    inputs = {name: arguments[name] for name in signature.input_fields if name in arguments}
    # The program may have changed its inputs on the way here, and a row must still not find itself.
    own = set(copy_keys([inputs, program_inputs()]))
    plain = {}
    for name in inputs.keys() & bank.fields:
        with suppress(Unencodable):
            plain[name] = encode(inputs[name])
    crowded = [] if "signature" in arguments else _with_many_labels(signature)
    rows = bank.nearest(plain, max(nearest.count, ROWS_FOR_LABELS if crowded else 0), but=own)
    demos = [dspy.Example(decode(row)) for row in reversed(rows[: nearest.count])]  # the nearest is next to the input
    arguments["demos"] = [*predictor.demos, *demos]
    for name in crowded:
        arguments["signature"] = signature = _with_likely_labels(signature, name, bank, rows)


def _with_many_labels(signature: Any) -> list[str]:
    kinds = {name: field.annotation for name, field in signature.output_fields.items()}
    return [name for name, kind in kinds.items() if get_origin(kind) is Literal and len(get_args(kind)) > MANY_LABELS]


def _with_likely_labels(signature: Any, name: str, bank: Bank, rows: list[dict[str, Any]]) -> Any:
    """Those of the nearest rows, and any that has no row and so could not be near."""
    known = bank.labels(name)
    ranked = dict.fromkeys(row[name] for row in rows if type(row.get(name)) in (str, int))
    near = set(list(ranked)[:LIKELY_LABELS])
    offered = tuple(one for one in get_args(signature.fields[name].annotation) if one in near or one not in known)
    return signature.with_updated_fields(name, type_=Literal[offered]) if offered else signature
