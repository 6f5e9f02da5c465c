"""Whole instructions in the evolver's reply: in tags, under a heading or in a fence."""

import re
from collections.abc import Mapping

from .blocks import named_predictor
from .markup import INSTRUCTION_TAGS, unescape_instruction
from .problems import Unreadable

# An opening tag that is followed by another is only being talked about.
_TAGGED = r"<{tag}(\s[^<>\n]*)?>((?:(?!<{tag}[\s>]).)*?)(</{tag}\s*>|\Z)"
_TAGS = ("new_instruction", "instruction")
_FENCE = re.compile(r"\s*(`{3,})([\w-]*)\s*")
_NEW = r"(?:new|improved|revised|updated|rewritten|final|better|refined|corrected|combined|merged)"
_TITLE = rf"(?:{_NEW}[ _,]+)+(?:version of the )?(?:instruction|prompt)s?\b[^:\n]{{0,80}}?"
_HEADING = re.compile(
    rf"^(?:[#* ]*(?:the )?{_TITLE}|[^\n]{{0,200}}\b(?:here|below)(?: is|'s| are) (?:the|an?|my) {_TITLE}"
    r"|[#* ]*instruction(?: (?:predictor|for)\b[^:\n]{0,80}?)?)[* ]*(?::[* ]*|$)",
    re.IGNORECASE | re.MULTILINE,
)
# Where a model stops writing the instruction and starts to comment on it.
_COMMENTARY = re.compile(
    r"^[#* ]*(?:explanation|rationale|justification|why th(?:is|ese)[\w ]*|(?:key |summary of |explanation of )?"
    r"(?:the )?(?:changes|improvements)(?: made)?|what (?:I )?changed)[* ]*(?::|$)"
    rf"|^(?:This|These|The) (?:{_NEW} (?:instruction|prompt|version)|instruction|change|revision)s? "
    r"(?:should|will|now|aims?|provides?|address|clarif|ensures?|helps?|adds?|keeps?)"
    r"|^(?:(?:Please )?let me know|I hope this|Hope this|Would you like me to|Feel free to)\b[^\n]*\Z",
    re.IGNORECASE | re.MULTILINE,
)


def tagged_rewrites(reply: str, instructions: Mapping[str, str], focus: str, *, cut_off: bool) -> dict[str, str]:
    """By predictor. A model may quote the old instruction first, and may forget to close the last tag."""
    for tag in _TAGS:
        rewrites = {}
        for match in re.finditer(_TAGGED.format(tag=tag), reply, re.DOTALL | re.IGNORECASE):
            attributes, body, closing = match.groups(default="")
            if not closing and cut_off:
                raise Unreadable("The new instruction is cut off. Write a shorter one.")
            heading = reply[: match.start()].strip().split("\n")[-1]
            name = named_predictor([heading, f"<{attributes}"], instructions) or focus
            text = _unwrapped(body if closing else _before_commentary(body))
            if text.strip() == "and":  # as in "between <new_instruction> and </new_instruction>"
                continue
            if text and (name not in rewrites or text != instructions[name]):
                rewrites[name] = text
        if rewrites:
            return rewrites
    return {}


def untagged_rewrite(reply: str, instructions: Mapping[str, str], focus: str) -> dict[str, str]:
    """The text under a heading such as "New instruction:", or else the reply's only fenced text."""
    lines = reply.split("\n")
    first_fence = next((number for number, line in enumerate(lines) if _FENCE.fullmatch(line)), len(lines))
    if heading := _heading(reply):
        name = named_predictor([f"# {heading.group()}"], instructions) or focus
        body = reply[heading.end() :].strip()
        opens_with_fence = _FENCE.fullmatch(body.split("\n")[0])
        return {name: _unwrapped(_fenced_texts(body)[0] if opens_with_fence else _before_commentary(body))}
    texts = _fenced_texts(reply)
    if not texts:
        raise Unreadable("The reply holds no new instruction and no SEARCH/REPLACE block.")
    if len(texts) > 1:
        raise Unreadable("The reply holds several fenced texts. Give exactly one new instruction.")
    return {named_predictor(lines[:first_fence], instructions) or focus: _unwrapped(texts[0])}


def has_rewrite(text: str) -> bool:
    """Whether a tag, a heading or a fence has begun one."""
    return bool(re.search(f"{INSTRUCTION_TAGS}|```", text, re.IGNORECASE) or _HEADING.search(text))


def _heading(reply: str) -> re.Match[str] | None:
    """The first one outside a fence. A bare "Instruction:" may head the old text, so it counts only if it is alone."""
    headings = [match for match in _HEADING.finditer(reply) if reply.count("```", 0, match.start()) % 2 == 0]
    explicit = [match for match in headings if re.search(_NEW, match.group(), re.IGNORECASE)]
    if not explicit:
        return headings[0] if len(headings) == 1 else None
    heading = explicit[0]
    for following in explicit[1:]:  # "Here is the new instruction:" may be followed by "## New instruction"
        if not reply[heading.end() : following.start()].strip():
            heading = following
    return heading


def _fenced_texts(reply: str) -> list[str]:
    """The outermost ones. Models nest fences of one length, although Markdown does not allow it."""
    lines = reply.split("\n")
    fences = [(number, match) for number, line in enumerate(lines) if (match := _FENCE.fullmatch(line))]
    texts, depth, start, outer = [], 0, 0, ""
    for position, (number, match) in enumerate(fences):
        ticks, language = match.groups()
        if depth == 0:
            depth, start, outer = 1, number + 1, ticks
        elif len(ticks) < len(outer):
            continue
        elif language or (depth == 1 and len(fences) - position > 2 and _opens_sample(lines, number)):
            depth += 1
        else:
            depth -= 1
            if depth == 0:
                texts.append("\n".join(lines[start:number]))
    if depth:
        raise Unreadable("The fenced text is cut off. Write a shorter one, and close it.")
    return texts


def _opens_sample(lines: list[str], number: int) -> bool:
    """Whether a bare fence inside a fenced text begins a sample rather than ends the text."""
    before = "\n".join(lines[:number]).rstrip()
    after = "\n".join(lines[number + 1 :]).lstrip()
    return before.endswith((":", ":**")) or after.startswith(("{", "[", "<"))


def _before_commentary(text: str) -> str:
    text = text.strip()
    comment = _COMMENTARY.search(text, 1)
    return re.sub(r"\A-{3,}\n|\n-{3,}\Z", "", text[: comment.start()].strip() if comment else text)


def _unwrapped(text: str) -> str:
    """Without a fence or quotation marks around the whole of it."""
    text = text.strip("\n")
    lines = text.strip().split("\n")
    if len(lines) > 2 and _FENCE.fullmatch(lines[0]) and _FENCE.fullmatch(lines[-1]):
        texts = _fenced_texts(text)
        text = texts[0] if len(texts) == 1 else text
    if quoted := re.fullmatch(r'\s*"([^"]+)"\s*', text):
        text = quoted[1]
    return unescape_instruction(text) if text.strip() else ""
