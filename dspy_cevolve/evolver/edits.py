"""Reading the evolver's reply: SEARCH/REPLACE blocks, or one fenced text."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass

from .._util.text import clip, without_thinking

_SEARCH = re.compile(r"\s*<{5,9} ?SEARCH\s*")
_DIVIDER = re.compile(r"\s*={7}\s*")
_REPLACE = re.compile(r"\s*>{5,9} ?REPLACE\s*")
_MARKER = re.compile(r"<{5,9} ?SEARCH|>{5,9} ?REPLACE")
_FENCE = re.compile(r"\s*(`{3,})[\w-]*\s*")
_OUR_TAGS = re.compile(r"</?instruction(?: predictor=\"[^\n]*?\")?>")


class Unusable(Exception):
    """Says to the evolver what was wrong with its reply."""


@dataclass(frozen=True)
class Block:
    heading: str  # the line before it, which may name a predictor
    search: str
    replace: str


def apply_reply(reply: str | None, instructions: Mapping[str, str], focus: str) -> dict[str, str]:
    """The instructions after the reply's edits. `focus` names the one that the request asked about."""
    lines = without_thinking(reply or "").replace("\r\n", "\n").split("\n")
    edited = dict(instructions)
    blocks = parse_blocks(lines)
    for block in blocks:
        name, text = _apply(block, edited, focus)
        edited[name] = text
    if not blocks:
        edited[focus] = _fenced_text(lines)
    for name, text in edited.items():
        if text != instructions[name]:
            edited[name] = _tidy(text, instructions[name])
    if edited == dict(instructions):
        raise Unusable("The reply changes nothing.")
    return edited


def parse_blocks(lines: list[str]) -> list[Block]:
    blocks, heading = [], ""
    parts: list[list[str]] = []  # of the open block
    for line in lines:
        if not parts and _SEARCH.fullmatch(line):
            parts = [[]]
        elif len(parts) == 1 and _DIVIDER.fullmatch(line):
            parts.append([])
        elif len(parts) == 2 and _REPLACE.fullmatch(line):
            blocks.append(Block(heading, "\n".join(parts[0]), "\n".join(parts[1])))
            parts, heading = [], ""
        elif _MARKER.search(line) or (parts and _DIVIDER.fullmatch(line)):
            raise Unusable("A block's markers are out of order, or do not stand on lines of their own.")
        elif parts:
            parts[-1].append(line)
        elif line.strip() and not _FENCE.fullmatch(line):
            heading = line
    if parts:
        raise Unusable("The last block is cut off. Write a shorter edit, and close it.")
    return blocks


def _apply(block: Block, instructions: Mapping[str, str], focus: str) -> tuple[str, str]:
    named = _named(block.heading, instructions)
    if not block.search.strip():
        name = named or focus
        return name, f"{instructions[name]}\n{block.replace}"
    loose = r"\s+".join(map(re.escape, block.search.split()))
    for pattern in (re.escape(block.search), loose):
        names = [named] if named else list(instructions)
        found = {name: match for name in names if (match := re.search(pattern, instructions[name]))}
        if len(found) > 1:
            raise Unusable(
                f"The search text occurs in {' and '.join(found)}. Name one predictor on the line before the block."
            )
        for name, match in found.items():
            return name, match.string[: match.start()] + block.replace + match.string[match.end() :]
    where = f"the instruction of {named}" if named else "any instruction"
    raise Unusable(f"The search text {clip(block.search, 120)!r} is not in {where}. Copy it exactly.")


def _named(heading: str, instructions: Mapping[str, str]) -> str | None:
    decoration = " \t`*#:\"'<>="
    bare = heading.strip(decoration)
    labelled = re.sub(r"^(?:instruction\s+)?predictor\b", "", bare, flags=re.IGNORECASE).strip(decoration)
    return next((name for name in (bare, labelled) if name in instructions), None)


def _fenced_text(lines: list[str]) -> str:
    texts: list[list[str]] = []
    fence = ""
    for line in lines:
        match = _FENCE.fullmatch(line)
        if match and not fence:
            fence = match.group(1)
            texts.append([])
        elif fence and line.strip() == fence:
            fence = ""
        elif fence:
            texts[-1].append(line)
    if fence:
        raise Unusable("The fenced text is cut off. Write a shorter one, and close it.")
    if len(texts) != 1:
        raise Unusable("The reply holds no SEARCH/REPLACE block, and not exactly one fenced instruction.")
    return "\n".join(texts[0])


def _tidy(text: str, before: str) -> str:
    """As DSPy will store it, so that equal prompts are equal individuals."""
    if not _OUR_TAGS.search(before):
        text = _OUR_TAGS.sub("", text)
    text = inspect.cleandoc(text.encode("utf-8", "replace").decode().replace("\0", "")).strip()
    if not text:
        raise Unusable("The edit leaves an instruction empty.")
    return text
