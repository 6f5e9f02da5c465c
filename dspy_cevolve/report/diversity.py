"""A map of the prompts, by TF-IDF and t-SNE: the paper's Figure 6."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._util.extras import require
from ..store.record import Birth, RunRecord
from .canvas import FAINT, INK, MUTED, blank, canvas, check_run, island_colour, island_name, key, legend, stage_name
from .individuals import titles

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEWEST, _MOST = 4, 1000
_MOST_NAMED = 40  # in a panel with more points, only the seeds and the members are labelled
# Chinese and Japanese have no spaces, so there each character is a word. The last branch keeps wordless texts usable.
_WORD = r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+|^\W"


def plot_diversity(run: RunRecord) -> "Figure":
    """A point per individual and a panel per stage. Near points have similar words; far distances mean little.

    plot_diversity(ensemble.run).savefig("diversity.png")
    """
    check_run(run)
    births = _sample(run)
    texts = [_text(birth) for birth in births]
    distinct = list(dict.fromkeys(texts))
    if len(distinct) < _FEWEST:
        return blank(f"A map needs {_FEWEST} different prompts; this run has {len(distinct)}.")
    places = dict(zip(distinct, _embed(distinct), strict=True))
    points = {birth.id: places[text] for birth, text in zip(births, texts, strict=True)}

    stages = list(dict.fromkeys(birth.stage for birth in births if birth.parents)) or ["seed"]
    islands = sorted({birth.island for birth in births if birth.island is not None})
    figure, panels = canvas(3.6, len(stages))
    for axes, stage in zip(panels, stages, strict=True):
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color=FAINT)
        axes.set_title(f"Born in the {stage_name(stage).lower()}", loc="left", fontsize=10, color=INK)
        _scatter(axes, points, [b for b in births if b.parents and b.stage != stage], color=FAINT, s=12)
        for island in islands:
            born, colour = [b for b in births if (b.stage, b.island) == (stage, island)], island_colour(island)
            _scatter(axes, points, [b for b in born if not b.kept], facecolor="none", edgecolor=colour, s=18, alpha=0.6)
            _scatter(axes, points, [b for b in born if b.kept], color=colour, s=30, label=island_name(island))
            members = [b for b in born if b.id in run.members]
            _scatter(axes, points, members, facecolor=colour, edgecolor=INK, marker="*", s=260, zorder=4)
        _scatter(axes, points, [b for b in births if not b.parents], color=INK, marker="s", s=40, zorder=3)
        _name_points(axes, run, points, stage, with_seeds=stage == stages[0])
    keys = [key(island_name(island), island_colour(island), "o") for island in islands]
    keys += [
        key("Seed", INK, "s"),
        key("Dropped", MUTED, "o", markerfacecolor="white", markersize=5),
        key("Member", MUTED, "*", markersize=12),
    ]
    legend(figure, keys)
    return figure


def _name_points(axes: Any, run: RunRecord, points: dict[str, Any], stage: str, with_seeds: bool) -> None:
    """Labels each child with its number, and lays a mark over it by which the page finds it."""
    shown = [
        (index, birth, title)
        for index, (birth, title) in enumerate(zip(run.lineage, titles(run), strict=True))
        if birth.id in points and (birth.stage == stage if birth.parents else with_seeds)
    ]
    for index, birth, title in shown:
        axes.plot(*points[birth.id], marker="o", markersize=7, color=INK, alpha=0, zorder=5, gid=f"point-{index}")
        if len(shown) <= _MOST_NAMED or birth.id in run.members or not birth.parents:
            label = title.partition(" (")[0].removeprefix("Child ")
            axes.annotate(label, points[birth.id], (4, 4), textcoords="offset points", fontsize=7.5, color=INK)
    axes.margins(0.1)


def _sample(run: RunRecord) -> list[Birth]:
    """An even sample of a very long run, with the seed and the members."""
    stride = len(run.lineage) // _MOST + 1
    return [birth for index, birth in enumerate(run.lineage) if index % stride == 0 or birth.id in run.members]


def _text(birth: Birth) -> str:
    shown = [str(value) for demos in birth.demos.values() for demo in demos for value in demo.values()]
    return "\n".join([*birth.instructions.values(), *shown])


def _embed(texts: list[str]) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.manifold import TSNE
    from sklearn.metrics.pairwise import cosine_distances

    vectors = TfidfVectorizer(token_pattern=_WORD, sublinear_tf=True).fit_transform(texts)
    squares = cosine_distances(vectors)
    # Siblings are often equally far from each other, and then t-SNE's affinities underflow and the map is noise.
    # Measuring each row from its nearest neighbour prevents that, and leaves the affinities as they should be.
    squares = np.maximum(squares - np.partition(squares, 1, axis=1)[:, 1:2], 0)
    tsne = TSNE(
        metric="precomputed",
        init="random",
        perplexity=min(30, (len(texts) - 1) / 3),
        method="exact" if len(texts) < 200 else "barnes_hut",
        random_state=0,
    )
    # t-SNE's threads spin while they wait for each other, which only wastes a busy machine.
    with require("threadpoolctl", "report").threadpool_limits(1):
        return tsne.fit_transform(np.sqrt(squares))


def _scatter(axes: Any, points: dict[str, Any], births: list[Birth], **style: Any) -> None:
    if births:
        axes.scatter(*zip(*[points[birth.id] for birth in births], strict=True), linewidths=0.8, **style)
