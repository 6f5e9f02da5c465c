"""Scores and agreement as figures."""

from typing import TYPE_CHECKING, Any

from ..store.record import RunRecord
from . import agreement
from .canvas import INK, MEMBER, SEED, VOTE, blank, canvas, check_run, key, legend, percent, score_axis
from .evidence import gather

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS = (("Seed", "seed", SEED), ("Best member", "best_member", MEMBER), ("Vote", "vote", VOTE))
_NO_CASES = "The group has not been scored on the validation examples yet."


def plot_scores(run: RunRecord, *, holdout: Any = None) -> "Figure":
    """Seed, best member and vote: on the held-out examples if `holdout` is given, else on the validation ones.

    plot_scores(ensemble.run, holdout=compare(...)).savefig("scores.png")
    """
    check_run(run)
    evidence = gather(run, holdout)
    if not evidence:
        return blank("The seed has not been scored yet.")
    sample = evidence[0]
    figure, (axes,) = canvas(1.75)
    for row, (_, name, colour) in enumerate(_ROWS):
        measured = getattr(sample, name)
        score = measured.score
        low, high = measured.interval or (score, score)
        axes.barh(row, score, height=0.62, color=colour)
        if high > low:
            axes.plot([low, high], [row, row], color=INK, linewidth=1, marker="|", markersize=6)
        axes.annotate(f"{score:.1%}", (high, row), (5, 0), textcoords="offset points", va="center", color=INK)
    axes.set_yticks(range(len(_ROWS)), [label for label, _, _ in _ROWS])
    axes.tick_params(axis="y", length=0, labelcolor=INK, labelsize=10)
    axes.set(xlim=(0, 1), xlabel=sample.label + (", with 95% intervals" if sample.held_out else ""))
    axes.invert_yaxis()
    percent(axes.xaxis)
    return figure


def plot_agreement(run: RunRecord) -> "Figure":
    """Seed, best member and vote by how many members back the vote's answer: the paper's Table 8.

    plot_agreement(ensemble.run).savefig("agreement.png")
    """
    check_run(run)
    slices, size = agreement.agreement_cases(run), agreement.group_size(run)
    if not slices:
        return blank(_NO_CASES)
    figure, (axes,) = canvas(3.1)
    bars = []
    for offset, (label, name, colour) in enumerate(_ROWS):
        places = [index + 0.26 * (offset - 1) for index in range(len(slices))]
        bars.append(axes.bar(places, [getattr(row, name) for row in slices], width=0.24, color=colour, label=label))
    axes.set_xticks(range(len(slices)), [f"{row.backers} of {size}\n(n = {row.examples})" for row in slices])
    axes.set(ylim=(0, 1), xlabel="Members that back the answer", ylabel="Score (validation, optimistic)")
    score_axis(axes)
    legend(figure, bars)
    return figure


def plot_coverage(run: RunRecord) -> "Figure":
    """The vote's score against the share of examples answered, when answers with few backers are set aside.

    plot_coverage(ensemble.run).savefig("coverage.png")
    """
    check_run(run)
    slices, size = agreement.coverage(run), agreement.group_size(run)
    if not slices:
        return blank(_NO_CASES)
    figure, (axes,) = canvas(3.1)
    axes.plot([row.share for row in slices], [row.vote for row in slices], color=VOTE, marker="o", clip_on=False)
    for index, row in enumerate(slices):
        label = f"{row.backers}{'+' if row.backers < size else ''} of {size}"
        lift = -15 if index % 2 else 8  # neighbours can be very close
        axes.annotate(label, (row.share, row.vote), (0, lift), textcoords="offset points", ha="center", fontsize=9)
    axes.set(xlim=(0, 1.08), xlabel="Coverage: examples answered", ylabel="Score (validation, optimistic)")
    lowest = min(row.vote for row in slices)
    axes.set_ylim(max(0, lowest - 0.2), min(1, max(row.vote for row in slices) + 0.2))
    percent(axes.xaxis)
    score_axis(axes)
    legend(figure, [key("Vote, by the backers required", VOTE, "o", "-")])
    return figure
