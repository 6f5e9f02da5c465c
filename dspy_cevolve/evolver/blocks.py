"""SEARCH/REPLACE blocks in the evolver's reply."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from .._util.text import clip
from .markup import EDIT_MARKERS, unescape_instruction
from .problems import Unreadable

_SEARCH = re.compile(r"\s*<{5,9} ?SEARCH\s*")
_DIVIDER = re.compile(r"\s*={7}\s*")
_REPLACE = re.compile(r"\s*>{5,9} ?REPLACE\s*")
_MARKER = re.compile(EDIT_MARKERS)
_QUOTED = re.compile(r"(?:[`\"']|[Pp]redictor:? [`\"']?)([\w.\[\]]+)")
_DECORATION = " \t`*#:\"'<>="


@dataclass(frozen=True)
class Block:
    """One edit: the text to find, and the text that takes its place."""

    preamble: tuple[str, ...]  # the lines since the block before it, which may name a predictor
    search: str
    replace: str


def has_markers(text: str) -> bool:
    return bool(_MARKER.search(text))


def parse_blocks(reply: str) -> list[Block]:
    blocks: list[Block] = []
    preamble: list[str] = []
    parts: list[list[str]] = []  # of the open block
    for line in reply.split("\n"):
        if not parts and _SEARCH.fullmatch(line):
            parts = [[]]
        elif len(parts) == 1 and _DIVIDER.fullmatch(line):
            parts.append([])
        elif len(parts) == 2 and _REPLACE.fullmatch(line):
            search, replace = (unescape_instruction("\n".join(part)) for part in parts)
            blocks.append(Block(tuple(preamble), search, replace))
            parts, preamble = [], []
        elif _MARKER.search(line) or (parts and _DIVIDER.fullmatch(line)):
            raise Unreadable("A block's markers are out of order, or do not stand on lines of their own.")
        elif parts:
            parts[-1].append(line)
        elif line.strip() and not line.lstrip().startswith("```"):
            preamble.append(line)
    if parts:
        raise Unreadable("The last block is cut off. Write a shorter edit, and close it.")
    return blocks


def apply_blocks(blocks: Sequence[Block], instructions: Mapping[str, str], focus: str) -> dict[str, str]:
    """A heading holds for all blocks under it, except those whose text is found only in another instruction."""
    edited = dict(instructions)
    section = None
    for block in blocks:
        named = named_predictor(block.preamble, instructions)
        section = named or section
        if block.search.strip():
            name, match = _find(block.search, edited, named, section)
            edited[name] = match.string[: match.start()] + block.replace + match.string[match.end() :]
        else:
            edited[section or focus] += f"\n{block.replace}"
    return edited


def named_predictor(lines: Sequence[str], names: Collection[str]) -> str | None:
    """The predictor that the nearest of these lines names, alone or in quotes. Prose names nothing."""
    for line in reversed(lines):
        for word in (line.strip(_DECORATION), *_QUOTED.findall(line)):
            if word in names:
                return word
    return None


def _find(
    search: str, instructions: Mapping[str, str], named: str | None, section: str | None
) -> tuple[str, re.Match[str]]:
    """Exactly, or else ignoring white space."""
    loose = r"\s+".join(map(re.escape, search.split()))
    candidates = [named] if named else list(instructions)
    for pattern in (re.escape(search), loose):
        found = {name: match for name in candidates if (match := re.search(pattern, instructions[name]))}
        if section is not None and section in found:
            return section, found[section]
        if len(found) > 1:
            raise Unreadable(
                f"The search text occurs in {' and '.join(found)}. Name one predictor on the line before the block."
            )
        if found:
            return found.popitem()
    where = f"the instruction of {named}" if named else "any instruction"
    raise Unreadable(f"The search text {clip(search, 120)!r} is not in {where}. Copy it exactly.")
