"""Progress events of a run."""

from dataclasses import dataclass
from typing import Any

from .spend import Spend
from .store.record import Birth


@dataclass(frozen=True)
class Progress:
    """Where a run stands. Scores are on 0 to 1; `best_score` is the highest fitness on any island."""

    stage: str  # "seed", "warmup", "voting" or "final"
    iteration: int
    best_score: float | None
    spend: Spend
    fraction: float  # of the plan


class ProgressCallback:
    """Override the events that you need, and pass `CEvolve(..., callbacks=[MyCallback()])`.

    Events arrive on the thread that called `compile`. An exception in one is logged and does not stop the run.
    A resumed run reports its earlier iterations again as it replays them.
    """

    def on_start(self, settings: dict[str, Any]) -> None:
        """The checks have passed and nothing is spent yet."""

    def on_child(self, child: Birth) -> None:
        """A child has been scored, and kept or dropped."""

    def on_iteration(self, progress: Progress) -> None:
        """An iteration has ended."""

    def on_compile_start(self, *arguments: Any, **options: Any) -> None:
        """DSPy sends this event, and the next, to whatever an optimizer has as `callbacks`."""

    on_compile_end = on_compile_start

    def on_end(self, run: Any) -> None:
        """The run is over, and `run` is its `Run`. After an error, `run.stop_reason` is None."""
