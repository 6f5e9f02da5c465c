"""Shares one set of caps between the search and the held-out rows, across repeats of the command."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...budget import caps_of
from ...errors import BudgetError
from ...rollouts.batch import spent_in
from ...run import Run, load_run
from ...spend import Spend
from ...store.database import Database
from ...store.folder import FILE_NAME
from ..task.setup import CommandSetup


def search_caps(setup: CommandSetup, held_out: Database | None = None) -> dict[str, float]:
    """The search's part of each cap. `held_out` is the store of the held-out scores, if the run has one."""
    spent = spent_in(held_out) if held_out else Spend()
    caps = {}
    for name, cap in caps_of(setup.budget).items():
        part = cap - getattr(spent, name) - _reserve(setup, name, cap)
        caps[name] = part if name in ("dollars", "seconds") else math.floor(part)
    earlier = held_out.meta("allowance") if held_out else None
    if earlier and _adds_nothing(setup, caps, earlier):
        return earlier["caps"]  # A search that has ended under these caps makes no further call.
    return caps


def remember(setup: CommandSetup, caps: dict[str, float], held_out: Database) -> None:
    held_out.set_meta(allowance={"caps": caps, "auto": setup.options.get("auto")})


def _adds_nothing(setup: CommandSetup, caps: dict[str, float], earlier: dict[str, Any]) -> bool:
    return (
        earlier["auto"] == setup.options.get("auto")
        and earlier["caps"].keys() == caps.keys()
        and all(cap <= earlier["caps"][name] for name, cap in caps.items())
        and (setup.folder / FILE_NAME).exists()
        and load_run(setup.folder).stop_reason not in (None, "interrupted")
    )


def held_out_caps(setup: CommandSetup, run: Run) -> dict[str, float]:
    """What the search left."""
    return {name: cap - getattr(run.spend, name) for name, cap in caps_of(setup.budget).items()}


def held_out_rollouts(setup: CommandSetup) -> int:
    """The seed and each member, on every held-out row."""
    return len(setup.held_out) * (setup.seeds + setup.islands)


@contextmanager
def refusals_in_whole_caps(setup: CommandSetup, held_out: Database | None = None) -> Iterator[None]:
    """The search knows only its part, but the user has to be told the smallest cap for the whole command."""
    try:
        yield
    except BudgetError as error:
        if error.too_small is None:
            raise
        name, least = error.too_small
        needed = least + (getattr(spent_in(held_out), name) if held_out else 0)
        whole = needed + _reserve(setup, name, needed / (1 - setup.held_out_share))
        amount = math.ceil(whole * 10_000) / 10_000 if name == "dollars" else math.ceil(whole)
        raise BudgetError(
            f"--{name} {getattr(setup.budget, name)} is too small to score even the seed prompt. The least that would "
            f"do is --{name} {amount}, and a useful search takes five times that or more. See also --search-rows."
        ) from error


def _reserve(setup: CommandSetup, name: str, cap: float) -> float:
    needed = math.inf if setup.held_out else 0
    if name == "rollouts" or (name == "calls" and setup.config.program is None):
        needed = held_out_rollouts(setup)
    return min(needed, cap * setup.held_out_share)
