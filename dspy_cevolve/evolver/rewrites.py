"""Whole instructions in the evolver's reply: in tags, under a heading or in a fence."""

import re
from collections.abc import Mapping

from .blocks import named_predictor
from .markup import unescape_instruction
from .problems import Unreadable

# An opening tag that is followed by another is only being talked about.
_TAGGED = r"<{tag}(\s[^<>\n]*)?>((?:(?!<{tag}[\s>]).)*?)(</{tag}\s*>|\Z)"
_FENCE = re.compile(r"^[ \t]*`{3,}[\w-]*[ \t]*$", re.MULTILINE)
_HEADING = re.compile(
    r"^[#* ]*(?:(?:new|improved|revised|updated) instruction\b[^:\n]{0,80}?|instruction(?: predictor)?)[* ]*(?::\**|$)",
    re.IGNORECASE | re.MULTILINE,
)
_COMMENT = re.compile(r"^[#* ]*(?:explanation|rationale)[* ]*(?::|$)", re.IGNORECASE | re.MULTILINE)


def read_rewrites(reply: str, instructions: Mapping[str, str], focus: str, *, cut_off: bool) -> dict[str, str]:
    """By predictor. A model may quote the old instruction first, and may forget to close the last tag."""
    for tag in ("new_instruction", "instruction"):
        rewrites = {}
        for match in re.finditer(_TAGGED.format(tag=tag), reply, re.DOTALL | re.IGNORECASE):
            attributes, body, closing = match.groups(default="")
            if not closing and cut_off:
                raise Unreadable("The new instruction is cut off. Write a shorter one.")
            name = named_predictor([attributes], instructions) or focus
            text = _unfenced(body if closing else _COMMENT.split(body)[0])
            # The request says "between <new_instruction> and </new_instruction>".
            if text.strip() not in ("", "and") and (name not in rewrites or text != instructions[name]):
                rewrites[name] = text
        if rewrites:
            return rewrites
    if cut_off:
        raise Unreadable("The reply is cut off. Write a shorter one.")
    fences, heading = list(_FENCE.finditer(reply)), _HEADING.search(reply)
    if heading and not (fences and fences[0].start() < heading.start()):
        name = named_predictor([heading.group()], instructions) or focus
        return {name: _unfenced(_COMMENT.split(reply[heading.end() :])[0].strip())}
    if len(fences) == 2:
        return {focus: unescape_instruction(reply[fences[0].end() : fences[1].start()].strip("\n"))}
    raise Unreadable("The reply holds no new instruction in tags, and no SEARCH/REPLACE block.")


def _unfenced(text: str) -> str:
    """Without a fence around the whole of it."""
    first, *rest = text.strip().split("\n")
    if len(rest) > 1 and _FENCE.fullmatch(first) and _FENCE.fullmatch(rest[-1]):
        text = "\n".join(rest[:-1])
    return unescape_instruction(text.strip("\n"))
