"""Tells a request that fails on its own from a model that fails on all, by how the model behaves.

A request is given up only once the model has answered another that was sent after the failure. If no other is under
way, a control request is sent: the cheapest that the model has answered before.
"""

import math
import threading
import time
from collections.abc import Callable, Hashable

from .._util.dspy_internals import Call, Reply
from . import backoff
from .faults import Fault, send_checked

CONTROL_PROMPT = "Reply with the word OK."  # for a model that has answered nothing yet
EVIDENCE_WAIT = 10.0  # seconds for which the requests in flight may settle the question for free
CHANCE = 1e-6  # that a request which is given up was only unlucky
LONGEST_STREAK = 10


class ModelRecord:
    """What one process has seen of one model. Times are from `time.monotonic`."""

    def __init__(self) -> None:
        self.answered_at = -math.inf
        self.outages = 0  # control requests that failed
        self.recovered = 0  # failed attempts at requests that were answered in the end
        self.bad_inputs: set[Hashable] = set()
        self._answers = 0
        self._in_flight = 0
        self._newest_answered = -math.inf  # when that request was sent
        self._cheapest: tuple[float, Call] | None = None
        self._changed = threading.Condition()
        self._confirming = threading.Lock()

    def send(self, call: Call) -> Reply:
        sent, reply = time.monotonic(), None
        with self._changed:
            self._in_flight += 1
        try:
            reply = send_checked(call)
            return reply
        finally:
            with self._changed:
                self._in_flight -= 1
                if reply is not None:
                    self._count_answer(call, sent, reply.response.usage.total_tokens or 0)
                self._changed.notify_all()

    def confirm_answering(self, failed: Call, send_control: Callable[[Call], None]) -> None:
        """Returns once the model has answered a request sent from now on. `send_control` raises if it will not."""
        since = time.monotonic()
        with self._confirming:
            with self._changed:
                wait = since + EVIDENCE_WAIT - time.monotonic()
                self._changed.wait_for(lambda: self._newest_answered >= since or not self._in_flight, wait)
            if self._newest_answered < since:
                send_control(self._cheapest[1] if self._cheapest else failed.with_prompt(CONTROL_PROMPT))

    def unlikely_streak(self) -> int:
        """So many failures in a row are not chance, at the rate at which this model's attempts fail."""
        rate = (self.recovered + 1) / (self.recovered + self._answers + 30)
        return min(LONGEST_STREAK, max(backoff.LEAST_ATTEMPTS, math.ceil(math.log(CHANCE) / math.log(rate))))

    def _count_answer(self, call: Call, sent: float, tokens: float) -> None:
        self._answers += 1
        self.answered_at = time.monotonic()
        self._newest_answered = max(self._newest_answered, sent)
        if self._cheapest is None or tokens < self._cheapest[0]:
            self._cheapest = tokens, call


class Diagnosis:
    """Follows the failures of one request.

    A refusal must come again after the model was confirmed to answer. An error that might pass needs two
    confirmations, each after a streak of failures, and no outage between: the first streak may have been an outage
    that has just ended.
    """

    def __init__(
        self, record: ModelRecord, call: Call, inputs: Hashable, sent: float, send_control: Callable[[Call], None]
    ) -> None:
        self._first_sent = sent
        self._record, self._call, self._inputs, self._send_control = record, call, inputs, send_control
        self._outages = record.outages
        self._failures = 0
        self._streak = 0
        self._confirmations = 0

    def is_known_bad(self, fault: Fault) -> bool:
        """Whether the same inputs were given up before for the same fault, under any prompt."""
        return (self._inputs, fault.kind, fault.status) in self._record.bad_inputs

    def fails_alone(self, fault: Fault) -> bool:
        """Whether to give the request up after this attempt."""
        self._failures += 1
        if fault.kind != "busy":  # a busy server turns away good requests too
            self._streak += 1
        if fault.kind == "refused":
            hopeless = self._confirmations > 0
            if not hopeless:
                self._confirm()
        else:
            silent = time.monotonic() - max(self._record.answered_at, self._first_sent) >= backoff.PATIENCE / 2
            if self._streak < self._streak_needed(fault) and not silent:
                return False
            self._confirm()
            hopeless = self._confirmations >= 2 and self._failures >= backoff.LEAST_ATTEMPTS
        if hopeless:
            self._record.bad_inputs.add((self._inputs, fault.kind, fault.status))
        return hopeless

    def _confirm(self) -> None:
        self._record.confirm_answering(self._call, self._send_control)
        self._streak = 0
        self._confirmations = self._confirmations + 1 if self._record.outages == self._outages else 0
        self._outages = self._record.outages

    def _streak_needed(self, fault: Fault) -> float:
        if fault.kind == "busy":
            return math.inf
        return 2 if self._confirmations or fault.kind == "odd" else self._record.unlikely_streak()
