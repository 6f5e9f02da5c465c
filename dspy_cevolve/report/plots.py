"""Scores and agreement as figures."""

from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from ..comparison import verdict
from ..store.record import RunRecord
from .canvas import INK, MEMBER, SEED, VOTE, blank, canvas, check_run, legend, percent, score_axis
from .evidence import held_out

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {"Seed": SEED, "Best member": MEMBER, "Vote": VOTE}
_NO_CASES = "The group has not been scored on the validation examples yet."


def plot_scores(run: RunRecord, *, holdout: Any = None) -> "Figure":
    """Seed, best member and vote: on held-out examples if there are any, else on the validation ones.

    plot_scores(ensemble.run, holdout=compare(...)).savefig("scores.png")
    """
    check_run(run)
    errors = None
    if comparison := held_out(run, holdout):
        rows = [verdict.measured(comparison["rows"][name.lower()]) for name in _COLOURS]
        scores, label = [row.score for row in rows], "Held out, with 95% intervals"
        errors = abs(np.array([row.interval for row in rows]).T - scores)
    elif run.scores:
        scores, label = [run.scores.seed, run.scores.best_member, run.scores.vote], "Validation (optimistic)"
    else:
        return blank("The seed has not been scored yet.")
    figure, axes = canvas(1.75)
    bars = axes.barh(list(_COLOURS), scores, xerr=errors, height=0.62, color=list(_COLOURS.values()), ecolor=INK)
    axes.bar_label(bars, [f"{score:.1%}" for score in scores], padding=5)
    axes.set(xlim=(0, 1), xlabel=label)
    axes.invert_yaxis()
    percent(axes.xaxis)
    return figure


def plot_agreement(run: RunRecord) -> "Figure":
    """Seed, best member and vote by how many members back the vote's answer: the paper's Table 8.

    plot_agreement(ensemble.run).savefig("agreement.png")
    """
    check_run(run)
    if not run.cases:
        return blank(_NO_CASES)
    members, backers = (
        np.array([case.member_scores for case in run.cases]),
        np.array([one.backers for one in run.cases]),
    )
    seed, vote = np.array([(case.seed_score, case.vote_score) for case in run.cases]).T
    levels, columns = np.unique(backers)[::-1], (seed, members[:, members.sum(axis=0).argmax()], vote)
    figure, axes = canvas(3.1)
    for offset, ((label, colour), scores) in enumerate(zip(_COLOURS.items(), columns, strict=True), -1):
        means = [scores[backers == level].mean() for level in levels]
        axes.bar(np.arange(len(levels)) + 0.26 * offset, means, width=0.24, color=colour, label=label)
    ticks = [f"{level} of {members.shape[1]}\n(n = {(backers == level).sum()})" for level in levels]
    axes.set_xticks(range(len(levels)), ticks)
    axes.set(ylim=(0, 1), xlabel="Members that back the answer", ylabel="Score (validation, optimistic)")
    score_axis(axes)
    legend(figure, axes.containers)
    return figure


def plot_coverage(run: RunRecord) -> "Figure":
    """The vote's score against the share of examples answered, when answers with few backers are set aside.

    plot_coverage(ensemble.run).savefig("coverage.png")
    """
    check_run(run)
    if not run.cases:
        return blank(_NO_CASES)
    figure, axes = canvas(3.1)
    points = []
    for level in sorted({case.backers for case in run.cases}, reverse=True):
        scores = [case.vote_score for case in run.cases if case.backers >= level]
        points.append((len(scores) / len(run.cases), fmean(scores)))
        lift = 8 if len(points) % 2 else -15  # neighbours can be very close
        axes.annotate(f"{level}+ backers", points[-1], (0, lift), textcoords="offset points", ha="center", fontsize=9)
    axes.plot(*zip(*points, strict=True), color=VOTE, marker="o")
    axes.set(xlim=(0, 1.08), xlabel="Coverage: examples answered", ylabel="Score (validation, optimistic)")
    axes.margins(y=0.3)
    percent(axes.xaxis)
    score_axis(axes)
    return figure
