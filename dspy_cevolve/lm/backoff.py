"""The one place that decides when a request is sent again, and how many are sent at once."""

import math
import random
from dataclasses import dataclass

from .faults import Fault

FIRST_WAIT = 0.25
LONGEST_WAIT = 8.0
PATIENCE = 180.0  # seconds for which a model fails, with no answer between, before the run gives up
PATIENCE_UNREACHED = 10.0  # the same, for an address that has never answered
LONGEST_RETRY_AFTER = 900.0
OUTAGE_FAILURES = 6  # in a row, after which one request at a time tries the model
LEAST_ATTEMPTS = 3  # before giving up, however long they took
_jitter = random.Random()


def wait_after(attempts: int) -> float:
    return min(LONGEST_WAIT, FIRST_WAIT * 2.0 ** min(attempts - 1, 20)) * _jitter.uniform(0.75, 1.0)


@dataclass
class _Retry:
    attempts: int = 0
    not_before: float = 0.0


class Backoff:
    """Back-off for one model. Times are from `time.monotonic`; the caller holds the lock."""

    def __init__(self) -> None:
        self.in_flight = 0
        self._limit = math.inf
        self._answered = False
        self._paused_until = 0.0
        self._shrunk = -math.inf
        self._retries: dict[str, _Retry] = {}
        # Since the last answer:
        self._failing_since = math.inf
        self._failures = 0
        self._probes = 0  # failures of a request that was in flight alone

    def delay(self, key: str, now: float) -> float:
        """Seconds until the request may go: 0 for now, infinite for when another one returns."""
        retry = self._retries.get(key)
        wait = max(self._paused_until, retry.not_before if retry else 0.0) - now
        if wait > 0:
            return wait
        limit = 1 if self._failures >= OUTAGE_FAILURES else self._limit
        return 0.0 if self.in_flight < limit else math.inf

    def answered(self, key: str) -> None:
        self._answered = True
        self._failing_since, self._failures, self._probes = math.inf, 0, 0
        self._retries.pop(key, None)
        self._limit += 0.25

    def failed(self, key: str, fault: Fault, now: float) -> str | None:
        """Schedule the next attempt, or say why there will be none."""
        retry = self._retries.setdefault(key, _Retry())
        retry.attempts += 1
        self._failing_since = min(self._failing_since, now)
        self._failures += 1
        self._probes += not self.in_flight
        if reason := self._hopeless(retry, fault, now - self._failing_since):
            return reason
        retry.not_before = now + wait_after(retry.attempts)
        pause = fault.retry_after or 0.0
        if self._failures >= OUTAGE_FAILURES:
            pause = max(pause, wait_after(self._probes))
        elif now - self._shrunk > FIRST_WAIT:
            self._limit, self._shrunk = max(1.0, min(self._limit, self.in_flight + 1) * 0.7), now
        self._paused_until = max(self._paused_until, now + pause)
        return None

    def _hopeless(self, retry: _Retry, fault: Fault, lasted: float) -> str | None:
        if fault.unreached and not self._answered and lasted >= PATIENCE_UNREACHED:
            return "nothing answers at its address; check api_base and that the server is running"
        if lasted >= PATIENCE and max(retry.attempts, self._probes) >= LEAST_ATTEMPTS:
            return f"every request has failed for {lasted:.0f} s"
        if (fault.retry_after or 0) > LONGEST_RETRY_AFTER:
            return f"it asks for a wait of {fault.retry_after:.0f} s"
        return None
