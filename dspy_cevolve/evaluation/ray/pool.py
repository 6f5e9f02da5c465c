"""Keeps workers on the cluster's nodes, and the driver's end of the line to each."""

import logging
import math
import pickle
import queue
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from ...errors import CEvolveError, ConfigError
from ...lm.ledger import Reservation
from ..worker import RolloutJob
from .actor import Message, RolloutWorker
from .payload import WorkerPayload

logger = logging.getLogger(__name__)

# Ray sends an argument straight to the actor if it is under 100 KiB, and a call's arguments under 10 MiB together.
PIECE_BYTES, PIECES_A_CALL = 64 * 1024, 64
SURVEY_SECONDS = 2.0  # between looks for nodes that have joined
MOST_LOCAL_WORKERS = 8
MOST_INDIVIDUALS = 256  # that a worker remembers
FAILED_STARTS = 3  # on one node in a row, before it is given up


@dataclass(frozen=True)
class Layout:
    needs: Mapping[str, float]  # of one worker, by Ray's names
    per_node: int | str | None
    threads: int
    timeout: float
    heavy: bool  # each worker loads the program's data anew

    def workers_for(self, resources: Mapping[str, float], *, alone: bool) -> int:
        """How many workers a node gets. It is `alone` if the cluster has no other."""
        shares = [resources.get(name, 0) / amount for name, amount in self.needs.items()]
        fit = math.floor(min(shares, default=resources.get("CPU", 1)) + 1e-9)
        if isinstance(self.per_node, Integral):
            return min(fit, int(self.per_node)) if self.needs else int(self.per_node)
        if self.per_node == "max" or "GPU" in self.needs:
            return fit
        return min(fit, MOST_LOCAL_WORKERS if alone and not self.heavy else 1)


@dataclass
class Order:
    job: RolloutJob
    done: Callable[[Any], None]
    deaths: int = 0  # of workers that had it in hand


class Link:
    """One worker: what it has in hand, and what it is yet to be told."""

    def __init__(self, actor: Any, node: str) -> None:
        self.actor, self.node = actor, node
        self.placed = self.ready = self.gone = False
        self.uploaded = 0  # bytes of the payload
        self.calls: set[str] = set()  # the actor's methods that have yet to return
        self.orders: dict[int, Order] = {}
        self.reservations: dict[str, Reservation] = {}
        self.outbox: list[Message] = []
        self._individuals: set[str] = set()
        self._jobs = 0

    def give(self, order: Order) -> None:
        job = order.job
        name = job.individual.id if job.individual else ""  # the teacher has none
        if name and name not in self._individuals:
            if len(self._individuals) >= MOST_INDIVIDUALS:
                self._individuals.clear()
                self.outbox.append(("forget",))
            self._individuals.add(name)
            self.outbox.append(("individual", name, job.individual))
        self._jobs += 1
        self.orders[self._jobs] = order
        self.outbox.append(("job", self._jobs, name, job.split, job.example))


class WorkerPool:
    """Used by one thread. Ray's own threads only put `(link, method, future)` in `events` when a call ends."""

    def __init__(self, ray: Any, layout: Layout, payload: WorkerPayload) -> None:
        self.ray, self.layout, self.payload = ray, layout, payload
        self.links: list[Link] = []
        self.events: queue.SimpleQueue[tuple[Link, str, Any] | None] = queue.SimpleQueue()
        self.tracks_usage = False
        self._failed_starts: Counter[str] = Counter()
        self._next_survey = 0.0
        self._staffed = time.monotonic()  # when a worker last had a process
        nodes = self._nodes()
        self._alone = len(nodes) == 1
        if not any(layout.workers_for(resources, alone=self._alone) for resources in nodes.values()):
            raise ConfigError(
                f"No node of the Ray cluster fits a worker that needs {_amounts(layout.needs)}. See `ray status`, "
                "and ask RayExecutor for less, or add such a node."
            )
        self._arrays = ray.put(payload.arrays) if payload.arrays else []
        self._actor_class = ray.remote(RolloutWorker)

    def survey(self) -> None:
        """Fill each node's empty places. Raises once the cluster has had no worker for too long."""
        if (now := time.monotonic()) < self._next_survey:
            return
        self._next_survey = now + SURVEY_SECONDS
        if any(link.placed for link in self.links):
            self._staffed = now
        present = Counter(link.node for link in self.links)
        for node, resources in self._nodes().items():
            if self._failed_starts[node] < FAILED_STARTS:
                for _ in range(self.layout.workers_for(resources, alone=self._alone) - present[node]):
                    self._start_worker(node)
        if now - self._staffed > max(self.layout.timeout, SURVEY_SECONDS / 2):
            raise CEvolveError(
                f"The Ray cluster has had no worker with {_amounts(self.layout.needs)} for {now - self._staffed:.0f} "
                "s. See `ray status`, or raise RayExecutor(timeout=...).",
                "With $log_dir, the same $call resumes.",
            )

    def flush(self) -> None:
        """Each method has one call under way at most, which keeps the order of the pieces and of the messages."""
        for link in self.links:
            if link.ready and "collect" not in link.calls:
                self._call(link, "collect")
            if link.outbox and "push" not in link.calls:
                self._call(link, "push", pickle.dumps(link.outbox))
                link.outbox = []
            if not link.ready and not link.calls:
                self._go_on_starting(link)

    def drop(self, link: Link, error: BaseException) -> None:
        """A worker that cannot be heard may still be running, so it is ended."""
        link.gone = True
        self.links.remove(link)
        self._kill(link)
        if link.ready:
            self._next_survey, self._failed_starts[link.node] = 0.0, 0
            return
        self._failed_starts[link.node] += 1
        if self._failed_starts[link.node] < FAILED_STARTS or link.node not in self._nodes():
            return
        message = f"Ray's workers keep dying as they start on the node {link.node[:8]}: {error}"
        if not self.links:
            raise ConfigError(
                f"{message}\nEvery node needs dspy-cevolve, the same Python and Ray, and memory for the program."
            )
        logger.warning("%s\nThe run goes on without that node.", message)

    def shutdown(self) -> None:
        for link in self.links:
            self._kill(link)
        self._arrays = []

    def _nodes(self) -> dict[str, Mapping[str, float]]:
        return {node["NodeID"]: node["Resources"] for node in self.ray.nodes() if node["Alive"]}

    def _start_worker(self, node: str) -> None:
        custom = dict(self.layout.needs)
        actor = self._actor_class.options(
            num_cpus=custom.pop("CPU", 0),
            num_gpus=custom.pop("GPU", 0),
            memory=custom.pop("memory", None),
            resources=custom,
            scheduling_strategy=self.ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False),
            max_concurrency=2,  # a collect that waits, and a push
            max_restarts=0,
            enable_task_events=False,
        ).remote()
        self.links.append(Link(actor, node))

    def _go_on_starting(self, link: Link) -> None:
        secret = self.payload.secret
        first, link.uploaded = link.uploaded, min(len(secret), link.uploaded + PIECE_BYTES * PIECES_A_CALL)
        if pieces := [secret[start : start + PIECE_BYTES] for start in range(first, link.uploaded, PIECE_BYTES)]:
            self._call(link, "receive", *pieces)
        else:
            self._call(link, "load", self._arrays, self.payload.paths, self.layout.threads, self.tracks_usage)

    def _call(self, link: Link, method: str, *arguments: Any) -> None:
        link.calls.add(method)
        future = getattr(link.actor, method).remote(*arguments).future()
        future.add_done_callback(lambda _: self.events.put((link, method, future)))

    def _kill(self, link: Link) -> None:
        with suppress(Exception):  # it, or the cluster, is gone already
            if self.ray.is_initialized():  # or the call would start a new Ray
                self.ray.kill(link.actor)


def _amounts(resources: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={amount:g}" for name, amount in resources.items()) or "no resources"
