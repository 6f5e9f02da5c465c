"""A `dspy.LM` for the server. Like `LocalLM`, it continues a begun reply and fills in `PlainAdapter`'s form.

It gives log-probabilities for the choices of a form only.
"""

import http.client
import json
from contextlib import closing
from dataclasses import dataclass
from typing import Any, ClassVar

import dspy
from dspy import lm15

from dspy_cevolve.local.scores import written

DEFAULT_MAX_TOKENS = 512


def served_lm(port: int, **options: Any) -> dspy.LM:
    name = _exchange(port, None)["model"].rpartition("/")[2]
    options = {"temperature": 0.0, "max_tokens": DEFAULT_MAX_TOKENS, "cache": False, **options}
    return dspy.LM(f"local/{name}-int8", engine=ServedEngine(port), **options)


@dataclass(frozen=True)
class ServedEngine:
    """Safe to use from many threads, and faster for it."""

    port: int
    supported_params: ClassVar[frozenset[str]] = frozenset(
        {"max_tokens", "temperature", "seed", "stop", "form", "logprobs", "top_logprobs"}
    )

    def complete(self, request: lm15.Request) -> lm15.Response:
        config = request.config
        messages = [("system", str(request.system))] if request.system else []
        messages += [(turn.role, "".join(part.text for part in turn.parts)) for turn in request.messages]
        prefill = messages.pop()[1] if messages[-1][0] == "assistant" else ""
        form = (config.extensions or {}).get("form") or [{"lead": ""}]
        text, replies = prefill, list[dict[str, Any]]()
        tokens: tuple[lm15.TokenLogprob, ...] = ()
        for index, field in enumerate(form):
            text = (text.rstrip() if index else text) + field["lead"]
            left = (config.max_tokens or DEFAULT_MAX_TOKENS) - sum(reply["output_tokens"] for reply in replies)
            body = {
                "messages": messages,
                "prefill": text,
                "choices": [f" {choice}" for choice in field.get("choices", ())],
                "max_tokens": 16 if "choices" in field else max(1, left // (len(form) - index)),
                "temperature": config.temperature,
                "seed": config.seed or 0,
                "stop": [*(config.stop or ()), *(later["lead"] for later in form[index + 1 :])],
            }
            replies.append(_exchange(self.port, body))
            text += replies[-1]["text"]
            if "choices" in field:
                tokens += written(field["lead"]) + _scored(replies[-1])
        output_tokens = sum(reply["output_tokens"] for reply in replies)
        return lm15.Response(
            id=None,
            model=request.model,
            message=lm15.Message.assistant(text[len(prefill) :]),
            finish_reason="length" if replies[-1]["cut_off"] else "stop",
            usage=lm15.Usage(input_tokens=replies[0]["input_tokens"], output_tokens=output_tokens),
            logprobs=tokens if tokens and config.logprobs is not None else None,
        )


def _scored(reply: dict[str, Any]) -> tuple[lm15.TokenLogprob, ...]:
    """The tokens that decided a choice, and then the rest of it."""
    tokens = tuple(
        lm15.TokenLogprob(token, allowed[token], top=tuple(lm15.TopLogprob(*pair) for pair in allowed.items()))
        for token, allowed in reply["steps"]
    )
    return tokens + written(reply["text"][sum(len(one.token) for one in tokens) :])


def _exchange(port: int, body: dict[str, Any] | None) -> dict[str, Any]:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST" if body else "GET", "/", json.dumps(body) if body else None)
        return json.load(connection.getresponse())
