"""The examples whose answers a program can show to its model, so that a score on them says nothing."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import dspy

from .._util.copies import copy_keys, field_keys
from .copying import all_predictors
from .nearest import banks_of


def in_own_prompt(program: Any, examples: Sequence[dspy.Example]) -> set[int]:
    """The positions of the examples that the program holds, as demos of any kind or in a classifier, and of copies."""
    held = keys_in_banks(program) | _keys_in_classifiers(program)
    keys = copy_keys(example.inputs() for example in examples) if held else []
    return among_demos(program, examples) | {index for index, key in enumerate(keys) if key in held}


def keys_in_banks(program: Any) -> set[str]:
    """The copy keys of the rows that it retrieves demos from. None finds itself, but they are no new rows to it."""
    return {key for bank in banks_of([program]) for key in bank.rows}


def _keys_in_classifiers(program: Any) -> set[str]:
    """An ensemble's classifier knows by heart the rows that its search saw."""
    modules = [module for _, module in program.named_sub_modules()] if isinstance(program, dspy.Module) else []
    ensembles = [one for one in modules if getattr(getattr(one, "calibration", None), "classifier", None)]
    return {key for one in ensembles for key in getattr(one, "seen", ())}


def among_demos(program: Any, examples: Sequence[dspy.Example]) -> set[int]:
    """The positions of the examples that are, or are copies of, demos of the program or of an ensemble's members.

    A predictor may get only some of the inputs, or get them under other names. So a demo holds an example if it has
    the input that best tells the examples apart, and differs in no input of the same name.
    """
    holders = defaultdict(list)
    for demo in field_keys(_demos(program)):
        for value in set(demo.values()):
            holders[value].append(demo)
    if not holders:
        return set()
    rows = field_keys(example.inputs() for example in examples)
    names = {name for row in rows for name in row}
    variety = {name: len({row.get(name) for row in rows}) for name in names}

    def is_held(row: dict[str, str]) -> bool:
        most = max(variety[name] for name in row)
        demos = (demo for name, value in row.items() if variety[name] == most for demo in holders.get(value, ()))
        return any(all(demo.get(name, value) == value for name, value in row.items()) for demo in demos)

    return {index for index, row in enumerate(rows) if is_held(row)}


def _demos(program: Any) -> list[Any]:
    """Fixed demos, and all that a `dspy.KNN` can retrieve."""
    demos: list[Any] = []
    for holder in all_predictors(program, opaque=dspy.KNN).values():
        demos += holder.trainset if isinstance(holder, dspy.KNN) else holder.demos
    # `KNNFewShot` keeps its `KNN` only in the closure of the `forward` that it sets on a module.
    for _, module in program.named_sub_modules() if isinstance(program, dspy.Module) else ():
        for cell in getattr(vars(module).get("forward"), "__closure__", None) or ():
            if isinstance(cell.cell_contents, dspy.KNNFewShot):
                demos += cell.cell_contents.KNN.trainset
    return demos
