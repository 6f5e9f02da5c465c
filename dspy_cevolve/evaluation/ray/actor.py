"""A worker process: one `Worker`, many threads, and a mailbox that the driver fills and empties in batches.

To the worker:  ("individual", id, individual), ("forget",), ("job", number, id, split, example),
                ("answer", ticket, a stored reply or None or `Halt`).
To the driver:  ("open", ticket, reservation), ("charge", key, paid, reply), ("fail", key, fault), ("note", text),
                ("usage", model, entries), ("done", number, rollout, pickled prediction), ("raised", number, error).

Each direction keeps its order, so a reply is stored before its rollout is done, without a wait for the receipt.
"""

import itertools
import pickle
import queue
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import dspy

from ..._util.dspy_internals import UsageTracker, intercepting
from ...errors import CEvolveError, ConfigError, ProgramError
from ...lm.faults import Fault, redact
from ...lm.ledger import Halt, Reservation
from ...search.individual import Individual
from ...spend import Spend
from ..executor import Threads
from ..worker import Rollout, RolloutJob, Worker
from .payload import unpack
from .pickling import dump_back, load_back

Message = tuple[Any, ...]
LINGER = 0.002  # seconds for which a message waits for company
LONGEST_POLL = 10.0


class Mailbox:
    """The ledger's `Gate`, from another process."""

    def __init__(self) -> None:
        self._outbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._tickets = itertools.count()
        self._waiting: dict[int, queue.SimpleQueue[str | Halt | None]] = {}
        self.post = self._outbox.put

    def open(self, reservation: Reservation) -> str | None:
        ticket = next(self._tickets)
        answers = self._waiting[ticket] = queue.SimpleQueue()
        self.post(("open", ticket, reservation))
        if isinstance(answer := answers.get(), Halt):
            raise answer
        return answer

    def charge(self, reservation: Reservation, paid: Spend, reply: str | None) -> None:
        self.post(("charge", reservation.key, paid, reply))

    def fail(self, reservation: Reservation, fault: Fault) -> None:
        self.post(("fail", reservation.key, fault))  # if that ends the run, the next `open` says so

    def note(self, text: str) -> None:
        self.post(("note", text))

    def deliver(self, ticket: int, answer: str | Halt | None) -> None:
        self._waiting.pop(ticket).put(answer)

    def collect(self) -> list[Message]:
        try:
            first = self._outbox.get(timeout=LONGEST_POLL)
        except queue.Empty:
            return []
        time.sleep(LINGER)
        return [first, *(self._outbox.get() for _ in range(self._outbox.qsize()))]


class RolloutWorker:
    """The constructor takes nothing, since Ray keeps an actor's arguments in its cluster-wide store."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._mailbox, self._usage = Mailbox(), UsageTracker()
        self._individuals: dict[str, Individual] = {}
        self._lifetime = ExitStack()  # never closed: the process ends with the run

    def receive(self, *pieces: bytes) -> None:
        self._pieces += pieces

    def load(self, arrays: Any, paths: Sequence[str], threads: int, tracks_usage: bool) -> CEvolveError | None:
        """Returns its error, so that Ray does not write it to a log."""
        secret, self._pieces = b"".join(self._pieces), []
        try:
            task, self._classes = unpack(secret, arrays, paths)
            if tracks_usage:
                dspy.configure(usage_tracker=self._usage)
            self._worker, self._threads = Worker(task, self._mailbox), Threads(threads)
            self._lifetime.enter_context(intercepting())
        except CEvolveError as error:
            return error
        except Exception as error:
            return ConfigError(
                f"A Ray worker could not build the program: {_describe(error)}. Install your packages and files on "
                'every node, or call ray.init(runtime_env={"working_dir": "."}) before compile.'
            )
        return None

    def push(self, batch: bytes) -> None:
        for message in pickle.loads(batch):
            match message:
                case ("job", number, name, split, example):
                    job = RolloutJob(self._individuals.get(name), split, example)
                    self._threads.submit(partial(self._roll, job), partial(self._report, number))
                case ("individual", name, individual):
                    self._individuals[name] = individual
                case ("forget",):
                    self._individuals.clear()
                case ("answer", ticket, answer):
                    self._mailbox.deliver(ticket, answer)

    def collect(self) -> bytes:
        """Waits for something to say."""
        messages, usage = self._mailbox.collect(), []
        for model, entries in list(self._usage.usage_data.items()):
            if count := len(entries):
                usage.append(("usage", model, entries[:count]))
                del entries[:count]
        return pickle.dumps(usage + messages)

    def _roll(self, job: RolloutJob) -> tuple[dict[str, Any], bytes | None]:
        rollout: Rollout = self._worker.roll(job)
        if rollout.prediction is None or rollout.encoded is not None:
            return rollout.dump(), None
        try:
            return rollout.dump(), dump_back(dict(rollout.prediction.items()), self._classes)
        except Exception as error:
            raise ProgramError(
                f"The program's prediction cannot be sent back from a Ray worker ({error}). Return plain values, "
                "dataclasses or pydantic models."
            ) from None

    def _report(self, number: int, result: Any) -> None:
        if not isinstance(result, BaseException):
            self._mailbox.post(("done", number, *result))
            return
        try:
            error = dump_back(result, self._classes)
            load_back(error, self._classes)
        except Exception:
            error = pickle.dumps(ProgramError(f"A rollout raised {_describe(result)}"))
        self._mailbox.post(("raised", number, error))


def _describe(error: BaseException) -> str:
    return redact(f"{type(error).__name__}: {error}", dspy.settings.lm)
