"""Telling a broken program, metric or aggregator from one that fails now and then."""


class FirstFailures:
    """Counts failures until the first success. If the first `limit` attempts all fail, more would be wasted."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._any_succeeded = False
        self.count = 0

    def hopeless_after(self, *, failed: bool) -> bool:
        self._any_succeeded |= not failed
        self.count = 0 if self._any_succeeded else self.count + 1
        return self.count >= self._limit
