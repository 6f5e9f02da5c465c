"""The libraries' log records as the command's remarks."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from .console import Console

_CUT_SHORT = "A model's reply reached its length limit. If answers fail for that reason, raise --reply-tokens."


class _Remarks(logging.Handler):
    def __init__(self, console: Console, debug: bool) -> None:
        super().__init__()
        self._console, self._debug = console, debug
        self.cut_short = False

    def emit(self, record: logging.LogRecord) -> None:
        # A member that abstains shows in the agreement; a line for each would bury everything else.
        warning = record.levelno >= logging.WARNING and record.name != "dspy_cevolve.voting.fanout"
        if self._debug or warning:
            self._console.remark(record.getMessage())

    def keeps(self, record: logging.LogRecord) -> bool:
        """DSPy warns of every truncated reply, in Python's terms. Once, at the end, is enough."""
        truncated = record.getMessage().startswith("LM response was truncated")
        self.cut_short |= truncated
        return self._debug or not truncated


@contextmanager
def logs_as_remarks(console: Console, debug: bool) -> Iterator[None]:
    ours, dspys = logging.getLogger("dspy_cevolve"), logging.getLogger("dspy.clients.lm")
    remarks, level = _Remarks(console, debug), ours.level
    ours.addHandler(remarks)
    ours.setLevel(logging.DEBUG if debug else logging.INFO)  # so that `compile` logs its summary, and does not print it
    dspys.addFilter(remarks.keeps)
    try:
        yield
    finally:
        ours.removeHandler(remarks)
        ours.setLevel(level)
        dspys.removeFilter(remarks.keeps)
        if remarks.cut_short:
            console.remark(_CUT_SHORT)
