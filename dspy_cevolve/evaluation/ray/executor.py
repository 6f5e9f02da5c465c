"""The public face: checks the arguments, and starts a run's workers."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

import dspy

from ..._util.checks import check_count, check_number
from ...errors import ConfigError
from ...lm.ledger import Ledger
from ..executor import Runner
from ..worker import RolloutContext
from .connection import Connection
from .payload import pack
from .pool import Layout, WorkerPool
from .runner import RayRunner


@dataclass(frozen=True)
class RayExecutor:
    """Runs rollouts in worker processes on a Ray cluster. The search, the budget and the store stay in this one.

        CEvolve(metric=metric, executor=RayExecutor(address="auto")).compile(program, trainset=train)

    Args:
        address: As for `ray.init`. Default: the Ray that this process has joined, `RAY_ADDRESS`, or a new local one.
        workers_per_node: A number, or "max" for as many as the node's resources allow. Default: one; but "max" with
            `num_gpus`, and one a core (8 at most) on a single machine without a `factory`.
        threads: Rollouts at a time in each worker.
        num_cpus: Reserved for each worker, as are `num_gpus`, `memory` (bytes) and Ray's custom `resources`.
        factory: Builds the program, once in each worker, in place of a pickled copy.
        timeout: Seconds to wait while the cluster has no worker to give.
    """

    address: str | None = None
    _: KW_ONLY
    workers_per_node: int | Literal["max"] | None = None
    threads: int = 16
    num_cpus: float = 1
    num_gpus: float = 0
    memory: float = 0
    resources: Mapping[str, float] = field(default_factory=dict)
    factory: Callable[[], dspy.Module] | None = None
    timeout: float = 120

    def __post_init__(self) -> None:
        if self.address is not None and not (isinstance(self.address, str) and self.address.strip()):
            raise ConfigError(f'address must be "HOST:PORT", "auto", or None for a local Ray, not {self.address!r}.')
        if self.workers_per_node not in (None, "max"):
            check_count('workers_per_node, unless it is "max",', self.workers_per_node, 1)
        check_count("threads", self.threads, 1)
        if not isinstance(self.resources, Mapping) or {"CPU", "GPU", "memory"} & set(self.resources):
            raise ConfigError(
                f"resources must map the names of custom resources to amounts, not {self.resources!r}. CPUs, GPUs "
                "and memory have arguments of their own."
            )
        for name in ("num_cpus", "num_gpus", "memory", "timeout"):
            check_number(name, getattr(self, name), 0)
        for name, amount in self.resources.items():
            check_number(f"resources[{name!r}]", amount, 0)
        if self.factory is not None and (isinstance(self.factory, dspy.Module) or not callable(self.factory)):
            raise ConfigError(
                "factory must be a function or class that builds the program from no arguments, as in "
                f"RayExecutor(factory=make_program), not a {type(self.factory).__name__}."
            )

    def start(self, task: RolloutContext, ledger: Ledger) -> Runner:
        """For `CEvolve`; not part of the public interface."""
        payload = pack(task, self.factory)
        wanted = {"CPU": self.num_cpus, "GPU": self.num_gpus, "memory": self.memory, **self.resources}
        needs = {name: amount for name, amount in wanted.items() if amount}
        layout = Layout(needs, self.workers_per_node, self.threads, self.timeout, heavy=self.factory is not None)
        connection = Connection(self.address)
        try:
            runner = RayRunner(task, ledger, WorkerPool(connection.ray, layout, payload), connection)
        except BaseException:
            connection.close()
            raise
        runner.start()
        return runner
