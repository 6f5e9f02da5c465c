import json
import subprocess
import sys
from dataclasses import replace

import dspy
import matplotlib
import pytest

from dspy_cevolve import ConfigError, Run, compare
from dspy_cevolve.report import write_report
from dspy_cevolve.spend import Spend
from dspy_cevolve.store.record import Scores
from tests.report.reading import parse, read_report
from tests.report.runs import MARKUP, SEED, case, holdout, long_run, small_run


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return read_report(small_run(), tmp_path_factory.mktemp("page"))


def bare(**changes):
    """The small run with only what the first screen needs, which is quick to draw."""
    return replace(small_run(), **{"lineage": (), "history": (), "cases": (), **changes})


def headline(page):
    return page.all("h1")[0].text


def test_without_a_holdout_the_scores_are_marked_optimistic_and_nothing_is_confirmed(page):
    assert headline(page) == "Test the vote of 3 members on held-out examples, then deploy it if the gain holds"
    assert [row[:2] for row in page.get("validation-scores").rows] == [
        ["Seed", "40.0%"],
        ["Member 2", "70.0%"],
        ["Vote", "80.0%"],
    ]
    assert "(optimistic) +40.0 points" in page["gain"] and "expect less on new data" in page["gain"]


def test_the_papers_words_are_explained(page):
    terms = {term.text for term in page.all("dfn")}
    assert {"seed", "member", "vote", "rollout", "metric set", "evolver", "island", "migration"} <= terms


def test_each_child_says_why_it_was_kept_or_dropped(page):
    assert "Dropped. It lost." in page["record-3"]
    assert "Kept: it was the best of island 3 in iteration 2." in page["record-4"]
    assert "Kept: it is a member of the result." in page["record-1"]


def test_a_run_from_an_ensemble_has_several_seeds(tmp_path):
    seed, child, *_ = small_run().lineage
    page = read_report(bare(lineage=(seed, replace(seed, id="other"), child)), tmp_path)
    assert [option.text.partition(":")[0] for option in page.all("option")] == ["Seed", "Seed 2", "Child 1 (member 1)"]
    assert "tried 1 child:" in page["lineage"] and "you gave an ensemble" in page["terms"]


def test_a_child_that_ran_only_in_mixtures_shows_its_estimate(tmp_path):
    seed, child, *_ = small_run().lineage
    run = bare(lineage=(seed, replace(child, score=None, examples=0, estimate=0.615)))
    text = write_report(run, tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Estimated at 61.5%" in text and "Not scored alone on the validation examples." in text


def test_cost(page):
    assert "$1.50 1,234 calls and 56,789 tokens. The run took 5 min." in page["cost"]
    assert page.get("spend").rows[1:] == [["Evolver", "34", "6,789", "$0.50"], ["Total", "1,234", "56,789", "$1.50"]]


@pytest.mark.parametrize(
    ("spend", "said"),
    [
        (Spend(calls=9, unpriced_calls=9), "no known price"),
        (Spend(calls=9, dollars=0.002, unpriced_calls=4), "At least $0.0020"),
    ],
)
def test_an_unknown_price_is_not_shown_as_free(tmp_path, spend, said):
    assert said in read_report(Run(spend=spend), tmp_path)["cost"]


@pytest.mark.parametrize(
    ("right", "advice", "gain", "verdict"),
    [
        ((40, 55, 70), "Deploy the vote of 3 members", "+30.0", "beyond chance"),
        ((40, 41, 42), "Try the vote of 3 members, but its gain could be chance", "+2.0", "could be chance"),
        ((60, 60, 60), "Keep the seed", "0.0", "could be chance"),
        ((60, 30, 40), "Keep the seed", "\N{MINUS SIGN}20.0", "clearly worse"),
    ],
)
def test_the_first_screen_judges_what_it_recommends_on_the_held_out_scores(tmp_path, right, advice, gain, verdict):
    page = read_report(bare(), tmp_path, holdout=holdout(*right))
    assert headline(page) == advice
    assert page.get("gain").all("strong")[0].text == f"{gain} points" and verdict in page["gain"]
    scores = [row[1] for row in page.get("held-out-scores").rows]
    assert (scores[0], scores[-1]) == (f"{right[0]}.0%", f"{right[2]}.0%")
    assert (page.get("load") is None) == (advice == "Keep the seed")


@pytest.mark.parametrize(("member", "offered"), [(30, False), (40, False), (55, True)])
def test_a_member_that_the_seed_beats_on_score_and_cost_is_not_offered(tmp_path, member, offered):
    page = read_report(bare(), tmp_path, holdout=holdout(40, member, 70))
    assert ("Member 1" in page["held-out-scores"]) == offered
    assert "members[0]" not in page.all("header")[0].text


def test_the_cost_includes_the_held_out_check_and_the_growth_of_an_answer(tmp_path):
    page = read_report(bare(), tmp_path, holdout=holdout(40, 55, 70))
    assert "693 tokens in 3 calls That is 13.6 times the seed's 51 tokens." in page["answer-cost"]
    assert "1,734 calls and 154,289 tokens, with the held-out check" in page["cost"]


def test_the_interval_is_paired(tmp_path):
    # Bonett and Price: 31/102 - 1/102 = 0.2941, and 1.96 * sqrt((32/102 - 0.2941^2) / 102) = 0.0925.
    assert "+20.2 to +38.7 points" in read_report(bare(), tmp_path, holdout=holdout(40, 55, 70))["gain"]


def test_holdout_may_be_a_comparison_or_its_json(tmp_path):
    def right_below(limit):
        return lambda number: dspy.Prediction(right=number < limit)

    examples = [dspy.Example(number=number).with_inputs("number") for number in range(10)]
    programs = {"vote": right_below(9), "seed": right_below(2), "best": right_below(5)}
    result = compare(programs, examples, lambda gold, pred: pred.right)
    for given in (result, json.loads(json.dumps(result.to_dict()))):
        rows = read_report(bare(), tmp_path, holdout=given).get("held-out-scores").rows
        assert [row[1] for row in rows] == ["20.0%", "50.0%", "90.0%"]


def test_agreement_cases_and_coverage(page):
    assert page.get("agreement-cases").rows == [
        ["3 of 3", "3 (few)", "30.0%", "66.7%", "66.7%", "66.7%"],
        ["2 of 3", "5 (few)", "50.0%", "20.0%", "80.0%", "100.0%"],
        ["1 of 3", "2 (few)", "20.0%", "50.0%", "50.0%", "50.0%"],
    ]
    assert page.get("coverage").rows == [
        ["agreement >= 3 / 3", "3 (few)", "30.0%", "66.7%"],
        ["agreement >= 2 / 3", "8 (few)", "80.0%", "87.5%"],
        ["agreement >= 1 / 3", "10 (few)", "100.0%", "80.0%"],
    ]


def test_fixed_and_broken_against_the_seed_and_the_best_member(page):
    lists = [[row[0] for row in table.rows] for table in page.get("flips").all("table")]
    assert lists == [["q3 plain", "q4", "q5", "q6", "q7"], ["q8"], ["q3 plain", "q7"], ["q8"]]


def test_members_are_diffs_from_the_seed(page):
    diffs = [pre for pre in page.get("members").all("pre") if pre.attributes["class"] == "diff"]
    marked = [([e.text for e in diff.all("del")], [e.text for e in diff.all("ins")]) for diff in diffs]
    assert marked == [
        ([], ["Refunds are billing. plain"]),
        (["ticket."], ["complaint."]),
        ([], ["Refunds are billing. Be brief."]),
    ]


def test_a_run_with_nothing_in_it_yet(tmp_path):
    page = read_report(Run(), tmp_path)
    assert headline(page) == "The seed has not been scored yet"
    assert "still going" in page.all("header")[0].text


def test_an_interrupted_run_says_so(tmp_path):
    assert "was interrupted" in read_report(bare(stop_reason="interrupted"), tmp_path).all("header")[0].text


def test_a_live_run_without_cases_gives_no_interval(tmp_path):
    page = read_report(bare(stop_reason=None), tmp_path)
    assert "there is no interval" in page["gain"]
    assert page.get("agreement") is None


def test_a_crashed_run_with_children_but_no_scores(tmp_path):
    run = replace(small_run(), stop_reason=None, scores=None, members=(), cases=(), history=())
    page = read_report(replace(run, lineage=run.lineage[:2]), tmp_path)
    assert "feedback a plain" in page["record-1"]
    assert "A map needs 4 different prompts; this run has 2." in page["diversity"]


def test_when_nothing_beat_the_seed(tmp_path):
    seed = small_run().lineage[:1]
    run = bare(lineage=seed, members=("seed",), scores=Scores(0.4, (0.4,), 0.4, 10))
    page = read_report(run, tmp_path, holdout=holdout(40, 45, 45))  # the same prompt, sampled again
    assert (headline(page), page.get("load")) == ("Keep the seed", None)
    assert page["reason"].startswith("Nothing beat the seed")
    assert SEED in page["members"]


def test_one_member_has_no_vote_and_a_failed_answer_says_so(tmp_path):
    cases = (case("fixed", 0, (1,), 1, 1), replace(case("lost", 1, (0,), 0, 0), member_answers=(None,)))
    scored = holdout(40, 60, 60)
    del scored["rows"][2]
    page = read_report(bare(members=("a",), scores=Scores(0.5, (0.5,), 0.5, 2), cases=cases), tmp_path, holdout=scored)
    assert headline(page) == "Deploy the evolved prompt"
    assert "+20.0 points" in page["gain"] and "there is no vote" in page["reason"]
    assert page.get("agreement") is None
    assert page.get("flips").all("table")[1].rows[0][3] == "failed (0%)"


def test_other_score_ranges_are_explained(tmp_path):
    page = read_report(bare(settings={"score_range": [1, 5]}), tmp_path)
    assert "0% is the metric's 1 and 100% its 5" in page.all("header")[0].text


def test_three_hundred_children_are_all_there_and_ids_are_unique(tmp_path):
    page = read_report(long_run(), tmp_path)
    ids = [element.attributes["id"] for element in page.walk() if "id" in element.attributes]
    assert len(ids) == len(set(ids))
    assert {f"{kind}-{index}" for kind in ("individual", "record") for index in range(301)} <= set(ids)
    assert "Fixed: 150 examples" in page["flips"]
    assert "The first 100 are shown" in page["flips"]


def test_half_a_surrogate_pair_and_other_scripts_can_be_written(tmp_path):
    assert "返金 ? é" in read_report(Run(notes=("返金 \ud83d é",)), tmp_path)["notes"]


def test_the_page_is_the_same_whatever_the_users_matplotlib_settings(tmp_path):
    first = write_report(bare(), tmp_path / "first.html").read_bytes()
    with matplotlib.rc_context({"text.usetex": True, "figure.facecolor": "black"}):
        assert write_report(bare(), tmp_path / "new" / "second.html").read_bytes() == first
        assert matplotlib.rcParams["text.usetex"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (0.8, "must be the result of compare"),
        ({"seed": 0.4, "vote": 0.8}, "must be the result of compare"),
        ({"rows": holdout(1, 2, 3)["rows"][1:]}, r"lacks \['seed'\]"),
        ({"rows": [{"name": name} for name in ("seed", "best", "vote")]}, "lacks usable scores"),
    ],
)
def test_a_bad_holdout_says_what_to_pass_and_leaves_the_old_report(tmp_path, given, message):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(ConfigError, match=message):
        write_report(small_run(), path, holdout=given)
    assert path.read_text() == "old"


def test_a_bad_run_or_path_says_what_to_change(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="loaded from a file has no run"):
        write_report(None, tmp_path / "report.html")
    with pytest.raises(ConfigError, match="is a folder"):
        write_report(Run(), tmp_path)
    with pytest.raises(ConfigError, match="Cannot write the report"):
        write_report(Run(), tmp_path / "file" / "report.html")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize("missing", ["jinja2", "matplotlib.style"])
def test_without_the_extra_a_notebook_shows_the_summary_as_text(monkeypatch, tmp_path, missing):
    monkeypatch.setitem(sys.modules, missing, None)
    run = small_run(MARKUP)
    shown = parse(run._repr_html_())
    assert shown.all("pre")[0].raw == run.summary()
    assert 'pip install ".[report]"' in shown.text
    with pytest.raises(ConfigError, match="'report' extra"):
        write_report(run, tmp_path / "report.html")


def test_importing_the_package_loads_nothing_heavy():
    heavy = "{'matplotlib', 'sklearn', 'jinja2', 'dspy', 'mlflow'}"
    code = f"import sys, dspy_cevolve.report, dspy_cevolve.tracking; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
