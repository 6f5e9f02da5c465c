"""The tags and markers that give a request its structure, and how other text is kept from being read as them."""

import re

INSTRUCTION_TAGS = r"</?(?:new_)?instruction(?:\s[^<>\n]*)?>"
EDIT_MARKERS = r"<{5,9} ?SEARCH|>{5,9} ?REPLACE"
_DATA_TAGS = r"</?(?:feedback|example|steps)\s*>"

_IN_INSTRUCTION = re.compile(INSTRUCTION_TAGS, re.IGNORECASE)
_IN_DATA = re.compile(f"{INSTRUCTION_TAGS}|{_DATA_TAGS}|{EDIT_MARKERS}", re.IGNORECASE)
_ESCAPED_TAG = re.compile(r"&lt;(/?(?:new_)?instruction(?:\s[^<>\n]*?)?)&gt;", re.IGNORECASE)


def escape_data(text: str) -> str:
    """An input, an output or feedback, in which nothing can close a tag of the request or pass for an edit."""
    return _IN_DATA.sub(_escape, text)


def escape_instruction(text: str) -> str:
    """Other tags stay as they are, since the evolver must be able to copy the instruction."""
    return _IN_INSTRUCTION.sub(_escape, text)


def unescape_instruction(text: str) -> str:
    return _ESCAPED_TAG.sub(r"<\1>", text)


def _escape(match: re.Match[str]) -> str:
    return match.group().replace("<", "&lt;").replace(">", "&gt;")
