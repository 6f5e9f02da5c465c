"""From the evolver's reply, in whichever form it came, to the child's instructions."""

import inspect
import re
from collections.abc import Mapping, Sequence

from .blocks import apply_blocks, has_markers, parse_blocks
from .markup import INSTRUCTION_TAGS
from .problems import Unreadable, Unusable
from .rewrites import has_rewrite, tagged_rewrites, untagged_rewrite

_OUR_TAGS = re.compile(INSTRUCTION_TAGS, re.IGNORECASE)
_THINKING_TAG = re.compile(r"<(?P<closes>/)?think(?:ing)?>", re.IGNORECASE)
_PREDICTOR_LINE = re.compile(r"^[#* ]*Predictor:? \S+ .*->.*$", re.MULTILINE)
_FEEDBACK = re.compile(r"</?(?:feedback|tried)>|^Score: \d\.\d\d$", re.MULTILINE)


def apply_reply(
    reply: str | None,
    instructions: Mapping[str, str],
    focus: str,
    *,
    scaffolding: Sequence[str] = (),
    cut_off: bool = False,
) -> dict[str, str]:
    """The instructions after the reply's edits.

    Args:
        focus: The predictor that the request asked about.
        scaffolding: The request's own sentences, which are taken out of a new instruction.
        cut_off: Whether the model ran out of tokens. Only a form with an end mark is then known to be whole.
    """
    visible = _visible(reply)
    for sentence in filter(_OUR_TAGS.search, scaffolding):  # if repeated, it would be read as a rewrite
        visible = visible.replace(sentence, "")
    edited = {**instructions, **_read(visible, instructions, focus, cut_off)}
    for name, text in edited.items():
        if text != instructions[name]:
            edited[name] = _tidy(_without_scaffolding(text, instructions[name], scaffolding))
    if edited == dict(instructions):
        raise Unusable("The reply changes nothing.")
    return edited


def uses_blocks(reply: str, instructions: Mapping[str, str], focus: str) -> bool:
    """Whether the reply has blocks, and they can be applied."""
    try:
        blocks = parse_blocks(_visible(reply))
        apply_blocks(blocks, instructions, focus)
    except Unreadable:
        return False
    return bool(blocks)


def _visible(reply: str | None) -> str:
    """Without the thinking before the edit. A tag such as `<thinking>` inside the edit is a part of the instruction."""
    text = (reply or "").replace("\r\n", "\n")
    while tag := _THINKING_TAG.search(text):
        before, after = text[: tag.start()], text[tag.end() :]
        if tag["closes"]:  # some chat templates write the opening tag themselves
            return after
        if has_markers(before) or has_rewrite(before):
            break
        end = re.search(r"</think(?:ing)?>", after, re.IGNORECASE)
        text = before + (after[end.end() :] if end else "")
    return text


def _read(reply: str, instructions: Mapping[str, str], focus: str, cut_off: bool) -> dict[str, str]:
    if has_markers(reply):
        try:
            return apply_blocks(parse_blocks(reply), instructions, focus)
        except Unreadable:
            # A model that gets its blocks wrong often spells out the result as well.
            rewrites = tagged_rewrites(reply, instructions, focus, cut_off=cut_off)
            changed = {name: text for name, text in rewrites.items() if text != instructions[name]}
            if not changed or any(map(has_markers, changed.values())):
                raise
            return changed
    if rewrites := tagged_rewrites(reply, instructions, focus, cut_off=cut_off):
        return rewrites
    if cut_off:
        raise Unreadable("The reply is cut off. Write a shorter one.")
    return untagged_rewrite(reply, instructions, focus)


def _without_scaffolding(text: str, before: str, scaffolding: Sequence[str]) -> str:
    """What the parent's instruction already held is the user's, however much it looks like ours."""
    if any(found not in before for found in _FEEDBACK.findall(text)):
        raise Unusable("The new instruction repeats the feedback. Write only what the model should be told.")
    copied = [*_OUR_TAGS.findall(text), *_PREDICTOR_LINE.findall(text), *(one for one in scaffolding if one in text)]
    for part in copied:
        if part not in before:
            whole_line = rf"^[-* ]*{re.escape(part)} *(?:\n|\Z)"
            text = re.sub(whole_line, "", text, flags=re.MULTILINE).replace(f"{part} ", "").replace(part, "")
    return text


def _tidy(text: str) -> str:
    """As DSPy will store it, so that equal prompts are equal individuals."""
    text = inspect.cleandoc("\n" + text.encode("utf-8", "replace").decode().replace("\0", "")).strip()
    if not re.search(r"\w", text):
        raise Unusable("The edit leaves an instruction empty.")
    return inspect.cleandoc(text)
