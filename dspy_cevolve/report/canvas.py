"""The look that all figures share, and their way into a page.

The only text from a user is a run's name in a legend. No other may reach matplotlib, which reads `$` as mathematics.
"""

import io
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from .._util.extras import require
from ..errors import ConfigError
from ..store.record import RunRecord
from .individuals import Individual

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INK, MUTED, FAINT = "#1b2430", "#5b6675", "#dfe3e9"
SEED, MEMBER, VOTE = "#9aa3b0", "#7fa8d9", "#1f4e9c"
# Okabe and Ito's palette, which colour-blind readers can tell apart.
_ISLANDS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#8c6d31")
_WIDTH = 5.8  # inches: half of a wide page, and still legible when it is fitted to a phone
MOST_NAMED = 60  # in a figure of more prompts, a child that is no member is a dot


def check_run(run: Any) -> None:
    if not isinstance(run, RunRecord):
        hint = " An ensemble that was loaded from a file has no run." if run is None else ""
        raise ConfigError(f"Expected a Run, not {type(run).__name__}: pass ensemble.run or load_run(log_dir).{hint}")


def island_colour(island: int | None) -> str:
    return MUTED if island is None else _ISLANDS[island % len(_ISLANDS)]


def island_name(island: int) -> str:
    return f"Island {island + 1}"


def canvas(height: float) -> tuple["Figure", Any]:
    """A figure outside pyplot, so that it needs no screen and is freed like any other object."""
    figure = require("matplotlib.figure", "report").Figure(figsize=(_WIDTH, height), layout="constrained")
    figure._repr_png_ = partial(_png, figure)  # Jupyter draws bare figures only once pyplot has been used.
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(FAINT)
    axes.tick_params(color=FAINT, labelcolor=MUTED, labelsize=9)
    axes.set_axisbelow(True)
    return figure, axes


def blank(message: str) -> "Figure":
    """Stands in for a plot whose data the run does not have yet."""
    figure, axes = canvas(0.7)
    axes.set_axis_off()
    axes.text(0.5, 0.5, message, ha="center", va="center", color=MUTED)
    return figure


def percent(axis: Any) -> None:
    axis.set_major_formatter(lambda value, _: f"{round(value * 100, 2):g}%")


def score_axis(axes: Any) -> None:
    percent(axes.yaxis)
    axes.grid(axis="y", color=FAINT, linewidth=0.6)


def iteration_axis(axes: Any) -> None:
    axes.set_xlabel("Iteration")
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def mark(axes: Any, one: Individual, point: Any, *, named: bool = True) -> None:
    """A prompt, in the colour of the island that it was born on. A member is filled. The page finds it by its gid."""
    colour = island_colour(one.birth.island)
    style = {"ha": "center", "va": "center", "gid": f"prompt:{one.index}", "in_layout": False}
    axes.update_datalim([point])
    if named or one.is_member or not one.parents:
        ink, paper = ("white", colour) if one.is_member else (INK, "white")
        box = {"boxstyle": "round,pad=0.25", "facecolor": paper, "edgecolor": colour}
        axes.text(*point, one.name.removeprefix("Child "), color=ink, fontsize=8.5, bbox=box, zorder=4, **style)
    else:
        axes.text(*point, "\N{BULLET}", color=colour, fontsize=11, **style)


def island_keys(run: RunRecord) -> list[Any]:
    islands = sorted({birth.island for birth in run.lineage if birth.island is not None})
    return [key(island_name(island), island_colour(island), "s") for island in islands]


def legend(figure: "Figure", handles: list[Any]) -> None:
    # The labels are set afterwards, since matplotlib would hide one that starts with an underscore.
    labels = ["label"] * len(handles)
    texts = figure.legend(handles, labels, loc="outside upper left", ncols=3, frameon=False, fontsize=9).texts
    for text, handle in zip(texts, handles, strict=True):
        text.set(text=handle.get_label(), parse_math=False)


def key(label: str, colour: str, marker: str = "", linestyle: str = "none", **style: Any) -> Any:
    """One entry of a legend."""
    line = require("matplotlib.lines", "report").Line2D
    return line([], [], label=label, color=colour, marker=marker, linestyle=linestyle, **style)


def inline_svg(name: str, plot: Callable[[], "Figure"], names: Sequence[str]) -> str:
    """The figure as an `<svg>` element, drawn the same way whatever the user's matplotlib settings.

    The mark of an individual gets its name, from `names`, as a tooltip.
    """
    style = require("matplotlib.style", "report")
    text = io.StringIO()
    with style.context(["default", {"svg.fonttype": "none", "svg.hashsalt": name}]):
        plot().savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    svg = text.getvalue()
    # Every figure numbers its parts from 1, and ids must be unique in a page.
    svg = re.sub(r' id="[\w.]+_\d+"', "", svg[svg.index("<svg") :])
    return re.sub(r'<g id="prompt:(\d+)">', lambda g: f'<g data-prompt="{g[1]}"><title>{names[int(g[1])]}</title>', svg)


def _png(figure: "Figure") -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()
