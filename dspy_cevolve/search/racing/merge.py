"""Carries one child's change over to another individual."""

import difflib
import re
from functools import lru_cache

from ..individual import Demo, Individual


def merged(base: Individual, changed: Individual, target: Individual) -> Individual | None:
    """`target` with the change from `base` to `changed`, or None where it has changed the same part itself."""
    texts = [
        _text(*versions) for versions in zip(base.instructions, changed.instructions, target.instructions, strict=True)
    ]
    demos = _demos(base.demos, changed.demos, target.demos)
    if demos is None or None in texts:
        return None
    return Individual(tuple(text for text in texts if text is not None), demos)


def _demos(base: tuple[Demo, ...], changed: tuple[Demo, ...], target: tuple[Demo, ...]) -> tuple[Demo, ...] | None:
    if changed == base:
        return target
    return changed if target == base else None


def _text(base: str, changed: str, target: str) -> str | None:
    if changed == base or target == base:
        return target if changed == base else changed
    kept, edits = _edits(base, changed)
    pieces = _pieces(target)
    keys = [piece.strip() for piece in pieces]
    if kept.isdisjoint(keys):
        return None  # one of them is a new text altogether, or in a new order
    for removed, new, following in edits:
        added = [piece for piece in new if piece.strip() not in keys]
        place = _place(keys, removed, following)
        if place is None:
            return None
        pieces[place : place + len(removed)] = added
        keys[place : place + len(removed)] = [piece.strip() for piece in added]
    return "".join(pieces).strip() or None


@lru_cache(256)
def _edits(base: str, changed: str) -> tuple[set[str], list[tuple[list[str], list[str], list[str]]]]:
    """The pieces that stay (none if any moves); and for each edit, those that go, those that come and the next."""
    new = _pieces(changed)
    old_keys, new_keys = [piece.strip() for piece in _pieces(base)], [piece.strip() for piece in new]
    edits = [
        (old_keys[start:end], new[first:last], old_keys[end : end + 1])
        for tag, start, end, first, last in difflib.SequenceMatcher(None, old_keys, new_keys, False).get_opcodes()
        if tag != "equal"
    ]
    gone = {key for removed, _, _ in edits for key in removed}
    moves = any(piece.strip() in gone for _, added, _ in edits for piece in added)
    return set() if moves else set(old_keys) & set(new_keys), edits


def _place(keys: list[str], removed: list[str], following: list[str]) -> int | None:
    if not removed and not following:
        return len(keys)
    wanted = removed or following
    starts = (index for index, key in enumerate(keys) if key == wanted[0])
    return next((index for index in starts if keys[index : index + len(wanted)] == wanted), None)


def _pieces(text: str) -> list[str]:
    """Sentences and lines, each with the white space before it."""
    return [piece for line in re.findall(r"\s*[^\n]*\S", f"\n{text}".rstrip()) for piece in _sentences(line)]


@lru_cache(2048)
def _sentences(line: str) -> list[str]:
    return re.split(r"(?<=[^\d\s][.!?])(?= +[A-Z])", line)
