"""A run's verdict and held-out scores, as the commands print them."""

from dataclasses import asdict
from typing import Any

from ..._util.text import aligned
from ...comparison.verdict import BEST_MEMBER, SEED, VOTE, is_beaten, measured
from ...run import Run

REPORT_FILE = "report.html"


def holdout_table(run: Run) -> list[str]:
    """The best member is left out where it is the whole result, or is beaten on both score and cost."""
    if run.holdout is None:
        return []
    rows = {row["name"]: row for row in run.holdout["rows"]}
    if run.verdict and run.verdict.evolved is None:
        rows = {SEED: rows[SEED]}
    elif len(run.members) == 1:
        rows = {SEED: rows[SEED], "result": rows[VOTE]}
    elif is_beaten(measured(rows[BEST_MEMBER]), [measured(rows[SEED]), measured(rows[VOTE])]):
        del rows[BEST_MEMBER]
    start = "earlier" if run.verdict and run.verdict.is_update else SEED
    priced, objective = any(row["dollars"] for row in rows.values()), run.holdout.get("objective", "mean")
    header = ["", "score" if objective == "mean" else objective, "95% interval", f"against the {start}"]
    table, notes = [[*header, "calls", "tokens", *["$ per 1,000"] * priced]], []
    for role, row in rows.items():
        name, gain = start if role == SEED else role, ""
        if interval := row["difference_interval"]:
            gain = "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * x for x in (row["difference"], *interval)))
        costs = [f"{row['calls']:.1f}", f"{row['tokens']:,.0f}", *[f"{1000 * row['dollars']:,.2f}"] * priced]
        table.append([name, f"{row['score']:.1%}", "{:.1%} to {:.1%}".format(*row["interval"]), gain, *costs])
        if row["failures"]:
            notes.append(f"The {name} raised an error on {row['failures']} of them, which scored 0.")
    lines = [f"  {line}" for line in aligned(table)]
    return [f"On {run.holdout['examples']:,} held-out rows (calls and tokens are for one answer):", *lines, *notes]


def run_data(run: Run) -> dict[str, Any]:
    """The part of `--json` that describes the run."""
    scores, verdict = run.scores, run.verdict
    return {
        "verdict": verdict and {"headline": verdict.headline, "proven": verdict.proven, **asdict(verdict)},
        "stop_reason": run.stop_reason,
        "members": len(run.deployed().members),
        "metric_set": scores
        and {"examples": scores.examples, "seed": scores.seed, "best member": scores.best_member, "vote": scores.vote},
        "notes": run.notes,
        "holdout": run.holdout,
        "spend": asdict(run.spend),
    }
