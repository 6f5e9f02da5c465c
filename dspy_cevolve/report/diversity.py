"""A map of the prompts, by TF-IDF and t-SNE: the paper's Figure 6."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._util.extras import require
from ..store.record import Birth, RunRecord
from .canvas import MOST_NAMED, blank, canvas, check_run, island_keys, legend, mark
from .individuals import individuals_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEWEST, _MOST = 4, 1000
# Chinese and Japanese have no spaces, so there each character is a word. The last branch keeps wordless texts usable.
_WORD = r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+|^\W"


def plot_diversity(run: RunRecord) -> "Figure":
    """A point for each prompt, in the colour of its island. Near points have similar words; far distances mean little.

    plot_diversity(ensemble.run).savefig("diversity.png")
    """
    check_run(run)
    stride = len(run.lineage) // _MOST + 1  # an even sample of a very long run, with the members
    texts = {one: _text(one.birth) for one in individuals_of(run).values() if one.index % stride == 0 or one.is_member}
    distinct = list(dict.fromkeys(texts.values()))
    if len(distinct) < _FEWEST:
        return blank(f"A map needs {_FEWEST} different prompts; this run has {len(distinct)}.")
    places = dict(zip(distinct, _embed(distinct), strict=True))
    figure, axes = canvas(3.6)
    for one, text in texts.items():
        mark(axes, one, places[text], named=len(texts) <= MOST_NAMED)
    axes.set(xticks=[], yticks=[])
    axes.margins(0.08)
    legend(figure, island_keys(run))
    return figure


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
