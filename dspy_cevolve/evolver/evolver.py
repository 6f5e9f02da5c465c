"""Asks the evolver model for a child."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import dspy
from dspy.lm15 import Message

from .._util.digest import digest
from .._util.dspy_internals import build_request, response_text
from .._util.text import clip, without_thinking
from ..search.individual import Individual
from ..search.protocols import Draft, MutationRequest
from . import feedback, request
from .edits import Unusable, apply_reply
from .guards import Guards
from .small import ClassRuleRequest, RewriteRequest, small_request

ATTEMPTS = 3
REPLY_CHARS_KEPT = 16_000

Charging = Callable[[str], AbstractContextManager[None]]  # counts the requests made inside it under a role


class Evolver:
    def __init__(
        self, lm: dspy.BaseLM, task: str, answers: Sequence[str], guards: Guards, max_chars: int, seed: int
    ) -> None:
        """`answers` has each feedback example's class, where that is what the program outputs, and else ""."""
        self._lm, self._task, self._guards, self.max_chars, self._seed = lm, task, guards, max_chars, seed
        self._answers, self._is_small = answers, bool(getattr(lm, "prefers_rewrites", False))

    def draft(
        self,
        mutation: MutationRequest,
        parent: request.Parent,
        examples: Sequence[feedback.ExampleView],
        charging: Charging,
    ) -> Draft:
        small = None
        if self._is_small:
            answers = [self._answers[example] for example in mutation.examples]
            small = small_request(self._task, parent, examples, answers, mutation.serial)
            first, shown = small.text, small.shown
        else:
            shown = feedback.render(examples, lambda trace: self._compress(trace, charging))
            first = request.edit_request(
                self._task, parent, shown, voting=bool(mutation.groups), angle=mutation.angle, limit=self.max_chars
            )
        reply, problem = "", ""
        for attempt in range(ATTEMPTS):
            text = request.retry_request(first, problem) if problem else first
            try:
                with charging("evolver"):
                    reply = self._ask(text, digest(self._seed, mutation.serial, attempt), small)
                edited = apply_reply(reply, parent.instructions, parent.focus)
                self._guards.check(parent.instructions, edited, mutation.examples)
            except Unusable as unusable:
                problem = str(unusable)
            except dspy.LMInvalidRequestError as error:
                return Draft(None, "", shown, f"The evolver model refused the request ({type(error).__name__}).")
            else:
                child = Individual(tuple(edited.values()), mutation.parent.demos)
                return Draft(child, clip(reply, REPLY_CHARS_KEPT), shown)
        return Draft(None, clip(reply, REPLY_CHARS_KEPT), shown, problem)

    def _ask(self, text: str, nonce: str, small: RewriteRequest | ClassRuleRequest | None) -> str:
        """The nonce keeps DSPy's cache from handing back the reply that an earlier child got."""
        if small is None:
            return response_text(self._lm(build_request(self._lm, text), rollout_id=nonce)) or ""
        limits = {"max_tokens": small.max_tokens, "stop": list(small.stop)}
        plain = build_request(self._lm, text, {"temperature": 0.8, "seed": int(nonce[:7], 16), **limits})
        begun = replace(plain, messages=(*plain.messages, Message.assistant(small.opening)))
        response = self._lm(begun, rollout_id=nonce)
        return small.reply(response_text(response) or "", cut_off=response.finish_reason == "length")

    def _compress(self, trace: str, charging: Charging) -> str:
        try:
            with charging("compressor"):
                response = self._lm(build_request(self._lm, request.compress_request(trace)))
        except dspy.LMInvalidRequestError:
            return trace
        return without_thinking(response_text(response) or "").strip() or trace
