"""`LocalLM`: a `dspy.LM` that runs in this process."""

import os
import re
from typing import Any

import dspy

from .._util.checks import check_count
from .engine import AsyncEngine, Engine
from .weights import identify

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_MOST_DEFAULT_THREADS = 8
_UNDER_A_BILLION = re.compile(r"(?<![\d.])(?:\d{2,3}M|0\.\dB)(?![a-z\d])", re.IGNORECASE)  # as in "360M" or "0.5B"


class LocalLM(dspy.LM):
    """A model run by llama.cpp, loaded at the first request and once per process.

        dspy.configure(lm=LocalLM(), adapter=PlainAdapter())

    Args:
        model: A GGUF file; a Hub repository of GGUF files ("owner/name" or "owner/name/file.gguf"); or the Hub id or
            folder of a SmolLM2 or SmolLM3 model, which is converted once.
        threads: CPU threads. Default: `CEVOLVE_LOCAL_THREADS`, or else the available cores, 8 at most.
        context: The most tokens in a prompt and its reply.
        thinking: Whether a model that can think before it answers does so.
        prefers_rewrites: As an evolver, be asked for a sentence or a short instruction. Default: only if the model's
            name gives a size under a billion parameters.
        **options: As for `dspy.LM`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        threads: int | None = None,
        context: int = 4096,
        temperature: float | None = 0.0,
        max_tokens: int | None = 512,
        thinking: bool = False,
        prefers_rewrites: bool | None = None,
        **options: Any,
    ) -> None:
        source, name = identify(model)
        threads = _default_threads() if threads is None else check_count("threads", threads, 1)
        engine = Engine(source, threads, check_count("context", context, 1))
        if _takes_thinking_switch(options) or thinking:
            options.setdefault("reasoning_effort", "medium")
        super().__init__(
            f"local/{name}",
            temperature=temperature,
            max_tokens=max_tokens,
            engine=engine,
            async_engine=AsyncEngine(engine),
            **options,
        )
        if prefers_rewrites is None and _UNDER_A_BILLION.search(name):
            prefers_rewrites = True
        self.prefers_rewrites = prefers_rewrites
        self._weights = engine

    @property
    def context(self) -> int:
        return self._weights.context

    def load(self) -> "LocalLM":
        """Download, convert and load the model now rather than at the first request."""
        self._weights.load()
        return self

    def dump_state(self) -> dict[str, Any]:
        return {
            **dspy.BaseLM.dump_state(self.copy(engine="auto")),
            "model": self._weights.source,
            "context": self.context,
            "prefers_rewrites": self.prefers_rewrites,
        }


def _takes_thinking_switch(options: dict[str, Any]) -> bool:
    """Removes the spellings of other servers, which DSPy would refuse, and says whether one turns thinking on."""
    switches = [options.pop("enable_thinking", False), options.pop("think", False)]
    extra = {**options.pop("extra_body", {})}
    template = {**extra.pop("chat_template_kwargs", {}), **options.pop("chat_template_kwargs", {})}
    switches += [extra.pop("enable_thinking", False), template.pop("enable_thinking", False)]
    if template:
        extra["chat_template_kwargs"] = template
    if extra:
        options["extra_body"] = extra
    return any(switches)


def _default_threads() -> int:
    if text := os.environ.get("CEVOLVE_LOCAL_THREADS", "").strip():
        return check_count("CEVOLVE_LOCAL_THREADS", int(text) if text.isdecimal() else text, 1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_DEFAULT_THREADS)
