"""`cevolve estimate`: what the same options would cost under `optimize`."""

from argparse import Namespace
from dataclasses import asdict
from typing import Any

from ...budget import caps_of
from ...report.wording import duration
from ...spend import money
from ..console import Console, Result
from ..running import budget_split
from ..task.setup import prepare


def run(args: Namespace, console: Console) -> Result:
    setup = prepare(args, console)
    with setup.model_context(), budget_split.refusals_in_whole_caps(setup):
        optimizer = setup.optimizer(budget_split.search_caps(setup), progress=False)
        search = optimizer.estimate(setup.program, trainset=setup.trainset, valset=setup.valset)
    planned = {name: getattr(search, name) for name in ("calls", "rollouts", "tokens", "dollars", "seconds")}
    # A held-out rollout is taken to cost what one of the search does, within what the search leaves of each cap.
    share = budget_split.held_out_rollouts(setup) / max(search.rollouts, 1)
    for name, cap in caps_of(setup.budget).items():
        if planned[name]:
            share = max(0.0, min(share, cap / planned[name] - 1))
    total: dict[str, Any] = {
        name: amount if amount is None else amount * (1 + share) for name, amount in planned.items()
    }
    price = money(total["dollars"]) + (" (see --price)" if total["dollars"] is None else "")
    lines = [
        f"optimize would take about {total['calls']:,.0f} calls, {total['tokens']:,.0f} tokens, {price} and "
        f"{duration(total['seconds'])}.",
        f"Of the calls, {search.calls:,.0f} are the search's and the rest score the held-out rows.",
        f"This estimate spent {search.spent}.",
    ]
    return Result(lines, {"total": total, "search": planned, "spent": asdict(search.spent)})
