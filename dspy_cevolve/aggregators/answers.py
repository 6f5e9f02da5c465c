"""Which fields vote, when two answers are equal, and lots."""

import dataclasses
import enum
import hashlib
import json
import math
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from decimal import MAX_PREC, Context, Decimal
from functools import lru_cache
from typing import Any

import dspy
import numpy as np
import pydantic

from .._util.values import Unencodable, encode, model_fields

_ASIDES = ("reasoning", "history", "termination_reason")
# No leading zeros: "007" is a code, not 7.
_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)(e[+-]?[0-9]{1,3})?")
_JOINING_UNDERSCORE = re.compile(r"(?<=[^\W_])_(?=[^\W_])")
_EXACT = Context(prec=MAX_PREC)
# Chinese, Japanese and Thai are written without spaces, so there each character counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W{_UNSPACED}]+")

ABSENT, EMPTY = 0, -1  # the codes of no answer and of an empty one


def voting_fields(output_names: Iterable[str], label_names: Iterable[str] = ()) -> tuple[str, ...]:
    """The outputs that the examples carry as labels; if none, all outputs that are not a by-product."""
    outputs, labels = tuple(output_names), set(label_names)
    answers = tuple(name for name in outputs if name not in _ASIDES)
    # Examples may carry a worked `reasoning`, but no two members word theirs alike.
    labelled = tuple(name for name in answers if name in labels) or tuple(name for name in outputs if name in labels)
    return labelled or answers or outputs


def canonical(value: Any) -> Hashable:
    """A form that equal answers share: None, a string, or a tuple of such forms."""
    if isinstance(value, enum.Enum):
        return canonical(value.value)
    if isinstance(value, str):
        text = unicodedata.normalize("NFC", unicodedata.normalize("NFD", value.strip()).casefold())
        text = text.removesuffix(".").rstrip() or text
        return _number(text) if _NUMBER.fullmatch(text) else _JOINING_UNDERSCORE.sub(" ", text)
    if value is None:
        return None
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, np.ndarray | np.generic):
        return canonical(value.tolist() if isinstance(value, np.ndarray) else str(value))
    if isinstance(value, int | float | Decimal):
        return _number(value if isinstance(value, int) else str(value))
    if isinstance(value, list | tuple):
        return ("list", *map(canonical, value))
    if isinstance(value, set | frozenset):
        return canonical_set(value)
    if isinstance(value, Mapping | dspy.Example):
        return ("dict", *sorted(((canonical(key), canonical(item)) for key, item in value.items()), key=repr))
    return canonical(_content(value))


def canonical_set(items: Iterable[Any]) -> Hashable:
    return ("set", *sorted(set(map(canonical, items)), key=repr))


def as_number(value: Any) -> Decimal | None:
    """The finite number that an answer stands for, if any."""
    form = canonical(value)
    return Decimal(form) if isinstance(form, str) and _NUMBER.fullmatch(form) else None


def is_empty(answer: Hashable) -> bool:
    """Whether every voting field of the answer is None or blank text."""
    return isinstance(answer, tuple) and all(form is None or form == "" for form in answer)


@lru_cache(maxsize=8192)
def answer_code(answer: Hashable) -> int:
    """A number for the answer that is the same in any process. Saved calibrations hold these."""
    if answer is None:
        return ABSENT
    if is_empty(answer):
        return EMPTY
    return 1 + int.from_bytes(hashlib.blake2b(_stable(answer).encode(), digest_size=6).digest(), "big")


def words(form: Hashable) -> set[str]:
    """The words in a canonical form."""
    if isinstance(form, tuple):
        parts = form[1:] if form[:1] in (("list",), ("set",), ("dict",)) else form
        return set().union(*map(words, parts))
    return set(_WORD.findall(form)) if isinstance(form, str) else set()


def answer_words(answer: Hashable) -> set[str]:
    """The words in all voting fields of an answer."""
    return set().union(*map(words, answer if isinstance(answer, tuple) else (answer,)))


def overlap(first: set[str], second: set[str]) -> float:
    """The Jaccard index, or 0 for two empty sets."""
    return len(first & second) / max(1, len(first | second))


def plurality(answers: Sequence[Hashable]) -> int:
    """The first member that gave the commonest answer; among equally common ones, the strongest member's."""
    counts = [answers.count(answer) for answer in answers]
    return counts.index(max(counts))


def medoid(answers: Sequence[Hashable]) -> int:
    """The index of the most central of these canonical answers; among equals the first."""
    bags = [answer_words(answer) for answer in answers]
    totals = [math.fsum(overlap(bag, other) for other in bags) for bag in bags]
    return totals.index(max(totals))


def lots(seed: int, inputs: Mapping[str, Any]) -> Callable[[Hashable], bytes]:
    """A sort key that shuffles answers: the same for this seed and input in any process."""
    stream = hashlib.blake2b(f"{seed}".encode(), digest_size=8)
    for name, value in sorted(inputs.items()):
        stream.update(f"{name}={_stable(value)};".encode())

    def lot(answer: Hashable) -> bytes:
        draw = stream.copy()
        draw.update(_stable(answer).encode())
        return draw.digest()

    return lot


def _stable(value: Any) -> str:
    try:
        return json.dumps(encode(value), sort_keys=True)
    except Unencodable:
        return type(value).__name__ if type(value).__repr__ is object.__repr__ else ascii(value)


def _number(value: str | int) -> str:
    number = Decimal(value)
    if not number.is_finite() or abs(number.adjusted()) > 5000:  # written out, it could fill the memory
        return str(number).lower()
    return format(number.normalize(_EXACT), "f") if number else "0"


def _content(value: Any) -> Any:
    if isinstance(value, dspy.Reasoning):
        return str(value)
    if isinstance(value, pydantic.BaseModel):
        fields = model_fields(value)
        # DSPy's decision types carry a confidence beside the decision.
        return fields["value"] if isinstance(value, dspy.Type) and {"value", "confidence"} <= set(fields) else fields
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}
    return repr(value)
