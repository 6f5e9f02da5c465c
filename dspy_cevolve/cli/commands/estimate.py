"""`cevolve estimate`: what the same options would cost under `optimize`."""

from argparse import Namespace
from dataclasses import asdict

from ...optimizer import CEvolve
from ...report.wording import duration
from ...spend import money
from ..console import Console, Result
from ..task.setup import prepare


def run(args: Namespace, console: Console) -> Result:
    setup = prepare(args, console)
    with setup.model_context():
        estimate = CEvolve(**setup.options, progress=False).estimate(setup.program, **setup.arguments)
    total = {name: getattr(estimate, name) for name in ("calls", "rollouts", "tokens", "dollars", "seconds")}
    search = {name: amount and amount - getattr(estimate.test, name) for name, amount in total.items()}
    price = money(total["dollars"]) + (" (see --price)" if total["dollars"] is None else "")
    lines = [
        f"optimize would take about {total['calls']:,.0f} calls, {total['tokens']:,.0f} tokens, {price} and "
        f"{duration(total['seconds'])}.",
        f"Of the calls, {search['calls']:,.0f} are the search's and the rest score the held-out rows.",
        f"This estimate spent {estimate.spent}.",
    ]
    return Result(lines, {"total": total, "search": search, "spent": asdict(estimate.spent)})
