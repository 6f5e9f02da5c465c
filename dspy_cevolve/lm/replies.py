"""The stored form of a model's reply: DSPy's own JSON for it, with the token probabilities packed."""

import base64
import json
import zlib
from dataclasses import replace
from typing import Any

from dspy import lm15

from .._util.dspy_internals import response_from_dict, response_to_dict
from ..errors import StoreError
from ..spend import Spend

VERSION = 2  # version 1, which a record need not name, holds token probabilities as records and not packed


def dump_reply(response: lm15.Response, cost: Spend) -> str:
    stored = response_to_dict(replace(response, logprobs=None))
    if response.logprobs:
        stored["logprobs"] = _pack(response.logprobs)
    return json.dumps({"version": VERSION, "response": stored, "cost": cost.row()}, default=str)


def load_reply(text: str) -> tuple[lm15.Response, Spend]:
    data = json.loads(text)
    if data.get("version", VERSION) > VERSION:
        raise StoreError("A stored reply was written by a newer dspy-cevolve. Upgrade it, or use another folder.")
    stored, cost = data["response"], Spend(*data["cost"])
    if not isinstance(packed := stored.get("logprobs"), str):
        return response_from_dict(stored), cost
    return replace(response_from_dict({**stored, "logprobs": None}), logprobs=_unpack(packed)), cost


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
