import sys
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

from dspy_cevolve import ConfigError, Run, report
from dspy_cevolve.store.record import Birth, Step
from tests.report.reading import parse, read_report
from tests.report.runs import MARKUP, holdout, long_run, small_run

PLOTS = [getattr(report, name) for name in report.__all__ if name.startswith("plot_") and name != "plot_holdout"]


def lines(figure, label):
    return [line.get_xydata().tolist() for line in figure.axes[0].lines if line.get_label() == label]


def marks(figure):
    """Each one's label and its point."""
    return [(text.get_text(), text.get_position()) for text in figure.axes[0].texts if text.get_gid()]


def family(texts):
    seed = Birth("seed", (), None, "seed", 0, "seed", {"p": texts[0]})
    children = [
        Birth(str(number), ("seed",), number % 2, "warmup", 1, "edit", {"p": text})
        for number, text in enumerate(texts[1:])
    ]
    return Run(lineage=(seed, *children))


def test_fitness_starts_from_the_seed_and_has_a_line_for_each_island_and_stage():
    warm_up, voting = lines(report.plot_fitness(small_run()), "Island 2")
    assert (warm_up, voting) == ([[0, 0.4], [1, 0.7], [2, 0.7]], [[3, 0.72]])


def test_a_prompt_stands_at_the_same_score_in_fitness_and_lineage_and_has_the_same_name():
    measured = [("seed", 0.1), ("seed", 0.3), ("a", 0.45), ("a", 0.9)]
    history = tuple(Step("warmup", number, 0, *step, 0) for number, step in enumerate(measured, 1))
    run = replace(small_run(), history=history)
    figure = report.plot_fitness(run)
    assert lines(figure, "Island 1") == [[[0, 0.4], [1, 0.4], [2, 0.4], [3, 0.6], [4, 0.6]]]
    assert marks(figure) == [("Seed", (0, 0.4)), ("1", (3, 0.6))]
    tree = report.plot_lineage(run)
    scores = {text.xy: text.get_text() for text in tree.axes[0].texts if not text.get_gid()}
    assert [scores[dict(marks(tree))[name]] for name in ("Seed", "1")] == ["40.0%", "60.0%"]


def test_several_runs_share_one_fitness_plot_under_any_names():
    run = small_run()
    figure = report.plot_fitness({"$\\frac{$": run, "_short": replace(run, history=run.history[:3])})
    assert lines(figure, "$\\frac{$") == [[[0, 0.4], [1, 0.7], [2, 0.7]], [[3, 0.8]]]
    assert lines(figure, "_short") == [[[0, 0.4], [1, 0.7]]]
    assert [text.get_text() for text in figure.legends[0].texts][:2] == ["$\\frac{$", "_short"]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_the_held_out_score_by_iteration():
    rows = [{"name": "10", "scores": [1, 1, 1, 0]}, {"name": "2", "scores": [1, 0, 0, 0]}]
    assert lines(report.plot_holdout({"full": {"rows": rows}}), "full") == [[[2, 0.25], [10, 0.75]]]
    with pytest.raises(ConfigError, match="must be named by iteration"):
        report.plot_holdout({"full": holdout(1, 2, 3)})
    with pytest.raises(ConfigError, match="a comparison for each run"):
        report.plot_holdout(small_run())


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


def test_a_merge_is_joined_to_both_parents():
    figure = report.plot_lineage(small_run())
    points, paths = dict(marks(figure)), [line.get_xydata() for line in figure.axes[0].lines]
    assert {tuple(path[0]) for path in paths if tuple(path[-1]) == points["5"]} == {points["4"], points["1"]}


def test_no_line_of_the_lineage_runs_through_another_prompt_and_the_bold_ones_lead_to_members():
    run = long_run(15)
    figure = report.plot_lineage(run)
    points = dict(marks(figure))
    names = {birth.id: str(index or "Seed") for index, birth in enumerate(run.lineage)}
    bold = set()
    for line in figure.axes[0].lines:
        (x, top), _, (right, y) = line.get_xydata()
        on_it = {name for name, (a, b) in points.items() if (a == x and y <= b <= top) or (b == y and x <= a <= right)}
        assert len(on_it) == 2
        bold |= on_it if line.get_linewidth() > 1 else set()
    ancestors = set(run.members)
    for birth in reversed(run.lineage):
        ancestors.update(birth.parents if birth.id in ancestors else ())
    assert bold == {names[one] for one in ancestors}


def test_children_of_one_iteration_do_not_hide_each_other():
    assert len({point for _, point in marks(report.plot_lineage(family(["same"] * 9)))}) == 9


@pytest.mark.parametrize(
    "topics", [("refund invoice payment charge", "parcel courier address depot"), ("退款发票付款", "包裹快递地址")]
)
def test_the_map_puts_similar_prompts_together(topics):
    run = family(["Label it.", *[f"{topics[number % 2]} {number}" for number in range(16)]])
    children = [point for _, point in marks(report.plot_diversity(run))[1:]]
    points = np.array([*children[::2], *children[1::2]])
    distances = np.linalg.norm(points[:, None] - points, axis=2) + np.diag([np.inf] * 16)
    assert list(distances.argmin(axis=1) < 8) == [True] * 8 + [False] * 8


def test_the_map_takes_prompts_without_words():
    figure = report.plot_diversity(family(["", "?", "??", " ", "!"]))
    assert np.isfinite([point for _, point in marks(figure)]).sum() == 10


def test_a_long_run_has_every_child_on_the_page_and_ids_are_unique(tmp_path):
    page = read_report(long_run(20), tmp_path)
    ids = [element.attributes["id"] for element in page.walk() if "id" in element.attributes]
    assert len(ids) == len(set(ids)) and {f"prompt-{index}" for index in range(61)} <= set(ids)
    assert {title.text for title in page.get("lineage").all("title")} == {"Seed", *(f"Child {n}" for n in range(1, 61))}


def test_the_page_is_the_same_whatever_the_users_matplotlib_settings(tmp_path):
    run = replace(small_run(), lineage=small_run().lineage[:2], history=(), cases=())
    first = report.write_report(run, tmp_path / "first.html").read_bytes()
    assert b"A map needs 4 different prompts; this run has 2." in first
    with matplotlib.rc_context({"text.usetex": True, "figure.facecolor": "black"}):
        assert report.write_report(run, tmp_path / "new" / "second.html").read_bytes() == first
        assert matplotlib.rcParams["text.usetex"]


@pytest.mark.parametrize("missing", ["jinja2", "matplotlib.style"])
def test_without_the_extra_a_notebook_shows_the_summary_as_text(monkeypatch, tmp_path, missing):
    monkeypatch.setitem(sys.modules, missing, None)
    run = small_run(MARKUP)
    shown = parse(run._repr_html_())
    assert shown.all("pre")[0].raw == run.summary()
    assert 'pip install ".[report]"' in shown.text
    with pytest.raises(ConfigError, match="'report' extra"):
        report.write_report(run, tmp_path / "report.html")


@pytest.mark.parametrize("plot", PLOTS)
def test_a_plot_says_what_is_missing_and_shows_in_jupyter(plot):
    figure = plot(Run())
    assert len(figure.axes[0].texts) == 1
    assert DisplayFormatter().format(figure)[0]["image/png"].startswith(b"\x89PNG")
    with pytest.raises(ConfigError, match=r"ensemble\.run"):
        plot("runs/triage")
