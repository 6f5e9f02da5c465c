import json
import subprocess
import sys
from dataclasses import replace

import dspy
import pytest

from dspy_cevolve import ConfigError, Run, compare
from dspy_cevolve.report import write_report
from dspy_cevolve.spend import Spend
from dspy_cevolve.store.record import Scores
from tests.report.reading import read_report
from tests.report.runs import SEED, case, holdout, small_run

pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.fixture(scope="module")
def page(tmp_path_factory, without_figures):
    return read_report(small_run(), tmp_path_factory.mktemp("page"))


def bare(**changes):
    """The small run with only what the first screen needs."""
    return replace(small_run(), **{"lineage": (), "history": (), "cases": (), **changes})


def headline(page):
    return page.all("h1")[0].text


def test_without_a_holdout_the_scores_are_marked_optimistic_and_nothing_is_confirmed(page):
    assert headline(page) == "Test the vote of 3 members on held-out examples, then deploy it if the gain holds"
    assert [row[:2] for row in page.get("ways").rows] == [
        ["The vote of 3 members as saved", "80.0%"],
        ["To compare: the seed, on 10 validation examples", "40.0%"],
    ]
    assert "+40.0 points" in page["gain"] and "expect less on new data" in page["gain"]
    assert "no confidence to set a review threshold by" in page["basis"]


def test_the_papers_words_are_explained(page):
    terms = {term.text for term in page.all("dfn")}
    assert {"seed", "member", "child", "calibration examples", "evolver", "island", "migration"} <= terms


def test_the_search_is_in_a_closed_section_at_the_end(page):
    last = page.all("main")[0].children[-2]
    assert (last.tag, "open" in last.attributes) == ("details", False)
    assert all(last.get(name) for name in ("lineage", "fitness", "diversity", "agreement", "settings"))


def test_every_link_leads_to_a_part_of_the_page(page):
    assert all(page.get(link.attributes["href"].removeprefix("#")) for link in page.all("a"))


def test_a_prompt_has_one_name_and_children_are_numbered_in_the_order_of_time(tmp_path):
    seed, a, b, dropped, shown, merged = small_run().lineage
    page = read_report(replace(small_run(), lineage=(seed, shown, a, b, dropped, merged)), tmp_path)
    assert [one.all("summary")[0].text for one in page.having("class", "individual")] == [
        "Seed · 40.0% on 10 examples",
        "Child 1 · 60.0% on 10 examples · a member",
        "Child 2 · 70.0% on 10 examples · a member",
        "Child 3 · not scored · dropped",
        "Child 4 · 50.0% on 10 examples",
        "Child 5 · 50.0% on 10 examples · a member",
    ]
    assert page.get("members").all("h3")[2].text == "Child 5 is ensemble.members[2]"
    assert "A merge of Child 4 and Child 1, born in iteration 3 on island 3." in page["prompt-5"]
    assert "It lost." in page["prompt-3"] and "Copied to island 3 in iteration 2." in page["prompt-1"]
    assert page.get("parts").rows == [
        ["The fixed demos of Child 4", "", "", "This run did not record a comparison with Seed"]
    ]
    assert "Member" not in page.text


def test_a_run_from_an_ensemble_has_several_seeds(tmp_path):
    seed, child, *_ = small_run().lineage
    page = read_report(bare(lineage=(seed, replace(seed, id="other"), child)), tmp_path)
    names = [one.text.partition(" ·")[0] for one in page.having("class", "individual")]
    assert names == ["Seed 1", "Seed 2", "Child 1"] and "tried 1 child," in page["search"]


def test_a_child_that_ran_only_in_mixtures_shows_its_estimate(tmp_path):
    seed, child, *_ = small_run().lineage
    run = bare(lineage=(seed, replace(child, score=None, examples=0, estimate=0.615)))
    assert "Child 1 · estimated at 61.5%" in read_report(run, tmp_path)["search"]


def test_cost(page):
    assert "1,234 calls, $1.50" in page["context"]
    assert page.get("spend").rows[-1] == ["Total", "1,234", "56,789", "$1.50"]
    assert (
        "The run took 5 min. Its budget was 500 calls. Writing prompts took 34 of the search's calls." in page["spend"]
    )


@pytest.mark.parametrize(
    ("spend", "said"),
    [
        (Spend(calls=9, unpriced_calls=9), "unknown"),
        (Spend(calls=9, dollars=0.002, unpriced_calls=4), "at least $0.0020"),
    ],
)
def test_an_unknown_price_is_not_shown_as_free(tmp_path, spend, said):
    assert read_report(Run(spend=spend), tmp_path).get("spend").rows[-1][-1] == said


@pytest.mark.parametrize(
    ("right", "advice", "gain", "verdict"),
    [
        ((40, 55, 70), "Deploy the vote of 3 members", "+30.0", "beyond chance"),
        ((40, 41, 42), "Try the vote of 3 members, but its gain could be chance", "+2.0", "could be chance"),
        ((60, 60, 60), "Keep the seed", "+0.0", "could be chance"),
        ((60, 30, 40), "Keep the seed", "-20.0", "clearly worse"),
    ],
)
def test_the_first_screen_judges_what_it_recommends_on_the_held_out_scores(tmp_path, right, advice, gain, verdict):
    page = read_report(bare(), tmp_path, holdout=holdout(*right))
    assert headline(page) == advice
    assert (
        f"scores {right[2]}.0% against the seed's {right[0]}.0% on 100 held-out examples: {gain} points" in page["gain"]
    )
    assert verdict in page["gain"]
    assert ("does not change what is saved" in page.text) == (advice == "Keep the seed")


def test_the_cost_includes_a_comparison_that_was_passed(tmp_path):
    rows = read_report(bare(), tmp_path, holdout=holdout(40, 55, 70)).get("spend").rows
    assert [row[1:3] for row in rows] == [["1,234", "56,789"], ["500", "97,500"], ["1,734", "154,289"]]


def test_the_interval_is_paired(tmp_path):
    # Bonett and Price: 31/102 - 1/102 = 0.2941, and 1.96 * sqrt((32/102 - 0.2941^2) / 102) = 0.0925.
    assert "+20.2 to +38.7" in read_report(bare(), tmp_path, holdout=holdout(40, 55, 70))["gain"]


def test_holdout_may_be_a_comparison_or_its_json(tmp_path):
    def right_below(limit):
        return lambda number: dspy.Prediction(right=number < limit)

    examples = [dspy.Example(number=number).with_inputs("number") for number in range(10)]
    programs = {"vote": right_below(9), "seed": right_below(2), "best": right_below(5)}
    result = compare(programs, examples, lambda gold, pred: pred.right)
    for given in (result, json.loads(json.dumps(result.to_dict()))):
        assert "90.0% against the seed's 20.0% on 10 held-out" in read_report(bare(), tmp_path, holdout=given)["gain"]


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
    assert "interval" not in page["gain"] and "still going" in page["cautions"]


def test_a_crashed_run_with_children_but_no_scores(tmp_path):
    run = replace(small_run(), stop_reason=None, scores=None, members=(), cases=(), history=())
    page = read_report(replace(run, lineage=run.lineage[:2]), tmp_path)
    assert "feedback a plain" in page["prompt-1"]


def test_when_nothing_beat_the_seed(tmp_path):
    seed = small_run().lineage[:1]
    run = bare(lineage=seed, members=("seed",), scores=Scores(0.4, (0.4,), 0.4, 10))
    page = read_report(run, tmp_path, holdout=holdout(40, 45, 45))  # the same prompt, sampled again
    assert headline(page) == "Keep the seed" and "Nothing beat it" in page["gain"]
    assert SEED in page["members"]


def test_one_member_need_not_be_scored_twice(tmp_path):
    cases = (case("fixed", 0, (1,), 1, 1), replace(case("lost", 1, (0,), 0, 0), member_answers=(None,)))
    scored = holdout(40, 60, 60)
    del scored["rows"][2]
    page = read_report(bare(members=("a",), scores=Scores(0.5, (0.5,), 0.5, 2), cases=cases), tmp_path, holdout=scored)
    assert headline(page) == "Deploy the evolved prompt"
    assert "+20.0 points" in page["gain"] and page.get("spend").rows[1][1] == "200"


def test_other_score_ranges_are_explained(tmp_path):
    page = read_report(bare(settings={"score_range": [1, 5]}), tmp_path)
    assert "0% is the metric's 1 and 100% its 5" in page.all("header")[0].text


def test_half_a_surrogate_pair_and_other_scripts_can_be_written(tmp_path):
    assert "返金 ? é" in read_report(Run(notes=("返金 \ud83d é",)), tmp_path)["notes"]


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


def test_importing_the_package_loads_nothing_heavy():
    heavy = "{'matplotlib', 'sklearn', 'jinja2', 'dspy', 'mlflow'}"
    code = f"import sys, dspy_cevolve.report, dspy_cevolve.tracking; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
