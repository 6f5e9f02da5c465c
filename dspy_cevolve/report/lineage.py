"""The family tree of a run: the paper's Figure 5."""

from collections import defaultdict
from typing import TYPE_CHECKING

from ..store.record import RunRecord
from .canvas import (
    INK,
    MOST_NAMED,
    MUTED,
    SEED,
    blank,
    canvas,
    check_run,
    island_keys,
    iteration_axis,
    key,
    legend,
    mark,
)
from .individuals import Individual, individuals_of, line_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TO_A_MEMBER = {"color": INK, "linewidth": 1.8, "zorder": 2}
_OTHER = {"color": SEED, "linewidth": 0.8, "zorder": 1}


def plot_lineage(run: RunRecord) -> "Figure":
    """Every prompt at its iteration, with its score, joined to its parents. A line that changes island has migrated.

    plot_lineage(ensemble.run).savefig("lineage.png")
    """
    check_run(run)
    individuals = list(individuals_of(run).values())
    if not individuals:
        return blank("No individuals yet.")
    line, named = line_of(one for one in individuals if one.is_member), len(individuals) <= MOST_NAMED
    points = _lay_out(individuals, line)
    rows = 1 - min(y for _, y in points.values())
    figure, axes = canvas(1.2 + min(0.32 * rows, 12))
    for one, (x, y) in points.items():
        for number, parent in enumerate(one.parents):
            (from_x, from_y), style = points[parent], _TO_A_MEMBER if one in line else _OTHER
            if number == 0:
                axes.plot([from_x, from_x, x], [from_y, y, y], **style)
            else:  # the other parent of a merge
                axes.plot([from_x, x], [from_y, y], linestyle=":", **style)
        mark(axes, one, (x, y), named=named)
        if named and one.score is not None:
            axes.annotate(f"{one.score:.1%}", (x, y), (14, 3), textcoords="offset points", fontsize=8, color=MUTED)
    axes.set(yticks=[], ylim=(0.3 - rows, 0.7))
    axes.spines["left"].set_visible(False)
    axes.margins(x=0.12)
    iteration_axis(axes)
    legend(figure, [*island_keys(run), key("Line to a member", INK, linestyle="-", linewidth=1.8)])
    return figure


def _lay_out(individuals: list[Individual], line: set[Individual]) -> dict[Individual, tuple[float, int]]:
    """A parent shares its row only with its first child, so that no line runs through a prompt that is not on it."""
    children = defaultdict(list)
    for one in sorted(individuals, key=lambda one: one not in line):
        children[one.parents[0] if one.parents else None].append(one)
    points: dict[Individual, tuple[float, int]] = {}
    row, waiting = 0, children[None][::-1]
    while waiting:
        one = waiting.pop()
        earliest = points[one.parents[0]][0] + 0.5 if one.parents else 0
        points[one] = (max(one.birth.iteration, earliest), row)
        waiting += children[one][::-1]
        row -= not children[one]
    return points
