"""Stopping in good order when the user or the system asks."""

import _thread
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

RESEND_SECONDS = 0.01  # for the main thread to leave the finalizer


@contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C raises `KeyboardInterrupt`, and so does SIGTERM unless the application handles or ignores it.

    Python discards an exception that is raised while a finalizer runs, so a signal that lands in one is sent again.
    """
    report = sys.unraisablehook

    def on_discarded(discarded: "sys.UnraisableHookArgs") -> None:
        if discarded.exc_type is KeyboardInterrupt:
            _thread.start_new_thread(_resend, ())  # `threading` takes locks, which the interrupted code may hold
        else:
            report(discarded)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(setattr, sys, "unraisablehook", report)
            sys.unraisablehook = on_discarded
            if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
                stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
                signal.signal(signal.SIGTERM, signal.default_int_handler)
        yield


def _resend() -> None:
    time.sleep(RESEND_SECONDS)
    term_interrupts = signal.getsignal(signal.SIGTERM) is signal.default_int_handler
    _thread.interrupt_main(signal.SIGTERM if term_interrupts else signal.SIGINT)  # a background job ignores SIGINT
