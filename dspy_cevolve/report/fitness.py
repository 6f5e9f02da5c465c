"""How runs went from one iteration to the next: their fitness, and their score on held-out examples."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ..comparison.verdict import measured
from ..errors import ConfigError
from ..store.record import RunRecord, Step
from .canvas import (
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
    score_axis,
)
from .evidence import comparison_data

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HOW = "Pass compare({i: run.ensemble(program, iteration=i) for i in iterations}, testset, metric)."


def plot_fitness(run: RunRecord | Mapping[str, RunRecord]) -> "Figure":
    """The fittest of each island over both stages, and the best of them: the paper's Figure 1.

        plot_fitness(ensemble.run).savefig("fitness.png")
        plot_fitness({"alpha 0.8": one.run, "alpha 0": other.run})

    Given several runs by name, it draws the best of each: the paper's Figures 1 and 7b.
    """
    runs = list(run.values()) if isinstance(run, Mapping) else [run]
    for one in runs:
        check_run(one)
    iterations = [step.iteration for one in runs for steps in _stages(one) for step in steps]
    if not iterations:
        return blank("No iteration has ended yet.")
    figure, (axes,) = canvas(3.6)
    axes.set_xlim(min(iterations) - 0.5, max(iterations) + 0.5)
    keys = _draw_runs(axes, run) if isinstance(run, Mapping) else _draw_islands(axes, run)
    _iteration_axes(axes, "Fitness (validation, optimistic)")
    legend(figure, keys)
    return figure


def plot_holdout(comparisons: Mapping[str, Any]) -> "Figure":
    """The held-out score of the group at some iterations, for one or more runs by name: the paper's Figure 7a.

    groups = {i: run.ensemble(program, iteration=i) for i in (0, 5, 10)}
    plot_holdout({"with warm-up": compare(groups, testset, metric)}).savefig("holdout.png")
    """
    if not isinstance(comparisons, Mapping) or not comparisons:
        raise ConfigError(f'plot_holdout takes a dict with a comparison for each run, as in {{"full": ...}}. {_HOW}')
    figure, (axes,) = canvas(3.6)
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
    _iteration_axes(axes, "Held-out score, with 95% interval")
    legend(figure, keys)
    return figure


def _stages(run: RunRecord) -> list[list[Step]]:
    """The steps of each stage. Each stage has its own measure of fitness, so no line runs from one into the next.

    In the warm-up an individual stands at its last estimate throughout, so that measuring it again is not a rise.
    """
    steps = sorted((step for step in run.history if step.stage != "seed"), key=lambda step: step.iteration)
    last = {step.individual: step.fitness for step in steps if step.stage == "warmup"}
    if run.scores and run.lineage:
        last[run.lineage[0].id] = run.scores.seed
    steps = [replace(step, fitness=last[step.individual]) if step.stage == "warmup" else step for step in steps]
    return [list(group) for _, group in groupby(steps, lambda step: step.stage)]


def _best(steps: list[Step]) -> tuple[list[int], list[float]]:
    best: dict[int, float] = {}
    for step in steps:
        best[step.iteration] = max(step.fitness, best.get(step.iteration, step.fitness))
    return list(best), list(best.values())


def _draw_runs(axes: Any, runs: Mapping[str, RunRecord]) -> list[Any]:
    keys = []
    for number, (name, run) in enumerate(runs.items()):
        colour = island_colour(number)
        for steps in _stages(run):
            style = "-" if steps[0].stage == "voting" else "--"
            axes.plot(*_best(steps), color=colour, linestyle=style, marker=".", label=str(name))
        keys.append(key(str(name), colour, "s"))
    return [*keys, key("Warm-up", MUTED, linestyle="--"), key("Voting stage", MUTED, linestyle="-")]


def _draw_islands(axes: Any, run: RunRecord) -> list[Any]:
    islands = sorted({step.island for step in run.history})
    mark_voting_stage(axes, run)
    for steps in _stages(run):
        if len(islands) > 1:
            axes.plot(*_best(steps), color=INK, linewidth=8, alpha=0.12, label="Best of all")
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
    return keys


def _iteration_axes(axes: Any, measure: str) -> None:
    axes.set(xlabel="Iteration", ylabel=measure)
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    axes.margins(y=0.08)
    score_axis(axes)
