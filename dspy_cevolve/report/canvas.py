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

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INK, MUTED, FAINT, BAND = "#1b2430", "#5b6675", "#dfe3e9", "#f3f5f8"
SEED, MEMBER, VOTE = "#9aa3b0", "#7fa8d9", "#1f4e9c"
# Okabe and Ito's palette, which colour-blind readers can tell apart.
_ISLANDS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#8c6d31")
_WIDTH = 5.8  # inches: half of a wide page, and still legible when it is fitted to a phone
_STAGES = {"seed": "Seed", "warmup": "Warm-up", "voting": "Voting stage"}


def check_run(run: Any) -> None:
    if not isinstance(run, RunRecord):
        hint = " An ensemble that was loaded from a file has no run." if run is None else ""
        raise ConfigError(f"Expected a Run, not {type(run).__name__}: pass ensemble.run or load_run(log_dir).{hint}")


def island_colour(island: int | None) -> str:
    return SEED if island is None else _ISLANDS[island % len(_ISLANDS)]


def island_name(island: int) -> str:
    return f"Island {island + 1}"


def stage_name(stage: str) -> str:
    return _STAGES.get(stage, "Other")


def canvas(height: float, columns: int = 1) -> tuple["Figure", list[Any]]:
    """A figure outside pyplot, so that it needs no screen and is freed like any other object."""
    figure = require("matplotlib.figure", "report").Figure(figsize=(_WIDTH, height), layout="constrained")
    figure._repr_png_ = partial(_png, figure)  # Jupyter draws bare figures only once pyplot has been used.
    panels = list(figure.subplots(1, columns, squeeze=False, sharex=True, sharey=True)[0])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(FAINT)
        axes.tick_params(color=FAINT, labelcolor=MUTED, labelsize=9)
        axes.xaxis.label.set(color=MUTED, fontsize=9)
        axes.yaxis.label.set(color=MUTED, fontsize=9)
        axes.set_axisbelow(True)
    return figure, panels


def blank(message: str) -> "Figure":
    """Stands in for a plot whose data the run does not have yet."""
    figure, (axes,) = canvas(0.7)
    axes.set_axis_off()
    axes.text(0.5, 0.5, message, ha="center", va="center", color=MUTED)
    return figure


def percent(axis: Any) -> None:
    axis.set_major_formatter(lambda value, _: f"{round(value * 100, 2):g}%")


def score_axis(axes: Any) -> None:
    percent(axes.yaxis)
    axes.grid(axis="y", color=FAINT, linewidth=0.6)


def mark_voting_stage(axes: Any, run: RunRecord) -> None:
    """A line before the first iteration that ended in the voting stage."""
    if voting := [step.iteration for step in run.history if step.stage == "voting"]:
        start = min(voting) - 0.5
        axes.axvline(start, color=MUTED, linewidth=0.8, linestyle="--", label="Voting stage")
        where = axes.get_xaxis_transform()
        axes.text(
            start, 1.01, "Voting stage \N{RIGHTWARDS ARROW}", transform=where, fontsize=9, color=MUTED, va="bottom"
        )


def legend(figure: "Figure", handles: list[Any]) -> None:
    style: dict[str, Any] = {
        "loc": "outside upper left",
        "ncols": 3,
        "frameon": False,
        "fontsize": 9,
        "labelcolor": INK,
    }
    # The labels are set afterwards, since matplotlib would hide one that starts with an underscore.
    texts = figure.legend(handles, ["label"] * len(handles), **style).texts
    for text, handle in zip(texts, handles, strict=True):
        text.set(text=handle.get_label(), parse_math=False)


def key(label: str, colour: str, marker: str = "", linestyle: str = "none", **style: Any) -> Any:
    """One entry of a legend."""
    line = require("matplotlib.lines", "report").Line2D
    return line([], [], label=label, color=colour, marker=marker, linestyle=linestyle, **style)


def inline_svg(name: str, plot: Callable[[], "Figure"], titles: Sequence[str]) -> str:
    """The figure as an `<svg>` element, drawn the same way whatever the user's matplotlib settings.

    The mark of an individual gets its name, from `titles`, as a tooltip.
    """
    style = require("matplotlib.style", "report")
    text = io.StringIO()
    with style.context(["default", {"svg.fonttype": "none", "svg.hashsalt": name}]):
        plot().savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    svg = text.getvalue()
    # Every figure numbers its parts from 1, and ids must be unique in a page.
    svg = re.sub(r' id="[\w.]+_\d+"', "", svg[svg.index("<svg") :])
    return re.sub(r'<g id="(?:individual|point)-(\d+)">', lambda g: f"{g[0]}<title>{titles[int(g[1])]}</title>", svg)


def _png(figure: "Figure") -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()
