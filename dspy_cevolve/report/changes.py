"""How one individual differs from another: instructions word by word, and demos."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from ..store.record import Birth, describe_nearest

Piece = tuple[str, str]  # "same", "del", "ins" or "gap", and the text
_MAX_PAIRS = 4_000_000  # matching words takes quadratic time; beyond this many pairs, whole lines are matched


@dataclass(frozen=True)
class Change:
    """What happened to one predictor."""

    predictor: str
    pieces: list[Piece]
    added: list[dict[str, Any]]
    removed: list[dict[str, Any]]
    nearest: str  # what became of its retrieved demos, if anything

    @property
    def edited(self) -> bool:
        return any(kind in ("del", "ins") for kind, _ in self.pieces)


def changes(old: Birth, new: Birth, context: int | None = None) -> list[Change]:
    """`context` keeps only so many unchanged characters on each side of an edit."""
    result = []
    for name, text in new.instructions.items():
        pieces = diff(old.instructions.get(name, ""), text)
        before, after = old.demos.get(name, []), new.demos.get(name, [])
        added, removed = [d for d in after if d not in before], [d for d in before if d not in after]
        found, shown = new.nearest.get(name), pieces if context is None else _elide(pieces, context)
        nearest = "" if found == old.nearest.get(name) else describe_nearest(found) or "Demos are no longer retrieved."
        result.append(Change(name, shown, added, removed, nearest))
    return result


def diff(old: str, new: str) -> list[Piece]:
    """The "same" and "del" pieces join up to `old`, and the "same" and "ins" pieces to `new`."""
    a, b = _words(old), _words(new)
    start = _shared(a, b)
    end = _shared(a[start:][::-1], b[start:][::-1])
    head, tail = "".join(a[:start]), "".join(a[len(a) - end :])
    a, b = a[start : len(a) - end], b[start : len(b) - end]
    if len(a) * len(b) > _MAX_PAIRS:
        a, b = "".join(a).splitlines(keepends=True), "".join(b).splitlines(keepends=True)

    pieces, i, j = [("same", head)], 0, 0
    for block in SequenceMatcher(None, a, b, autojunk=len(b) > 500).get_matching_blocks():
        same = "".join(a[block.a : block.a + block.size])
        # A lone "the" that two rewritten sentences share would cut both into fragments.
        if block.size and block.size < 3 and len(same.strip()) < 8:
            continue
        pieces += [("del", "".join(a[i : block.a])), ("ins", "".join(b[j : block.b])), ("same", same)]
        i, j = block.a + block.size, block.b + block.size
    return [piece for piece in [*pieces, ("same", tail)] if piece[1]]


def _shared(a: list[str], b: list[str]) -> int:
    """How many words both start with."""
    return next((index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _words(text: str) -> list[str]:
    # Space goes with the word after it, so that appending to a text leaves its last word unchanged.
    return re.findall(r"\s*\S+|\s+", text)


def _elide(pieces: list[Piece], context: int) -> list[Piece]:
    result = []
    for index, (kind, text) in enumerate(pieces):
        if kind != "same" or len(text) <= 3 * context:
            result.append((kind, text))
            continue
        head = text[:context] if index > 0 or len(pieces) == 1 else ""
        tail = text[-context:] if index < len(pieces) - 1 else ""
        result += [("same", head), ("gap", f"{len(text) - len(head + tail):,} characters unchanged"), ("same", tail)]
    return [piece for piece in result if piece[1]]
