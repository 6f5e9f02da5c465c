from dataclasses import replace

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

from dspy_cevolve import ConfigError, Run, report
from dspy_cevolve.store.record import Birth, Step
from tests.report.runs import holdout, small_run

PLOTS = [getattr(report, name) for name in report.__all__ if name.startswith("plot_") and name != "plot_holdout"]


def lines(figure, label):
    return [line.get_xydata().tolist() for line in figure.axes[0].lines if line.get_label() == label]


def marks(figure):
    found = {line.get_gid(): tuple(line.get_xydata()[0]) for line in figure.axes[0].lines if line.get_gid()}
    return [found[f"individual-{index}"] for index in range(len(found))]


def family(texts):
    seed = Birth("seed", (), None, "seed", 0, "seed", {"p": texts[0]})
    children = [
        Birth(str(number), ("seed",), number % 2, "warmup", 1, "edit", {"p": text})
        for number, text in enumerate(texts[1:])
    ]
    return Run(lineage=(seed, *children))


def test_fitness_has_a_line_for_each_island_and_stage():
    figure = report.plot_fitness(small_run())
    assert lines(figure, "Island 3") == [[[1, 0.4], [2, 0.5]], [[3, 0.8]]]
    assert lines(figure, "Best of all") == [[[1, 0.7], [2, 0.7]], [[3, 0.8]]]


def test_measuring_an_individual_again_is_not_a_rise():
    measured = [("seed", 0.1), ("seed", 0.3), ("a", 0.45), ("a", 0.6)]
    history = tuple(Step("warmup", number, 0, *step, 0) for number, step in enumerate(measured, 1))
    figure = report.plot_fitness(replace(small_run(), history=history))
    assert lines(figure, "Island 1") == [[[1, 0.4], [2, 0.4], [3, 0.6], [4, 0.6]]]


def test_fitness_and_lineage_agree_on_when_voting_began():
    run = small_run()
    run = replace(run, lineage=(*run.lineage[:-1], replace(run.lineage[-1], iteration=2)))
    for plot in (report.plot_fitness, report.plot_lineage):
        assert lines(plot(run), "Voting stage") == [[[2.5, 0], [2.5, 1]]]


def test_several_runs_share_one_fitness_plot_under_any_names():
    run = small_run()
    figure = report.plot_fitness({"$\\frac{$": run, "_short": replace(run, history=run.history[:3])})
    assert lines(figure, "$\\frac{$") == [[[1, 0.7], [2, 0.7]], [[3, 0.8]]]
    assert lines(figure, "_short") == [[[1, 0.7]]]
    assert [text.get_text() for text in figure.legends[0].texts][:2] == ["$\\frac{$", "_short"]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_the_held_out_score_by_iteration():
    rows = [{"name": "10", "scores": [1, 1, 1, 0]}, {"name": "2", "scores": [1, 0, 0, 0]}]
    assert lines(report.plot_holdout({"full": {"rows": rows}}), "full") == [[[2, 0.25], [10, 0.75]]]
    with pytest.raises(ConfigError, match="must be named by iteration"):
        report.plot_holdout({"full": holdout(1, 2, 3)})
    with pytest.raises(ConfigError, match="a comparison for each run"):
        report.plot_holdout(small_run())


def test_height_in_the_lineage_is_the_score_whether_kept_or_dropped():
    seed, child, *_ = small_run().lineage
    children = [
        replace(child, id="kept", score=0.33),
        replace(child, id="dropped", score=0.6, kept=False),
        replace(child, id="in full", score=0.5, estimate=0.1),
        replace(child, id="estimated", score=1.0, examples=2, estimate=0.45),
    ]
    heights = [y for _, y in marks(report.plot_lineage(replace(small_run(), lineage=(seed, *children))))[1:]]
    assert np.corrcoef(heights, [0.33, 0.6, 0.5, 0.45])[0, 1] == pytest.approx(1)


def test_scores_prefer_the_held_out_examples():
    for given, widths in ((None, [0.4, 0.7, 0.8]), (holdout(10, 20, 30), [0.1, 0.2, 0.3])):
        bars = report.plot_scores(small_run(), holdout=given).axes[0].patches
        assert [bar.get_width() for bar in bars] == pytest.approx(widths)


def test_agreement_and_coverage():
    bars = {group.get_label(): group.datavalues for group in report.plot_agreement(small_run()).axes[0].containers}
    assert bars["Vote"] == pytest.approx([2 / 3, 1, 1 / 2])
    assert bars["Best member"] == pytest.approx([2 / 3, 4 / 5, 1 / 2])
    curve = report.plot_coverage(small_run()).axes[0].lines[0].get_xydata()
    assert curve == pytest.approx(np.array([[0.3, 2 / 3], [0.8, 7 / 8], [1, 0.8]]))


def test_a_merge_is_joined_to_both_parents_and_to_the_migrant_where_it_arrived():
    figure = report.plot_lineage(small_run())
    _, a, _, _, shown, merged = marks(figure)
    ((start, arrival),) = lines(figure, "migration")
    assert tuple(start) == a
    assert -2 < arrival[1] < -1  # the third island's lane
    edges = [segment.tolist() for group in figure.axes[0].collections for segment in group.get_segments()]
    assert sorted(start for start, end in edges if tuple(end) == merged) == [list(shown), arrival]


def test_children_of_one_iteration_do_not_hide_each_other():
    assert len(set(marks(report.plot_lineage(family(["same"] * 9))))) == 9


@pytest.mark.parametrize(
    "topics", [("refund invoice payment charge", "parcel courier address depot"), ("退款发票付款", "包裹快递地址")]
)
def test_the_map_puts_similar_prompts_together(topics):
    run = family(["Label it.", *[f"{topics[number % 2]} {number}" for number in range(16)]])
    groups = {group.get_label(): group.get_offsets() for group in report.plot_diversity(run).axes[0].collections}
    points = np.vstack([groups["Island 1"], groups["Island 2"]])
    distances = np.linalg.norm(points[:, None] - points, axis=2) + np.diag([np.inf] * 16)
    assert list(distances.argmin(axis=1) < 8) == [True] * 8 + [False] * 8


def test_the_map_takes_prompts_without_words():
    figure = report.plot_diversity(family(["", "?", "??", " ", "!"]))
    assert np.isfinite(np.vstack([group.get_offsets() for group in figure.axes[0].collections])).all()


def test_one_island():
    run = small_run()
    run = replace(run, history=tuple(step for step in run.history if step.island == 0))
    assert [text.get_text() for text in report.plot_fitness(run).legends[0].texts] == ["Island 1", "Seed's score"]


@pytest.mark.parametrize("plot", PLOTS)
def test_a_plot_says_what_is_missing_and_shows_in_jupyter(plot):
    figure = plot(Run())
    assert len(figure.axes[0].texts) == 1
    assert DisplayFormatter().format(figure)[0]["image/png"].startswith(b"\x89PNG")
    with pytest.raises(ConfigError, match=r"ensemble\.run"):
        plot("runs/triage")
