"""Asks the evolver model for a child."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import dspy
from dspy.lm15 import Message

from .._util.digest import digest
from .._util.dspy_internals import build_request, response_text
from .._util.text import clip, without_thinking
from ..search.individual import Individual
from ..search.protocols import Draft, MutationRequest
from .edits import apply_reply
from .feedback import FEEDBACK_CHARS, ExampleView, render
from .guards import Guards
from .limits import Limits
from .problems import Unreadable, Unusable
from .request import EditRequest, Parent, TaskView, compress_request, retry_request
from .small import small_request

ATTEMPTS = 3
REPLY_CHARS_KEPT = 16_000
_SHORTENINGS = 4  # times that a refused request is halved
_FEWEST_FEEDBACK_CHARS = 500

Charging = Callable[[str], AbstractContextManager[None]]  # counts the requests made inside it under a role


class Evolver:
    """Writes children: builds the request, reads the reply, and asks again if it cannot be used."""

    def __init__(
        self, lm: dspy.BaseLM, task: TaskView, answers: Sequence[str], guards: Guards, limits: Limits, seed: int
    ) -> None:
        """`answers` has each feedback example's class, where that is what the program outputs, and else ""."""
        self.lm, self.task, self.answers, self.guards, self.seed = lm, task, answers, guards, seed
        self.max_chars = guards.max_chars
        self.limits, self.is_small = limits, bool(getattr(lm, "prefers_rewrites", None))

    def write(
        self, mutation: MutationRequest, parent: Parent, examples: Sequence[ExampleView], charging: Charging
    ) -> Draft:
        """Safe to call on several threads."""
        return _Exchange(self, mutation, parent, examples, charging).run()


@dataclass(frozen=True)
class _Reply:
    text: str
    cut_off: bool = False


class _Exchange:
    """The requests and replies that go into one draft."""

    def __init__(
        self,
        evolver: Evolver,
        mutation: MutationRequest,
        parent: Parent,
        examples: Sequence[ExampleView],
        charging: Charging,
    ) -> None:
        self._evolver, self._mutation, self._parent, self._examples = evolver, mutation, parent, examples
        self._charging = charging
        self._limits, self._rewrite = evolver.limits, mutation.rewrite
        kept = evolver.guards.kept(parent.instructions[parent.focus])
        self._request = EditRequest(
            evolver.task, parent, kept, evolver.max_chars, voting=bool(mutation.groups), angle=mutation.angle
        )
        self._summarise = lru_cache(maxsize=None)(self._summary)
        self._shown = ""

    def run(self) -> Draft:
        ask = self._ask_small if self._evolver.is_small else self._ask
        reply, problem = _Reply(""), ""
        for attempt in range(ATTEMPTS):
            # The nonce keeps DSPy's cache from handing back the reply that an earlier child got.
            nonce = digest(self._evolver.seed, self._mutation.serial, attempt)
            try:
                reply = ask(problem, nonce)
                child = self._child(reply)
            except dspy.LMError as error:
                words = clip(" ".join(str(error).split()), 400)
                problem = f"The evolver model refused the request ({type(error).__name__}: {words})."
                break
            except Unusable as unusable:
                problem = self._prepare_retry(reply, unusable)
            else:
                return Draft(child, clip(reply.text, REPLY_CHARS_KEPT), self._shown)
        return Draft(None, clip(reply.text, REPLY_CHARS_KEPT), self._shown, problem)

    def _child(self, reply: _Reply) -> Individual:
        instructions, focus = self._parent.instructions, self._parent.focus
        edited = apply_reply(reply.text, instructions, focus, cut_off=reply.cut_off)
        guards, shown = self._evolver.guards, self._mutation.examples
        edited = guards.without_pasted_lines(instructions, edited, shown)
        guards.check(instructions, edited, shown)
        return replace(self._mutation.parent, instructions=tuple(edited.values()))

    def _prepare_retry(self, reply: _Reply, unusable: Unusable) -> str:
        """Changes the limits where that may help, and returns what was wrong."""
        if not reply.cut_off:
            if isinstance(unusable, Unreadable):
                self._rewrite = True
            return str(unusable)
        written, limit = without_thinking(reply.text).strip(), self._limits.reply_tokens
        if len(written) <= self._evolver.max_chars:  # else it rambles, and needs no room
            self._limits = self._limits.after_cut_off()
        where = f"at max_tokens={limit:,}" if limit else "at the model's limit"
        if written:
            return f"The reply was cut off {where}. Write a shorter one."
        return f"The reply was cut off {where}, which thinking had used up. Think more briefly."

    def _ask(self, problem: str, nonce: str) -> _Reply:
        """A request that the provider refuses is sent again at half the length, for as long as it gets shorter."""
        text, shortenings = self._text(problem), 0
        while True:
            try:
                response = self._send("evolver", text, rollout_id=nonce)
            except dspy.LMError:
                refused, refused_room = text, self._limits.reply_tokens
                self._limits = self._limits.after_refusal(len(refused))
                text = self._text(problem)
                shortenings += 1
                is_smaller = len(text) < len(refused) or self._limits.reply_tokens != refused_room
                if shortenings > _SHORTENINGS or not is_smaller:
                    raise
            else:
                return _Reply(response_text(response) or "", response.finish_reason == "length")

    def _text(self, problem: str) -> str:
        rewrite, most = self._rewrite, self._limits.request_chars
        room, minimal = FEEDBACK_CHARS, False
        if most is not None:
            minimal = most - len(self._request.text("", rewrite=rewrite)) < 2 * _FEWEST_FEEDBACK_CHARS
            frame = len(self._request.text("", rewrite=rewrite, minimal=minimal))
            room = max(_FEWEST_FEEDBACK_CHARS, min(room, most - frame))
        self._shown = render(self._examples, room, self._summarise)
        text = self._request.text(self._shown, rewrite=rewrite, minimal=minimal)
        return retry_request(text, problem) if problem else text

    def _summary(self, trace: str) -> str:
        """Empty if the model gives none. The trace is then cut instead."""
        try:
            response = self._send("compressor", compress_request(trace))
        except dspy.LMError:
            return ""
        return without_thinking(response_text(response) or "").strip()

    def _send(self, role: str, text: str, **call: Any) -> Any:
        lm = self._evolver.lm
        options: dict[str, Any] = {"stop": None}  # a task model's stop strings would end an instruction early
        if self._limits.reply_tokens is not None:
            options["max_tokens"] = self._limits.reply_tokens
        with self._charging(role):
            return lm(build_request(lm, text, options), **call)

    def _ask_small(self, problem: str, nonce: str) -> _Reply:
        evolver, lm = self._evolver, self._evolver.lm
        answers = [evolver.answers[example] for example in self._mutation.examples]
        small = small_request(self._request, self._examples, answers, self._mutation.serial)
        self._shown = small.shown
        text = retry_request(small.text, problem) if problem else small.text
        sampling = {"temperature": 0.8, "seed": int(nonce[:7], 16)}
        plain = build_request(lm, text, {**sampling, "max_tokens": small.max_tokens, "stop": list(small.stop)})
        begun = replace(plain, messages=(*plain.messages, Message.assistant(small.opening)))
        with self._charging("evolver"):
            response = lm(begun, rollout_id=nonce)
        return _Reply(small.reply(response_text(response) or "", cut_off=response.finish_reason == "length"))
