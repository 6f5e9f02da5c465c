"""Each way to serve the result, with its score and cost, and what the search and its check spent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..comparison.verdict import is_beaten
from ..spend import Spend
from ..store.record import RunRecord
from ..store.verdict import Measured, Verdict
from .agreement import group_size
from .canvas import INK, MEMBER, VOTE, canvas, key, legend, score_axis
from .evidence import Evidence, calibration_of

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
    """The seed and the result, and the best member unless one of those beats it."""
    seed = Option("Seed", "seed", sample.seed)
    if group_size(run) < 2:
        return [seed, Option("Result", "vote", sample.vote)]
    member = Option(f"Member {sample.best_seat + 1}", "best_member", sample.best_member)
    members = [] if is_beaten(member.measured, [sample.seed, sample.vote]) else [member]
    return [seed, *members, Option("Vote", "vote", sample.vote)]


def stops(run: RunRecord, verdict: Verdict) -> list[Option]:
    """The values of `stop_at` that nothing beats, on the examples that calibrated the ensemble, and the one in use."""
    calibration = calibration_of(run)
    if calibration is None or verdict.deploy == "seed" or group_size(run) < 2:
        return []
    in_use = "full vote" if run.stop_at is None else f"stop_at={run.stop_at:g}"
    rows = [
        Option(row.name, "vote" * (row.name == in_use), Measured(row.score, None, row.calls, row.tokens, row.dollars))
        for row in calibration.tradeoffs(run.stop_at)
    ]
    others = [verdict.seed, *(row.measured for row in rows)]
    return [row for row in rows if row.role or not is_beaten(row.measured, others)]


def plot_costs(run: RunRecord, evidence: Sequence[Evidence]) -> "Figure":
    """Score against tokens, or on several models dollars. The tokens of every option in `evidence` are known."""
    figure, (axes,) = canvas(3.4)
    keys, in_dollars = [], "task_lms" in run.settings
    for sample in evidence:
        rows, colour = options(run, sample), VOTE if sample.held_out else MEMBER
        costs = [1000 * (row.measured.dollars or 0) if in_dollars else row.measured.tokens for row in rows]
        scores = [row.measured.score for row in rows]
        axes.plot(costs, scores, color=colour, marker="o", linestyle="none" if sample.held_out else ":")
        keys.append(key(sample.label, colour, "o"))
        for row, point in zip(rows, zip(costs, scores, strict=True), strict=True):
            if row.measured.interval:
                axes.vlines(point[0], *row.measured.interval, color=colour, linewidth=1)
            if sample is evidence[0]:
                axes.annotate(row.name, point, (6, -11), textcoords="offset points", fontsize=9, color=INK)
    label = "Dollars per 1,000 answers" if in_dollars else "Tokens per answer"
    axes.set(xlabel=label, ylabel="Score", xlim=(0, 1.15 * axes.get_xlim()[1]))
    axes.margins(y=0.12)
    axes.xaxis.set_major_formatter("{x:g}" if in_dollars else "{x:,.0f}")
    score_axis(axes)
    legend(figure, keys)
    return figure


def spending(run: RunRecord, evidence: Sequence[Evidence], is_own: bool) -> dict[str, Spend]:
    """By what it was spent on, with the total last. `is_own` says that any held-out scores are the run's."""
    rows = {_ROLES.get(role, role.capitalize()): spend for role, spend in run.spend_by_role.items()}
    check = Spend()  # what the run's own spend does not include
    if evidence and evidence[0].held_out and not (run.test_spend.calls and is_own):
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
