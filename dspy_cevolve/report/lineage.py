"""The family tree of a run: the paper's Figure 5."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._util.extras import require
from ..store.record import Birth, RunRecord
from .canvas import (
    BAND,
    INK,
    MUTED,
    blank,
    canvas,
    check_run,
    island_colour,
    island_name,
    key,
    legend,
    mark_voting_stage,
)
from .individuals import own_score

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Point = tuple[float, float]
# Heights within an island's lane, which is 1 high.
_UNSCORED, _LOWEST, _HIGHEST = 0.09, 0.22, 0.86


@dataclass(frozen=True)
class _Layout:
    lanes: int
    scale: tuple[float, float]  # the scores at `_LOWEST` and `_HIGHEST`
    born: dict[str, Point]
    arrived: dict[tuple[str, int], Point]  # an individual's first arrival on another island

    def source(self, individual: str, island: int | None, x: float) -> Point:
        """Where `individual` stood as seen from `island` at `x`: its copy there if it had one, else its birth."""
        copy = self.arrived.get((individual, island or 0))
        return copy if copy and copy[0] <= x else self.born[individual]


def plot_lineage(run: RunRecord) -> "Figure":
    """Every child in its island's lane, at the height of its score, joined to its parents, with migrations.

    plot_lineage(ensemble.run).savefig("lineage.png")
    """
    check_run(run)
    if not run.lineage:
        return blank("No individuals yet.")
    layout = _lay_out(run)
    figure, (axes,) = canvas(1.2 + min(1.4 * max(layout.lanes, 2), 9))
    for lane in range(layout.lanes):
        axes.axhspan(-lane + 0.02, -lane + 0.98, color=BAND, linewidth=0, zorder=0)
    axes.set_yticks([0.5 - lane for lane in range(layout.lanes)], [island_name(i) for i in range(layout.lanes)])
    axes.tick_params(axis="y", length=0, labelrotation=90)
    for label in axes.get_yticklabels():
        label.set_verticalalignment("center")
    axes.spines["left"].set_visible(False)
    axes.set(xlabel="Iteration", ylim=(1 - layout.lanes, 1))
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.margins(x=0.04)
    mark_voting_stage(axes, run)
    _draw_scale(axes, layout)

    _draw_edges(axes, run, layout)
    _draw_individuals(axes, run, layout)
    keys = [
        key("Seed", INK, "s"),
        key("Kept", MUTED, "o"),
        key("Dropped", MUTED, "o", markerfacecolor="white", markersize=5),
        key("Member, numbered", MUTED, "*", markersize=12),
        key("Line to a member", MUTED, linestyle="-", linewidth=2),
        key("Migration", MUTED, "D", "--", markersize=4, linewidth=0.9),
    ]
    legend(figure, keys)
    return figure


def _draw_scale(axes: Any, layout: _Layout) -> None:
    ticks = {_UNSCORED: "none", _LOWEST: f"{layout.scale[0]:.0%}", _HIGHEST: f"{layout.scale[1]:.0%}"}
    scale = axes.secondary_yaxis("right")
    scale.set_yticks(
        [height - lane for lane in range(layout.lanes) for height in ticks], [*ticks.values()] * layout.lanes
    )
    scale.set_ylabel("Own score (estimated, unless scored in full)", color=MUTED, fontsize=9)
    scale.tick_params(color=MUTED, labelcolor=MUTED, labelsize=8)
    scale.spines["right"].set_visible(False)


def _lay_out(run: RunRecord) -> _Layout:
    islands = [birth.island or 0 for birth in run.lineage] + [move.target for move in run.migrations]
    lanes = max(max(islands) + 1, run.settings.get("num_islands") or 1)
    levels = [level for birth in run.lineage if (level := own_score(run, birth)) is not None] or [0.0]
    # Whole tenths, so that the scale's ends are round numbers.
    low = min(math.floor(10 * min(levels)), 9) / 10
    high = max(math.ceil(10 * max(levels)) / 10, low + 0.1)

    def height(birth: Birth) -> float:
        if (level := own_score(run, birth)) is None:
            return _UNSCORED
        return _LOWEST + (_HIGHEST - _LOWEST) * (level - low) / (high - low)

    # Children of one island and iteration stand side by side, so that each can be clicked.
    siblings, placed = Counter((birth.island, birth.iteration) for birth in run.lineage), Counter[Any]()
    born = {}
    for birth in run.lineage:
        cell = (birth.island, birth.iteration)
        placed[cell] += 1
        born[birth.id] = (birth.iteration + (placed[cell] - 0.5) / siblings[cell] - 0.5, height(birth) - (cell[0] or 0))
    children = [born[birth.id][0] for birth in run.lineage if birth.parents] or [1.0]
    seeds = [birth for birth in run.lineage if not birth.parents]
    for number, birth in enumerate(seeds):
        lane = number % lanes if len(seeds) > 1 else (lanes - 1) // 2
        born[birth.id] = (min(children) - max(1, 0.03 * max(children)), height(birth) - lane)

    by_id = {birth.id: birth for birth in run.lineage}
    arrived: dict[tuple[str, int], Point] = {}
    for move in run.migrations:
        if move.individual in by_id and move.target != by_id[move.individual].island:
            point = (move.iteration + 0.45, height(by_id[move.individual]) - move.target)
            arrived.setdefault((move.individual, move.target), point)
    return _Layout(lanes, (low, high), born, arrived)


def _ancestors(run: RunRecord) -> set[str]:
    """The members and everyone they descend from. Parents come before their children in the lineage."""
    found = set(run.members)
    for birth in reversed(run.lineage):
        if birth.id in found:
            found.update(birth.parents)
    return found


def _draw_edges(axes: Any, run: RunRecord, layout: _Layout) -> None:
    lines = require("matplotlib.collections", "report").LineCollection
    ancestors = _ancestors(run)
    for births, width, alpha in (
        ([b for b in run.lineage if not b.kept], 0.5, 0.16),
        ([b for b in run.lineage if b.kept and b.id not in ancestors], 0.7, 0.35),
        ([b for b in run.lineage if b.kept and b.id in ancestors], 2.0, 0.9),
    ):
        edges = [(parent, birth) for birth in births for parent in birth.parents if parent in layout.born]
        segments = [(layout.source(p, b.island, layout.born[b.id][0]), layout.born[b.id]) for p, b in edges]
        colours = [island_colour(birth.island) for _, birth in edges]
        if edges:
            axes.add_collection(lines(segments, colors=colours, linewidths=width, alpha=alpha, zorder=1))

    for move in run.migrations:
        end = layout.arrived.get((move.individual, move.target))
        if end and int(end[0]) == move.iteration:
            start = layout.source(move.individual, move.source, end[0])
            axes.plot(
                *zip(start, end, strict=True),
                color=island_colour(move.source),
                linestyle="--",
                linewidth=0.9,
                alpha=0.9 if move.individual in ancestors else 0.45,
                marker="D",
                markersize=4,
                markevery=[1],
                label="migration",
            )


def _draw_individuals(axes: Any, run: RunRecord, layout: _Layout) -> None:
    size = 7 if len(run.lineage) < 80 else 5
    for index, birth in enumerate(run.lineage):
        colour = island_colour(birth.island) if birth.parents else INK
        style: dict[str, Any] = {"marker": "o", "markersize": size, "markeredgecolor": "white", "zorder": 4}
        if birth.id in run.members:
            style.update(marker="*", markersize=18, zorder=5)
            label = str(run.members.index(birth.id) + 1)
            axes.annotate(
                label, layout.born[birth.id], (0, 9), textcoords="offset points", ha="center", fontsize=8.5, color=INK
            )
        elif not birth.parents:
            style.update(marker="s", markersize=9)
        elif not birth.kept:
            style.update(markerfacecolor="white", markeredgecolor=colour, markersize=size - 1.5, zorder=3)
        # The page finds the mark by this id. It is a position, as an individual's own id need not suit an attribute.
        axes.plot(*layout.born[birth.id], color=colour, gid=f"individual-{index}", **style)
