"""Retries outside a run, for the requests that the package itself sends."""

import time
from contextlib import AbstractContextManager, nullcontext

from .._util.dspy_internals import Call, Reply, handling, is_handled
from . import backoff
from .faults import classify_attempt, for_the_caller, send_checked

LONGEST_WAIT = 60.0  # seconds; a caller is waiting for the answer


def retrying() -> AbstractContextManager[None]:
    """An LM makes its own `num_retries`, but for the faults that a run would retry. Inside a run, nothing changes."""
    return nullcontext() if is_handled() else handling(_Retrying())


class _Retrying:
    def answer(self, call: Call) -> Reply:
        if cached := call.cached():
            return cached
        attempts = 0
        while True:
            attempts += 1
            try:
                reply = send_checked(call)
            except Exception as error:
                fault = classify_attempt(error, call)
                if fault.kind == "option":
                    attempts -= 1
                    continue
                wait = fault.retry_after or backoff.wait_after(attempts)
                if fault.kind not in ("busy", "passing") or attempts > call.lm.num_retries or wait > LONGEST_WAIT:
                    raise for_the_caller(error, fault) from error.__cause__
                time.sleep(wait)
            else:
                call.cache(reply)
                return reply
