"""Asking several members at once."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import dspy
from dspy.utils import BaseCallback

from .._util.cancellation import Cancellation, Cancelled
from .._util.dspy_internals import SHARER, cancellable, current_cancellation, intercepting
from ..ballot import Vote
from ..program.invoke import acall_program, call_program, in_thread
from ..program.probabilities import LabelReader
from .sharing import MemberRequests, Replies

logger = logging.getLogger(__name__)


class _Veto(BaseCallback):
    def on_lm_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        raise Cancelled

    on_tool_start = on_lm_start


@dataclass(frozen=True)
class Question:
    """What every member is asked, and how."""

    args: tuple[Any, ...]
    inputs: Mapping[str, Any]
    timeout: float | None
    reader: LabelReader | None
    replies: Replies = field(default_factory=Replies)


class _Turn:
    """One member's run on one input."""

    def __init__(self, member: dspy.Module, question: Question) -> None:
        self.cancellation = Cancellation(current_cancellation(), timed=question.timeout is not None)
        self.member, self.arguments = member, (question.inputs, question.args, question.reader)
        self.trace: list[Any] | None = None if dspy.settings.trace is None else []
        self.callbacks = list(dspy.settings.callbacks or ())
        self.requests = MemberRequests(question.replies, dspy.settings.get(SHARER))
        self.outcome: dspy.Prediction | BaseException | None = None

    def _context(self) -> AbstractContextManager[None]:
        # Tokens cannot be streamed before the winner is known, and DSPy's stream fails outside its own threads.
        settings = {"trace": self.trace, "callbacks": self.callbacks, "send_stream": None, SHARER: self.requests}
        return cancellable(self.cancellation, **settings)

    def run(self) -> None:
        try:
            with self._context():
                self.outcome = call_program(self.member, *self.arguments)
        except BaseException as error:
            self.outcome = error
            if isinstance(error, KeyboardInterrupt):
                raise

    async def arun(self) -> None:
        try:
            with self._context():
                self.outcome = await acall_program(self.member, *self.arguments)
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self.outcome = error

    def abandon_if_running(self) -> None:
        """A thread cannot be stopped, but its request can be ended, and its next request or tool call refused."""
        if self.outcome is None:
            self.callbacks.append(_Veto())
            self.cancellation.cancel()


@intercepting()
def poll(members: Sequence[dspy.Module], question: Question) -> list[Vote]:
    turns, timeout = [_Turn(member, question) for member in members], question.timeout
    here = turns[:1] if timeout is None else []  # with no deadline to watch, this thread can run a member itself
    futures: list[Future[None]] = []
    try:
        futures += [in_thread(turn.run) for turn in turns[len(here) :]]
        for turn in here:
            turn.run()
        wait(futures, timeout)
        outcomes = [turn.outcome for turn in turns]
    finally:
        for turn in turns:
            turn.abandon_if_running()
        question.replies.stop_waiting()
    return [_vote(turn, outcome, timeout) for turn, outcome in zip(turns, outcomes, strict=True)]


async def apoll(members: Sequence[dspy.Module], question: Question) -> list[Vote]:
    turns, timeout = [_Turn(member, question) for member in members], question.timeout
    tasks = [asyncio.ensure_future(turn.arun()) for turn in turns]
    try:
        await asyncio.wait(tasks, timeout=timeout)
        outcomes = [turn.outcome for turn in turns]
    finally:
        for turn, task in zip(turns, tasks, strict=True):
            turn.abandon_if_running()
            task.cancel()
        question.replies.stop_waiting()
    return [_vote(turn, outcome, timeout) for turn, outcome in zip(turns, outcomes, strict=True)]


def _vote(turn: _Turn, outcome: dspy.Prediction | BaseException | None, timeout: float | None) -> Vote:
    if outcome is None:
        logger.warning(
            "A member gave no answer within %s s and abstains. Its request was ended, and may still be billed.",
            timeout,
        )
        return Vote("failed", error=TimeoutError(f"No answer within {timeout} s."))
    if isinstance(outcome, Exception):
        logger.warning("A member failed and abstains: %s: %s", type(outcome).__name__, outcome)
        return Vote("failed", error=outcome)
    if isinstance(outcome, BaseException):
        raise outcome
    if turn.trace:
        trace = dspy.settings.trace
        trace.extend(turn.trace)
        del trace[: max(0, len(trace) - dspy.settings.max_trace_size)]
    return Vote("voted", prediction=outcome)
