"""The tokens of a request and its reply: as the server reports them, or by a tokenizer where it does not."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from dspy import lm15

from .._util.dspy_internals import Call, load_litellm

ESTIMATE_MARGIN = 1.25  # the model's own tokenizer and chat template may make more tokens than litellm's
IMAGE_TOKENS = 1_500  # estimated for an image or a file
TRUNCATED_SHARE = 0.6  # of the prompt's tokens; a server that reports fewer has cut the prompt
_SHORTEST_CUT_PROMPT = 500  # tokens
_CHARS_PER_TOKEN = 4
MEDIA = ("image", "audio", "video", "document", "binary")


@dataclass(frozen=True)
class Usage:
    inputs: int
    outputs: int
    as_reported: bool  # so that DSPy's figure for the dollars holds
    warning: str = ""


def usage_of(call: Call, response: lm15.Response) -> Usage:
    reported, model = response.usage, call.lm.model
    inputs = reported.input_tokens or _partly_reported_inputs(response)
    # Some providers count reasoning only in the total.
    outputs = max(reported.output_tokens or 0, (reported.total_tokens or 0) - inputs)
    if not inputs:
        warning = f"The server of {model} reports no token usage, so tokens and dollars are a tokenizer's estimate."
        inputs = _estimate(call.content())
        return Usage(inputs, max(outputs - inputs, reported.output_tokens or _estimate_reply(response)), False, warning)
    warning = ""
    if isinstance(call.lm.engine, str) and _looks_truncated(call, inputs):
        warning = (
            f"The server of {model} reports far fewer prompt tokens than were sent, so it probably cuts long prompts. "
            "Raise its context length (for Ollama, OLLAMA_CONTEXT_LENGTH)."
        )
    outputs = outputs or _estimate_reply(response)
    return Usage(inputs, outputs, outputs == reported.output_tokens, warning)


def _partly_reported_inputs(response: lm15.Response) -> int:
    """In Anthropic's protocol DSPy takes the input for unknown unless both counts of cached tokens are there too."""
    usage = (response.provider_data or {}).get("usage")
    counts = usage.items() if isinstance(usage, dict) else ()
    return sum(count for name, count in counts if name.endswith("input_tokens") and isinstance(count, int))


def _looks_truncated(call: Call, inputs: int) -> bool:
    """Both counts must say so: letters alone misjudge tables, and one tokenizer misjudges other scripts."""
    texts = [getattr(part, "text", None) or "" for message in call.request.messages for part in message.parts]
    text = "".join([call.request.system if isinstance(call.request.system, str) else "", *texts])
    sent = len(text) / _CHARS_PER_TOKEN
    return sent > _SHORTEST_CUT_PROMPT and inputs < TRUNCATED_SHARE * sent and inputs < TRUNCATED_SHARE * _count(text)


def _estimate_reply(response: lm15.Response) -> int:
    parts = response.message.parts
    return _estimate([getattr(part, name, None) or "" for part in parts for name in ("text", "input", "value")])


def _estimate(content: Any) -> int:
    pieces = list(_pieces(content))
    text = " ".join(piece for piece in pieces if piece)
    return math.ceil(ESTIMATE_MARGIN * _count(text)) + IMAGE_TOKENS * pieces.count(None)


def _pieces(value: Any) -> Iterator[str | None]:
    """Each text in JSON values, and None for each piece of media."""
    if isinstance(value, Mapping) and value.get("type") in MEDIA:
        yield None
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _pieces(item)
    else:
        yield str(value)


def _count(text: str) -> int:
    # Given a model's name, litellm would download that model's tokenizer.
    return load_litellm().token_counter(text=text) if text else 0
