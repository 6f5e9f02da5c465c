"""The stored form of a model's reply: JSON that is written and read here, so that no change in DSPy can alter it."""

import base64
import json
import zlib
from typing import Any

from dspy import lm15

from ..errors import StoreError
from ..spend import Spend

VERSION = 2  # version 1, which a record need not name, holds token probabilities as records and not packed
_MEDIA = "media_type data url file_id continuation"
_PARTS = {
    "text": (lm15.TextPart, "text continuation"),
    "thinking": (lm15.ThinkingPart, "text continuation"),
    "refusal": (lm15.RefusalPart, "text continuation"),
    "citation": (lm15.CitationPart, "text url title continuation"),
    "tool_call": (lm15.ToolCallPart, "id name input continuation"),
    "data": (lm15.DataPart, "value probabilities method continuation"),
    "image": (lm15.ImagePart, f"{_MEDIA} detail"),
    "audio": (lm15.AudioPart, _MEDIA),
    "video": (lm15.VideoPart, _MEDIA),
    "document": (lm15.DocumentPart, _MEDIA),
    "binary": (lm15.BinaryPart, _MEDIA),
}
# By the name of the field that holds it: each record's class and the fields that are stored.
_RECORDS = {
    "response": (lm15.Response, "id model message finish_reason usage logprobs logprobs_complete"),
    "message": (lm15.Message, "role parts continuation"),
    "usage": (lm15.Usage, "input_tokens output_tokens total_tokens reasoning_tokens"),
    "logprobs": (lm15.TokenLogprob, "token logprob bytes token_id top"),
    "top": (lm15.TopLogprob, "token logprob bytes token_id"),
    "continuation": (lm15.ContinuationState, "provider kind data"),
}
_REQUIRED = {"response": {"id": None, "usage": lm15.Usage()}}  # by DSPy, but left out of a record if empty


def dump_reply(response: lm15.Response, cost: Spend) -> str:
    return json.dumps({"version": VERSION, "response": _dump("response", response), "cost": cost.row()}, default=str)


def load_reply(text: str) -> tuple[lm15.Response, Spend]:
    data = json.loads(text)
    if data.get("version", VERSION) > VERSION:
        raise StoreError("A stored reply was written by a newer dspy-cevolve. Upgrade it, or use another folder.")
    return _load("response", data["response"]), Spend(*data["cost"])


def _dump(field: str, value: Any) -> Any:
    if field == "logprobs":
        return _pack(value)
    if field != "parts" and field not in _RECORDS:
        return value
    if isinstance(value, tuple):
        return [_dump(field, item) for item in value]
    names = f"type {_PARTS[value.type][1]}" if field == "parts" else _RECORDS[field][1]
    items = {name: getattr(value, name) for name in names.split()}
    return {name: _dump(name, item) for name, item in items.items() if item not in (None, ()) or name == "value"}


def _load(field: str, data: Any) -> Any:
    if field == "logprobs" and isinstance(data, str):
        return _unpack(data)
    if field != "parts" and field not in _RECORDS:
        return tuple(data) if field == "bytes" else data
    if isinstance(data, list):
        return tuple(_load(field, item) for item in data)
    kind, names = _PARTS[data["type"]] if field == "parts" else _RECORDS[field]
    stored = {name: _load(name, data[name]) for name in names.split() if name in data}
    return kind(**{**_REQUIRED.get(field, {}), **stored})


def _pack(tokens: tuple[lm15.TokenLogprob, ...]) -> str:
    """With 20 alternatives to a token, these are nearly all of a reply. Each step lists its own token first."""
    steps = [[_row(one) for one in (token, *token.top)] for token in tokens]
    return base64.b64encode(zlib.compress(json.dumps(steps, separators=(",", ":")).encode())).decode()


def _unpack(text: str) -> tuple[lm15.TokenLogprob, ...]:
    steps = json.loads(zlib.decompress(base64.b64decode(text)))
    return tuple(
        lm15.TokenLogprob(*_fields(*own), top=tuple(lm15.TopLogprob(*_fields(*row)) for row in top))
        for own, *top in steps
    )


def _row(one: lm15.TokenLogprob | lm15.TopLogprob) -> list[Any]:
    """True stands for bytes that are the token's own."""
    return [one.token, one.logprob, one.bytes == _bytes_of(one.token) or one.bytes, one.token_id]


def _fields(token: str, logprob: float, stored: Any, token_id: int | None) -> tuple[Any, ...]:
    if stored is True:
        stored = _bytes_of(token)
    return token, logprob, None if stored is None else tuple(stored), token_id


def _bytes_of(token: str) -> tuple[int, ...]:
    return tuple(token.encode("utf-8", "replace"))
