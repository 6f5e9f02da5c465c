"""Scores, fitness and agreement as figures."""

from itertools import groupby
from typing import TYPE_CHECKING, Any

from ..store.record import RunRecord
from . import agreement
from .canvas import (
    BAND,
    FAINT,
    INK,
    MEMBER,
    MUTED,
    SEED,
    VOTE,
    blank,
    canvas,
    check_run,
    island_colour,
    island_name,
    key,
    legend,
    percent,
    stage_name,
)
from .evidence import gather

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS = (("Seed", "seed", SEED), ("Best member", "best_member", MEMBER), ("Vote", "vote", VOTE))
_NO_CASES = "The group has not been scored on the metric set yet."


def plot_scores(run: RunRecord, *, holdout: Any = None) -> "Figure":
    """Seed, best member and vote: on the held-out examples if `holdout` is given, else on the metric set.

    plot_scores(ensemble.run, holdout=compare(...)).savefig("scores.png")
    """
    check_run(run)
    evidence = gather(run, holdout)
    if not evidence:
        return blank("The seed has not been scored yet.")
    sample = evidence[0]
    figure, (axes,) = canvas(5.6, 1.75)
    for row, (_, name, colour) in enumerate(_ROWS):
        score = getattr(sample, name)
        low, high = sample.intervals.get(name, (score, score))
        axes.barh(row, score, height=0.62, color=colour)
        if high > low:
            axes.plot([low, high], [row, row], color=INK, linewidth=1, marker="|", markersize=6)
        axes.annotate(f"{score:.1%}", (high, row), (5, 0), textcoords="offset points", va="center", color=INK)
    axes.set_yticks(range(len(_ROWS)), [label for label, _, _ in _ROWS])
    axes.tick_params(axis="y", length=0, labelcolor=INK, labelsize=10)
    axes.set(xlim=(0, 1), xlabel=sample.label + (", with 95% intervals" if sample.intervals else ""))
    axes.invert_yaxis()
    percent(axes.xaxis)
    return figure


def plot_fitness(run: RunRecord) -> "Figure":
    """The fittest of each island over both stages, and the best of them: the paper's Figure 1.

    plot_fitness(ensemble.run).savefig("fitness.png")
    """
    check_run(run)
    if not run.history:
        return blank("No iteration has ended yet.")
    figure, (axes,) = canvas(11, 3.6)
    islands = sorted({step.island for step in run.history})
    # Each stage has its own measure of fitness, so no line runs from one into the next.
    for stage, group in groupby(sorted(run.history, key=lambda step: step.iteration), lambda step: step.stage):
        steps = list(group)
        first, last = steps[0].iteration, steps[-1].iteration
        if stage == "voting":
            axes.axvspan(first - 0.5, last + 0.5, color=BAND, linewidth=0, zorder=0)
        if stage != "seed":
            where = axes.get_xaxis_transform()
            axes.text(first - 0.5, 1.01, f" {stage_name(stage)}", transform=where, fontsize=9, color=MUTED, va="bottom")
        best: dict[int, float] = {}
        for step in steps:
            best[step.iteration] = max(step.fitness, best.get(step.iteration, step.fitness))
        if len(islands) > 1:
            axes.plot(list(best), list(best.values()), color=INK, linewidth=8, alpha=0.12, label="Best of all")
        for rank, island in enumerate(islands):
            # Islands often share their fittest, so each line is narrower than the one that it may cover.
            width = 1.2 + 2.4 * (1 - (rank + 1) / len(islands))
            own = [step for step in steps if step.island == island]
            axes.plot(
                [step.iteration for step in own],
                [step.fitness for step in own],
                color=island_colour(island),
                linewidth=width,
                marker="o" if len(own) < 15 else "",
                markersize=2.2 * width,
                label=island_name(island),
            )
    keys = [key(island_name(island), island_colour(island), linestyle="-") for island in islands]
    if len(islands) > 1:
        keys.append(key("Best of all", INK, linestyle="-", linewidth=8, alpha=0.12))
    if run.scores:
        keys.append(axes.axhline(run.scores.seed, color=MUTED, linestyle=":", linewidth=1.2, label="Seed's score"))
    axes.set(xlabel="Iteration", ylabel="Fitness (metric set, optimistic)")
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    iterations = [step.iteration for step in run.history]
    axes.margins(y=0.08)
    axes.set_xlim(min(iterations) - 0.5, max(iterations) + 0.5)
    _score_axis(axes)
    legend(figure, keys)
    return figure


def plot_agreement(run: RunRecord) -> "Figure":
    """Seed, best member and vote by how many members back the vote's answer: the paper's Table 8.

    plot_agreement(ensemble.run).savefig("agreement.png")
    """
    check_run(run)
    slices, size = agreement.agreement_cases(run), agreement.group_size(run)
    if not slices:
        return blank(_NO_CASES)
    figure, (axes,) = canvas(5.6, 3.1)
    bars = []
    for offset, (label, name, colour) in enumerate(_ROWS):
        places = [index + 0.26 * (offset - 1) for index in range(len(slices))]
        bars.append(axes.bar(places, [getattr(row, name) for row in slices], width=0.24, color=colour, label=label))
    axes.set_xticks(range(len(slices)), [f"{row.backers} of {size}\n(n = {row.examples})" for row in slices])
    axes.set(ylim=(0, 1), xlabel="Members that back the answer", ylabel="Score (metric set, optimistic)")
    _score_axis(axes)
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
    figure, (axes,) = canvas(5.6, 3.1)
    axes.plot([row.share for row in slices], [row.vote for row in slices], color=VOTE, marker="o", clip_on=False)
    for index, row in enumerate(slices):
        label = f"{row.backers}{'+' if row.backers < size else ''} of {size}"
        lift = -15 if index % 2 else 8  # neighbours can be very close
        axes.annotate(label, (row.share, row.vote), (0, lift), textcoords="offset points", ha="center", fontsize=9)
    axes.set(xlim=(0, 1.08), xlabel="Coverage: examples answered", ylabel="Score (metric set, optimistic)")
    lowest = min(row.vote for row in slices)
    axes.set_ylim(max(0, lowest - 0.2), min(1, max(row.vote for row in slices) + 0.2))
    percent(axes.xaxis)
    _score_axis(axes)
    legend(figure, [key("Vote, by the backers required", VOTE, "o", "-")])
    return figure


def _score_axis(axes: Any) -> None:
    percent(axes.yaxis)
    axes.grid(axis="y", color=FAINT, linewidth=0.6)
