"""Stopping in good order when the user or the system asks."""

import _thread
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

RESEND_SECONDS = 0.01  # for the main thread to leave the finalizer


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGTERM too, unless the application handles or ignores that signal itself."""
    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with resending_interrupts():
            yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def resending_interrupts() -> Iterator[None]:
    """Python discards an exception that is raised while a finalizer runs, so a signal that lands in one is resent."""
    report, ours = sys.unraisablehook, threading.current_thread() is threading.main_thread()

    def on_discarded(discarded: "sys.UnraisableHookArgs") -> None:
        if discarded.exc_type is KeyboardInterrupt:
            _thread.start_new_thread(_resend, ())  # `Thread` takes locks that the interrupted code may hold
        else:
            report(discarded)

    if ours:
        sys.unraisablehook = on_discarded
    try:
        yield
    finally:
        if ours:
            sys.unraisablehook = report


def _resend() -> None:
    time.sleep(RESEND_SECONDS)
    number = max(signal.SIGINT, signal.SIGTERM, key=_how_surely_it_interrupts)  # a background job ignores SIGINT
    if sys.platform == "win32":
        _thread.interrupt_main(number)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, number)  # a real signal also ends a wait for a lock


def _how_surely_it_interrupts(number: int) -> int:
    handler = signal.getsignal(number)
    return callable(handler) + (handler is signal.default_int_handler)
