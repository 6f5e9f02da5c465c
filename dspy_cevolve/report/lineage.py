"""The family tree of a run: the paper's Figure 5."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._util.extras import require
from ..store.record import Birth, RunRecord, Step
from .canvas import BAND, INK, MUTED, blank, canvas, check_run, island_colour, island_name, key, legend

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Point = tuple[float, float]
# Heights within an island's lane, which is 1 high.
_DROPPED, _LOWEST, _HIGHEST = 0.11, 0.27, 0.82


@dataclass(frozen=True)
class _Layout:
    lanes: int
    born: dict[str, Point]
    arrived: dict[tuple[str, int], Point]  # an individual's first arrival on another island

    def source(self, individual: str, island: int | None, x: float) -> Point:
        """Where `individual` stood as seen from `island` at `x`: its copy there if it had one, else its birth."""
        copy = self.arrived.get((individual, island or 0))
        return copy if copy and copy[0] <= x else self.born[individual]


def plot_lineage(run: RunRecord) -> "Figure":
    """Every child in its island's lane, joined to its parents, with migrations. Higher in a lane is a higher score.

    plot_lineage(ensemble.run).savefig("lineage.png")
    """
    check_run(run)
    if not run.lineage:
        return blank("No individuals yet.")
    layout = _lay_out(run)
    figure, (axes,) = canvas(11, 1.0 + min(1.25 * max(layout.lanes, 2), 9))
    for lane in range(layout.lanes):
        axes.axhspan(-lane + 0.02, -lane + 0.98, color=BAND, linewidth=0, zorder=0)
    axes.set_yticks([0.5 - lane for lane in range(layout.lanes)], [island_name(i) for i in range(layout.lanes)])
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.set(xlabel="Iteration", ylim=(1 - layout.lanes, 1))
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.margins(x=0.04)
    events: list[Birth | Step] = [*run.lineage, *run.history]
    if voting := [event.iteration for event in events if event.stage == "voting"]:
        axes.axvline(min(voting) - 0.5, color=MUTED, linewidth=0.8, linestyle=":")
        axes.text(min(voting) - 0.5, 1, " Voting stage", fontsize=9, color=MUTED, va="bottom")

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


def _lay_out(run: RunRecord) -> _Layout:
    islands = [birth.island or 0 for birth in run.lineage] + [move.target for move in run.migrations]
    lanes = max(max(islands) + 1, run.settings.get("num_islands") or 1)
    levels = {birth.id: birth.score if birth.estimate is None else birth.estimate for birth in run.lineage}
    scores = [level for birth in run.lineage if birth.kept and (level := levels[birth.id]) is not None] or [0.0]
    low, span = min(scores), max(scores) - min(scores)

    def height(birth: Birth) -> float:
        if not birth.kept:
            return _DROPPED
        if (level := levels[birth.id]) is None:
            return _LOWEST
        return _LOWEST + (_HIGHEST - _LOWEST) * ((level - low) / span if span else 0.5)

    # Children of one island and iteration stand side by side, so that each can be clicked.
    siblings, placed = Counter((birth.island, birth.iteration) for birth in run.lineage), Counter[Any]()
    born = {}
    for birth in run.lineage:
        cell = (birth.island, birth.iteration)
        placed[cell] += 1
        born[birth.id] = (birth.iteration + (placed[cell] - 0.5) / siblings[cell] - 0.5, height(birth) - (cell[0] or 0))
    children = [born[birth.id][0] for birth in run.lineage if birth.parents] or [1.0]
    for birth in run.lineage:
        if not birth.parents:
            born[birth.id] = (min(children) - max(1, 0.03 * max(children)), height(birth) - (lanes - 1) // 2)

    by_id = {birth.id: birth for birth in run.lineage}
    arrived: dict[tuple[str, int], Point] = {}
    for move in run.migrations:
        if move.individual in by_id and move.target != by_id[move.individual].island:
            point = (move.iteration + 0.45, height(by_id[move.individual]) - move.target)
            arrived.setdefault((move.individual, move.target), point)
    return _Layout(lanes, born, arrived)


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
    size = 8 if len(run.lineage) < 150 else 6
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
