"""Pickles for the workers, and the reason when something has none."""

import copyreg
import io
import pickle
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import cloudpickle
import dspy

from ...consensus import Consensus

SHARED_BYTES = 1 << 20  # an array of this size is shared by a node's workers, not copied to each
_DEEPEST, _WIDEST = 6, 200  # of the search for what cannot be pickled


class Packer(cloudpickle.Pickler):
    """Keeps large arrays apart, leaves out the LMs' past prompts, and notes the models and classes that it meets."""

    def __init__(self) -> None:
        self.file = io.BytesIO()
        self.arrays: list[memoryview] = []
        self.lms: list[dspy.BaseLM] = []
        self.classes: list[type] = []
        super().__init__(self.file, protocol=5, buffer_callback=self._stays_inside)

    def _stays_inside(self, buffer: pickle.PickleBuffer) -> bool:
        if small := buffer.raw().nbytes < SHARED_BYTES:
            return small
        self.arrays.append(buffer.raw())
        return False

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Consensus):  # its own pickle is meant for a file, and has no LMs
            state = {**dspy.Module.__getstate__(value), "run": None}
            return copyreg.__newobj__, (type(value),), state  # type: ignore[attr-defined]
        if isinstance(value, dspy.BaseLM):
            self.lms.append(value)
            recipe = list(value.__reduce_ex__(5))
            if len(recipe) > 2 and isinstance(recipe[2], dict):
                recipe[2] = {**recipe[2], "history": []}
            return tuple(recipe)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.classes.append(value)
        return reduced


def dump_back(value: Any, classes: Sequence[type]) -> bytes:
    """For the driver. A class that came from there goes back as its number: a copy would overwrite the original."""
    numbers, file = {id(kind): number for number, kind in enumerate(classes)}, io.BytesIO()

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            return numbers.get(id(item))

    Pickler(file).dump(value)
    return file.getvalue()


def load_back(data: bytes, classes: Sequence[type]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> type:
            return classes[number]

    return Unpickler(io.BytesIO(data)).load()


def obstacle(name: str, value: Any, holders: tuple[Any, ...] = ()) -> str | None:
    """The path and type of the part of `value` that cannot be pickled, if there is one."""
    skipped = {id(holder) for holder in holders}

    class Probe(Packer):
        def persistent_id(self, item: Any) -> int | None:
            return 0 if id(item) in skipped else None  # a way back up is not this part's fault

    try:
        Probe().dump(value)
    except Exception as error:
        for step, part in islice(_parts(value), _WIDEST if len(holders) < _DEEPEST else 0):
            if part is not value and (found := obstacle(name + step, part, (*holders, value))):
                return found
        return f"{name}, a {type(value).__name__} ({error})"
    return None


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        return ((f"[{key!r}]", item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return ((f"[{index}]", item) for index, item in enumerate(value))
    # An LM has locks that its pickle leaves out.
    attributes = value.__getstate__() if isinstance(value, dspy.LM) else getattr(value, "__dict__", {})
    return ((f".{name}", item) for name, item in attributes.items() if name not in ("history", "callbacks"))
