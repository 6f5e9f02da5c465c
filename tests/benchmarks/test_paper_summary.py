import json

import pytest

from benchmarks.paper import join
from benchmarks.paper.summary import agreement_cases, leads, summarize


def record(method, seed, scores, calls=0):
    row = {"scores": scores, "other": {}, "members": 1, "failures": 0, "per_answer": {"calls": 1, "tokens": 9}}
    search = {"spend": {"calls": calls}, "iterations": 2, "stop_reason": "budget"} if calls else None
    return {"task": "math", "method": method, "seed": seed, "search": search, "rows": {method: row}}


def test_seeds_are_averaged_and_do_not_pass_for_more_examples():
    first = [record("seed", 0, [0, 0, 0, 1]), record("paper", 0, [1, 1, 0, 1], calls=100)]
    second = [record("seed", 1, [0, 0, 0, 1]), record("paper", 1, [1, 1, 0, 1], calls=200)]
    one, two = (summarize(records)["math"]["paper"] for records in (first, first + second))
    assert (two["score"], two["gain"]["score"], two["search"]["calls"], two["by_seed"]) == (0.75, 0.5, 150, [0.75] * 2)
    assert two["interval"] == one["interval"] == pytest.approx([0.3006, 0.9544], abs=1e-4)  # Wilson's, for 3 of 4


def test_a_method_is_paired_only_with_the_seeds_that_it_has_finished():
    records = [record("seed", 0, [0, 0]), record("paper", 0, [1, 0], calls=1), record("seed", 1, [1, 1])]
    assert summarize(records)["math"]["paper"]["gain"]["score"] == 0.5


def test_agreement_cases():
    islands = {"voters": 3, "blocs": [3, 3, 2, 2], "strongest": [1, 0, 0, 1], "vote": [1, 0, 1, 1]}
    assert agreement_cases([islands, {**islands, "voters": 2, "vote": [0] * 4}]) == {
        "All agree": (0.5, 0.5, 0.5),
        "Two agree": (0.5, 0.5, 1.0),
        "All differ": (0.0, None, None),
    }


def test_the_pooled_lead_is_paired_over_the_examples_of_all_tasks():
    scores = {"math": ([1, 1], [0, 0]), "hover": ([0, 1, 1, 1, 1, 1], [1] * 6)}
    records = [
        {**record(method, 0, one), "task": task}
        for task, pair in scores.items()
        for method, one in zip(("racing", "gepa"), pair, strict=True)
    ]
    lead = leads(records)["gepa"]
    assert [lead[name]["score"] for name in ("math", "hover", "pooled")] == pytest.approx([1, -1 / 6, 1 / 8])


def test_the_better_baseline_is_chosen_for_each_task_that_has_both():
    scores = {
        "math": {"racing": [1, 1, 1, 0], "gepa": [1, 1, 0, 0], "mipro": [0, 0, 0, 0]},
        "hover": {"racing": [1, 0, 0, 0], "gepa": [0, 0, 0, 0], "mipro": [1, 1, 1, 1]},
        "gpqa": {"racing": [1, 1, 1, 1], "gepa": [0, 0, 0, 0]},
    }
    records = [{**record(name, 0, one), "task": task} for task, lines in scores.items() for name, one in lines.items()]
    lead = leads(records)["better-baseline"]
    assert {name: one["score"] for name, one in lead.items()} == {"math": 0.25, "hover": -0.75, "pooled": -0.25}


def results_file(path, method, scores, data="a", budget=10, training_rows=False, **model):
    trials = [
        {**record("seed", 0, [0, 0, 0, 0]), "budget": {}},
        {**record(method, 0, scores, calls=10), "budget": {"calls": budget}},
    ]
    model = {"name": "small", "evolver": f"for {method}", **model}
    results = {"model": model, "tasks": {"math": {"data": data}}, "trials": trials, "training_rows": training_rows}
    path.write_text(json.dumps(results))
    return str(path)


def test_runs_are_joined_with_each_trial_once_and_its_own_evolver(tmp_path, capsys):
    files = [
        results_file(tmp_path / "a", "racing", [1, 1, 1, 0]),
        results_file(tmp_path / "b", "gepa", [1, 0, 0, 0]),
    ]
    join.main([*files, "--output", str(tmp_path / "all")])
    joined = json.loads((tmp_path / "all").read_text())
    assert [(one["method"], one["evolver"]) for one in joined["trials"]] == [
        ("seed", "for racing"),
        ("racing", "for racing"),
        ("gepa", "for gepa"),
    ]
    assert joined["leads"]["gepa"]["pooled"]["score"] == 0.5
    assert "+50.0" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        ("gepa", {"data": "b"}, "differs in data"),
        ("gepa", {"name": "large"}, "differs in name"),
        ("gepa", {"training_rows": True}, "training rows"),
        ("racing", {"budget": 500}, "another budget for math, racing"),
        ("racing", {}, "other scores for math, racing, seed 0"),
    ],
)
def test_runs_that_cannot_be_paired_or_that_disagree_are_not_joined(method, change, message, tmp_path):
    files = [
        results_file(tmp_path / "a", "racing", [1, 1, 1, 0]),
        results_file(tmp_path / "b", method, [1, 0, 0, 0], **change),
    ]
    with pytest.raises(SystemExit, match=message):
        join.main([*files, "--output", str(tmp_path / "all")])
    assert not (tmp_path / "all").exists()
