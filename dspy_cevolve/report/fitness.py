"""How runs went from one iteration to the next: their fitness, and their score on held-out examples."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby, product
from typing import TYPE_CHECKING, Any

from ..comparison.verdict import measured
from ..errors import ConfigError
from ..store.record import RunRecord, Step
from .canvas import (
    FAINT,
    MOST_NAMED,
    MUTED,
    blank,
    canvas,
    check_run,
    island_colour,
    island_name,
    iteration_axis,
    key,
    legend,
    mark,
    score_axis,
)
from .evidence import comparison_data
from .individuals import individuals_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HOW = "Pass compare({i: run.ensemble(program, iteration=i) for i in iterations}, testset, metric)."


def plot_fitness(run: RunRecord | Mapping[str, RunRecord]) -> "Figure":
    """The fittest of each island over both stages: the paper's Figure 1.

        plot_fitness(ensemble.run).savefig("fitness.png")
        plot_fitness({"alpha 0.8": one.run, "alpha 0": other.run})

    Given several runs by name, it draws the best of each: the paper's Figures 1 and 7b.
    """
    runs = list(run.values()) if isinstance(run, Mapping) else [run]
    for one in runs:
        check_run(one)
    if not any(one.history for one in runs):
        return blank("No iteration has ended yet.")
    figure, axes = canvas(3.6)
    keys = _draw_runs(axes, run) if isinstance(run, Mapping) else _draw_islands(axes, run)
    _finish(axes, "Fitness (optimistic)")
    legend(figure, [*keys, key("Warm-up", MUTED, linestyle="--"), key("Voting stage", MUTED, linestyle="-")])
    return figure


def plot_holdout(comparisons: Mapping[str, Any]) -> "Figure":
    """The held-out score of the group at some iterations, for one or more runs by name: the paper's Figure 7a.

    groups = {i: run.ensemble(program, iteration=i) for i in (0, 5, 10)}
    plot_holdout({"with warm-up": compare(groups, testset, metric)}).savefig("holdout.png")
    """
    if not isinstance(comparisons, Mapping) or not comparisons:
        raise ConfigError(f'plot_holdout takes a dict with a comparison for each run, as in {{"full": ...}}. {_HOW}')
    figure, axes = canvas(3.6)
    keys = []
    for number, (name, comparison) in enumerate(comparisons.items()):
        rows = comparison_data(comparison, _HOW)["rows"]
        if not all(str(iteration).isdecimal() for iteration in rows):
            raise ConfigError(f"The rows of {name!r} must be named by iteration, not {list(rows)}. {_HOW}")
        points = sorted((int(iteration), measured(row)) for iteration, row in rows.items())
        iterations, scores = [iteration for iteration, _ in points], [one.score for _, one in points]
        lows, highs = zip(*(one.interval for _, one in points), strict=True)
        colour = island_colour(number)
        axes.fill_between(iterations, lows, highs, color=colour, alpha=0.12, linewidth=0)
        keys += axes.plot(iterations, scores, color=colour, marker="o", label=str(name))
    _finish(axes, "Held-out score, with 95% interval")
    legend(figure, keys)
    return figure


def _stages(run: RunRecord) -> list[list[Step]]:
    """The steps of each stage. Each stage has its own measure of fitness, so no line runs from one into the next.

    The warm-up starts from the seed, and in it each prompt stands at its one score.
    """
    scores = {name: one.score for name, one in individuals_of(run).items() if one.score is not None}
    steps = sorted((step for step in run.history if step.stage != "seed"), key=lambda step: step.iteration)
    islands = sorted({step.island for step in steps})
    starts = [
        Step("warmup", 0, island, one.id, 0, 0) for one in run.lineage[:1] if one.id in scores for island in islands
    ]
    steps = [
        replace(step, fitness=scores.get(step.individual, step.fitness)) if step.stage == "warmup" else step
        for step in [*starts, *steps]
    ]
    return [list(group) for _, group in groupby(steps, lambda step: step.stage)]


def _line(axes: Any, points: Any, stage: str, **style: Any) -> None:
    axes.plot(*zip(*points, strict=True), linestyle="-" if stage == "voting" else "--", marker=".", **style)


def _draw_runs(axes: Any, runs: Mapping[str, RunRecord]) -> list[Any]:
    for number, (name, run) in enumerate(runs.items()):
        for steps in _stages(run):
            by_iteration = groupby(steps, lambda step: step.iteration)
            best = [(iteration, max(step.fitness for step in group)) for iteration, group in by_iteration]
            _line(axes, best, steps[0].stage, color=island_colour(number), label=str(name))
    return [key(str(name), island_colour(number), "s") for number, name in enumerate(runs)]


def _draw_islands(axes: Any, run: RunRecord) -> list[Any]:
    """Each line names its prompt where that changes. The islands stand side by side, since they often share a score."""
    individuals, islands = individuals_of(run), sorted({step.island for step in run.history})
    named = len(run.history) <= MOST_NAMED
    if voting := [step.iteration for step in run.history if step.stage == "voting"]:
        axes.axvspan(min(voting) - 0.5, max(voting) + 0.5, color=FAINT, alpha=0.5, linewidth=0)
        axes.set_title("Shaded: the score of a prompt's group, and not its own", loc="right", fontsize=9, color=MUTED)
    for steps, (place, island) in product(_stages(run), enumerate(islands)):
        shift = 0.6 * ((place + 0.5) / len(islands) - 0.5)
        points = {
            step: (step.iteration and step.iteration + shift, step.fitness) for step in steps if step.island == island
        }
        _line(axes, points.values(), steps[0].stage, color=island_colour(island), label=island_name(island))
        for name, (first, *_) in groupby(points, lambda step: step.individual):
            if name in individuals:
                mark(axes, individuals[name], points[first], named=named)
    return [key(island_name(island), island_colour(island), "s") for island in islands]


def _finish(axes: Any, measure: str) -> None:
    axes.set_ylabel(measure)
    axes.margins(0.08)
    iteration_axis(axes)
    score_axis(axes)
