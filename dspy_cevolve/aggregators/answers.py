"""Which fields vote, and what the rules do with answers in their canonical form."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from .._util.equality import LOGPROBS
from .._util.values import Unencodable, encode

_ASIDES = ("reasoning", "history", "termination_reason")
# Chinese, Japanese and Thai are written without spaces, so there each character counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W{_UNSPACED}]+")

ABSENT, EMPTY = 0, -1  # the codes of no answer and of an empty one


@dataclass(frozen=True)
class Coded:
    """Stands for an answer of which only the code has been kept."""

    code: int


def voting_fields(output_names: Iterable[str], label_names: Iterable[str] = ()) -> tuple[str, ...]:
    """The outputs that the examples carry as labels; if none, all outputs that are not a by-product."""
    outputs, labels = tuple(name for name in output_names if name != LOGPROBS), set(label_names)
    answers = tuple(name for name in outputs if name not in _ASIDES)
    # Examples may carry a worked `reasoning`, but no two members word theirs alike.
    labelled = tuple(name for name in answers if name in labels) or tuple(name for name in outputs if name in labels)
    return labelled or answers or outputs


def is_empty(answer: Hashable) -> bool:
    """Whether every voting field of the answer is None or blank text."""
    return isinstance(answer, tuple) and all(form is None or form == "" for form in answer)


@lru_cache(maxsize=8192)
def answer_code(answer: Hashable) -> int:
    """A number for the answer that is the same in any process. Saved calibrations hold these."""
    if answer is None:
        return ABSENT
    if isinstance(answer, Coded):
        return answer.code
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
