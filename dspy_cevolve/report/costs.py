"""Each way to serve the result, with its score and cost, and what the search and its check spent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..spend import Spend
from ..store.record import RunRecord
from .agreement import group_size
from .canvas import INK, MEMBER, VOTE, canvas, key, legend, score_axis
from .evidence import Evidence, Measured, calibration_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROLES = {"task": "Your program", "evolver": "Evolver"}


@dataclass(frozen=True)
class Option:
    """One way to serve. `role` is empty for a `stop_at` that the ensemble is not set to."""

    name: str
    role: str
    measured: Measured


def options(run: RunRecord, sample: Evidence) -> list[Option]:
    seed = Option("Seed", "seed", sample.seed)
    if group_size(run) < 2:
        return [seed, Option("Result", "vote", sample.vote)]
    rows = [seed, Option(f"Member {sample.best_seat + 1}", "best_member", sample.best_member)]
    calibration = None if sample.held_out else calibration_of(run)
    if calibration is None:
        return [*rows, Option("Vote", "vote", sample.vote)]
    token_price = (sample.vote.dollars or 0) / (sample.vote.tokens or 1)
    for row in calibration.tradeoffs(run.stop_at).rows[1:]:
        name = "Vote" if row.stop_at is None else row.name
        if row.stop_at == run.stop_at:
            rows.append(Option(name, "vote", sample.vote))
        else:
            measured = Measured(row.score, calls=row.calls, tokens=row.tokens, dollars=token_price * row.tokens)
            rows.append(Option(name, "", measured))
    return rows


def plot_costs(run: RunRecord, evidence: Sequence[Evidence]) -> "Figure":
    """Score against tokens. The tokens of every option in `evidence` are known."""
    figure, (axes,) = canvas(3.4)
    keys = []
    for sample in evidence:
        rows, colour = options(run, sample), VOTE if sample.held_out else MEMBER
        tokens, scores = [row.measured.tokens for row in rows], [row.measured.score for row in rows]
        axes.plot(tokens, scores, color=colour, marker="o", linestyle="none" if sample.held_out else ":")
        keys.append(key(sample.label, colour, "o"))
        for row, point in zip(rows, zip(tokens, scores, strict=True), strict=True):
            if row.measured.interval:
                axes.vlines(point[0], *row.measured.interval, color=colour, linewidth=1)
            if row.role and sample is evidence[0]:
                axes.annotate(row.name, point, (6, -11), textcoords="offset points", fontsize=9, color=INK)
    axes.set(xlabel="Tokens per answer", ylabel="Score", xlim=(0, 1.15 * axes.get_xlim()[1]))
    axes.margins(y=0.12)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    score_axis(axes)
    legend(figure, keys)
    return figure


def spending(run: RunRecord, evidence: Sequence[Evidence]) -> dict[str, Spend]:
    """By what it was spent on, with the total last."""
    rows = {_ROLES.get(role, role.capitalize()): spend for role, spend in run.spend_by_role.items()}
    check = Spend()
    if evidence and evidence[0].held_out:
        data = evidence[0].data
        if "spend" in data:  # `cevolve optimize` shares calls between the rows, so it gives the exact amounts
            check = rows["Held-out check"] = Spend(**data["spend"])
        else:
            for row in data["rows"].values():
                amounts = {name: row.get(name, 0) for name in ("calls", "tokens", "dollars")}
                unpriced = amounts["calls"] if run.spend.unpriced_calls and not amounts["dollars"] else 0
                check += Spend(**amounts, unpriced_calls=unpriced) * evidence[0].examples
            rows["Held-out check (from its means)"] = check
    return {**rows, "Total": run.spend + check}
