"""From the evolver's reply, in whichever form it came, to the child's instructions."""

import inspect
import re
from collections.abc import Mapping

from .blocks import apply_blocks, has_markers, parse_blocks
from .markup import INSTRUCTION_TAGS
from .problems import Unusable
from .rewrites import read_rewrites

_THINKING_TAG = re.compile(r"<(?P<closes>/)?think(?:ing)?>", re.IGNORECASE)
_THINKING_END = re.compile(r"</think(?:ing)?>|\Z", re.IGNORECASE)
_EDIT_START = re.compile(f"{INSTRUCTION_TAGS}|```|<<<<<|instruction:", re.IGNORECASE)
_OUR_MARKUP = re.compile(rf"(?i:{INSTRUCTION_TAGS})|</?feedback>|^Score: \d\.\d\d$", re.MULTILINE)


def apply_reply(
    reply: str | None, instructions: Mapping[str, str], focus: str, *, cut_off: bool = False
) -> dict[str, str]:
    """The instructions after the reply's edits.

    Args:
        focus: The predictor that the request asked about.
        cut_off: Whether the model ran out of tokens. Only a form with an end mark is then known to be whole.
    """
    visible = _visible((reply or "").replace("\r\n", "\n"))
    if has_markers(visible):
        edited = apply_blocks(parse_blocks(visible), instructions, focus)
    else:
        edited = {**instructions, **read_rewrites(visible, instructions, focus, cut_off=cut_off)}
    for name, text in edited.items():
        # What the parent's instruction already held is the user's, however much it looks like ours.
        if any(found not in instructions[name] for found in _OUR_MARKUP.findall(text)):
            raise Unusable("The new instruction repeats the request. Write only what the model should be told.")
        if text != instructions[name]:
            edited[name] = _tidy(text)
    if edited == dict(instructions):
        raise Unusable("The reply changes nothing.")
    return edited


def _visible(reply: str) -> str:
    """Without the thinking before the edit. A tag such as `<thinking>` inside the edit is a part of the instruction."""
    tag = _THINKING_TAG.search(reply)
    # Some chat templates write the opening tag themselves.
    if tag and (tag["closes"] or not _EDIT_START.search(reply, 0, tag.start())):
        return _THINKING_END.split(reply, maxsplit=1)[1]
    return reply


def _tidy(text: str) -> str:
    """As DSPy will store it, so that equal prompts are equal individuals."""
    text = inspect.cleandoc("\n" + text.encode("utf-8", "replace").decode().replace("\0", "")).strip()
    if not re.search(r"\w", text):
        raise Unusable("The edit leaves an instruction empty.")
    return inspect.cleandoc(text)
