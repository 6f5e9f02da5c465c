"""DSPy's engine interface over the local server."""

import asyncio
import re
from dataclasses import dataclass
from typing import Any, ClassVar

from dspy import lm15

from ..errors import ConfigError
from .grammar import json_grammar, literal
from .scores import CANDIDATES, among_choices, written
from .server import Server, shared_server

_SAMPLING = ("max_tokens", "temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")
# The first character of anything in the form of a control token.
_TAG = re.compile(r"(?=(?P<whole>(?P<usual><\|\w+\|>)|<[^<>\s]{1,40}>|\[/?[A-Za-z_]{1,40}\])).")
_SHORT_FIELD_TOKENS = 32


@dataclass(frozen=True)
class Engine:
    """Holds settings only, so copies and pickles carry no weights.

    The option `form` makes the reply a list of fields, each a dict with the `lead` text that precedes it and at most
    one of `choices`, `grammar` and `schema`. The engine writes the leads and the model fills in the rest.
    """

    source: str
    threads: int
    context: int

    supports_response_schema: ClassVar[bool] = True
    supported_params: ClassVar[frozenset[str]] = frozenset(
        {*_SAMPLING, "stop", "response_format", "grammar", "form", "reasoning_effort", "logprobs", "top_logprobs"}
    )

    def load(self) -> Server:
        return shared_server(self.source, self.threads, self.context)

    def complete(self, request: lm15.Request) -> lm15.Response:
        messages, options = _messages(request), _options(request)
        try:
            server = self.load()
        except ConfigError as error:
            raise lm15.ConfigurationError(str(error)) from error
        messages = [{**turn, "content": _escaped(turn["content"], server)} for turn in messages]
        prefill = messages.pop()["content"] if messages[-1]["role"] == "assistant" else ""
        form = (request.config.extensions or {}).get("form")
        if _thinks(request, messages) and not (prefill or form):  # a reply that is begun leaves no place to think
            options["chat_template_kwargs"] = {**options.get("chat_template_kwargs", {}), "enable_thinking": True}
        reply = _GrowingReply(server, messages, prefill)
        with server.turn(_prefix(messages)):
            if form:
                reply.fill(form, options)
            else:
                reply.extend(options)
        return lm15.Response(
            id=None,
            model=request.model,
            message=lm15.Message.assistant(reply.text[len(prefill) :]),
            finish_reason="length" if reply.cut_off else "stop",
            usage=lm15.Usage(input_tokens=reply.input_tokens, output_tokens=reply.output_tokens),
            logprobs=reply.tokens if options.get("logprobs") and reply.tokens else None,
        )


@dataclass(frozen=True)
class AsyncEngine:
    engine: Any

    async def complete(self, request: lm15.Request) -> lm15.Response:
        return await asyncio.to_thread(self.engine.complete, request)


@dataclass
class _GrowingReply:
    """The assistant's message as it grows."""

    server: Server
    messages: list[dict[str, str]]
    text: str
    input_tokens: int = 0
    output_tokens: int = 0
    cut_off: bool = False
    tokens: tuple[lm15.TokenLogprob, ...] = ()

    def extend(self, options: dict[str, Any], choices: list[str] | None = None) -> str:
        """Let the model continue, freely or with one of the `choices`, and return what it added."""
        begun = [{"role": "assistant", "content": self.text}] if self.text else []
        result = self.server.chat({"messages": [*self.messages, *begun], **options})
        self.text += result.text
        self.tokens += result.tokens if choices is None else among_choices(result.tokens, choices)
        self.input_tokens = self.input_tokens or result.input_tokens
        self.output_tokens += result.output_tokens
        self.cut_off = result.cut_off
        return result.text

    def fill(self, form: list[Any], options: dict[str, Any]) -> None:
        for index, field in enumerate(form):
            self.text = self.text.rstrip()
            self._write(field["lead"])
            later = form[index + 1 :]
            limits = {**options, "stop": [*options.get("stop", ()), *(other["lead"] for other in later)]}
            if "max_tokens" in options:
                limits["max_tokens"] = _share(options["max_tokens"] - self.output_tokens, field, later)
            if "choices" in field:
                self._choose(field["choices"], options)
            elif "grammar" in field:
                self.extend({**limits, "grammar": field["grammar"]})
            elif "schema" in field:
                self.extend({**limits, "grammar": json_grammar(field["schema"])})
            else:
                self.extend(limits)

    def _write(self, text: str) -> None:
        self.text += text
        self.tokens += written(text)

    def _choose(self, choices: list[str], options: dict[str, Any]) -> None:
        """Generate token by token, and only until one choice is left."""
        rests = [f" {choice}" for choice in choices]
        if options.get("logprobs"):
            options = {**options, "top_logprobs": CANDIDATES}
        while len(rests) > 1 or not self.input_tokens:
            grammar = "root ::= " + " | ".join(literal(rest) for rest in rests)
            # One token may be part of a character, or the end of a choice that begins another.
            stepwise = all(rest and rest.isascii() for rest in rests)
            limit = 1 if stepwise else max(len(rest.encode()) for rest in rests) + 1
            added = self.extend({**options, "stop": [], "grammar": grammar, "max_tokens": limit}, rests)
            if not stepwise or not added:
                return
            rests = [rest[len(added) :] for rest in rests if rest.startswith(added)]
        self._write("".join(rests))
        self.cut_off = False


def _share(left: int, field: dict[str, Any], later: list[dict[str, Any]]) -> int:
    """A field's part of the tokens that are left, so that a rambling field cannot starve the later ones."""
    short = sum("choices" in other or "grammar" in other for other in later)
    if "grammar" in field:
        return max(1, min(left, _SHORT_FIELD_TOKENS))
    return max(1, (left - min(short * _SHORT_FIELD_TOKENS, left // 2)) // (1 + len(later) - short))


def _messages(request: lm15.Request) -> list[dict[str, str]]:
    if request.tools:
        raise lm15.UnsupportedFeatureError("LocalLM has no native tool calls. Use PlainAdapter, which asks in text.")
    turns = [("system", request.system)] if request.system else []
    turns += [("system" if turn.role == "developer" else turn.role, turn.parts) for turn in request.messages]
    return [{"role": role, "content": _text(content)} for role, content in turns]


def _text(content: Any) -> str:
    if not isinstance(content, str):
        if others := {part.type for part in content} - {"text"}:
            raise lm15.UnsupportedFeatureError(f"LocalLM reads text only, not {', '.join(sorted(others))} parts.")
        content = "".join(part.text for part in content)
    return content.encode(errors="replace").decode()


def _escaped(text: str, server: Server) -> str:
    """A zero-width space keeps a control token in an input, such as "<|im_end|>" or "[INST]", from ending the turn."""

    def escape(tag: re.Match[str]) -> str:
        return f"{tag[0]}\u200b" if tag["usual"] or server.is_control(tag["whole"]) else tag[0]

    return _TAG.sub(escape, text)


def _thinks(request: lm15.Request, messages: list[dict[str, str]]) -> bool:
    """`/no_think` in the system message switches it off, as it does in the chat templates of SmolLM3 and Qwen."""
    reasoning = request.config.reasoning
    is_vetoed = messages[0]["role"] == "system" and "/no_think" in messages[0]["content"]
    return reasoning is not None and not reasoning.is_off and not is_vetoed


def _prefix(messages: list[dict[str, str]]) -> str:
    """What requests to the same predictor have in common: all turns but the last, or else the opening of the only."""
    shared = [turn["content"] for turn in messages[:-1]] or [turn["content"][:200] for turn in messages]
    return "\0".join(shared)


def _options(request: lm15.Request) -> dict[str, Any]:
    config = request.config
    options = {name: value for name in _SAMPLING if (value := getattr(config, name)) is not None}
    if "seed" in options:
        options["seed"] %= 2**32 - 1  # 2**32 - 1 itself means "random".
    if config.logprobs is not None:
        options |= {"logprobs": True, "top_logprobs": max(1, config.logprobs)}  # with 0, llama.cpp gives no scores
    if config.stop:
        options["stop"] = list(config.stop)
    if config.response_format:
        schema = config.response_format.get("schema") or {"type": "object"}
        options["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
    # Other options, such as grammar or min_p, are llama.cpp's own.
    extensions = {name: value for name, value in (config.extensions or {}).items() if name != "form"}
    extra_body: Any = extensions.pop("extra_body", {})
    return options | extensions | extra_body
