import json
import re
from importlib import import_module

import dspy
import pytest

import dspy_cevolve
from benchmarks.paper.command import main
from dspy_cevolve.cli.task.models import Model
from programs import math
from tests.programs.scripted_tasks import scripted_tasks

SIZES = (4, 6, 6)


@pytest.fixture
def runner(tmp_path, tmp_path_factory, monkeypatch):
    """Runs the command on `data` with the scripted model, whose requests are in `run.requests`."""
    monkeypatch.setenv("CEVOLVE_INDEX_DIR", str(tmp_path_factory.getbasetemp() / "indexes"))

    def prepare(data, tasks):
        examples = [
            e for name in tasks for part in import_module(f"programs.{name}").load(data, sizes=SIZES) for e in part
        ]
        if "math" in tasks:
            examples += [problem for problems in math.load_levels(data).values() for problem in problems[:10]]
        lm = scripted_tasks(examples)
        monkeypatch.setattr(Model, "lm", lambda *_: lm)

        def run(*options):
            common = ["--model", "any", "--data-dir", data, "--out", tmp_path / "out", "--sizes", *SIZES]
            return main([str(word) for word in (*common, "--threads", 1, "--tasks", *tasks, *options)])

        run.engine, run.requests = lm.engine, lm.engine.requests
        run.results = lambda: json.loads((tmp_path / "out" / "results.json").read_text())
        run.markdown = lambda: (tmp_path / "out" / "results.md").read_text()
        return run

    return prepare


@pytest.fixture
def sums(tmp_path):
    """A data folder in MATH's layout."""
    (tmp_path / "math").mkdir()
    for name, numbers in {"train": range(20), "test": range(20, 60)}.items():
        rows = [
            {"problem": f"{n} + 1?", "level": f"Level {n % 5 + 1}", "solution": rf"\boxed{{{n + 1}}}"} for n in numbers
        ]
        (tmp_path / "math" / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path


def test_every_method_runs_and_its_spend_is_what_was_sent(runner, sums, capsys):
    run = runner(sums, ["math"])
    assert run("--rollouts", 70, "--yes", "--price", "scripted/task=1000,1000") == 0
    lines = run.results()["summary"]["math"]
    assert list(lines) == [
        "seed",
        "gepa",
        "mipro",
        "alphaevolve",
        "alphaevolve-voted",
        "paper",
        "racing",
        "racing-best",
    ]
    assert lines.pop("seed")["score"] == 0
    assert all(line["score"] > 0 for line in lines.values()), {name: line["score"] for name, line in lines.items()}
    assert all(0 < lines[name]["search"]["rollouts"] <= 70 for name in ("alphaevolve", "paper", "racing"))
    assert lines["paper"]["search"]["dollars"] == pytest.approx(lines["paper"]["search"]["tokens"] / 1000)
    searches = sum(line["search"]["calls"] for name, line in lines.items() if "-" not in name)
    assert searches + dspy_cevolve.load_run(sums / "out/math/seed-0/test").spend.calls == len(run.requests)
    assert re.findall(r"## Table (\d+)", run.markdown()) == ["1", "1", "1", "1", "2", "3", "6", "8"]
    assert re.search(r"Published, GPT-4.1-mini: C-Evolve +\| 95.33 ", run.markdown())
    output = capsys.readouterr().out
    assert output.index("Expected cost") < output.index("Table 1")

    sent, markdown = len(run.requests), run.markdown()
    assert run("--rollouts", 70) == 0
    assert (len(run.requests), run.markdown()) == (sent, markdown)


def test_gpqa_runs_from_its_csv_file(runner, tmp_path):
    (tmp_path / "gpqa").mkdir()
    header = "Question,Correct Answer,Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3"
    rows = [f"Twice {n}?,{2 * n},none,all,some" for n in range(16)]
    (tmp_path / "gpqa" / "gpqa_extended.csv").write_text("\n".join([header, *rows]))
    run = runner(tmp_path, ["gpqa"])
    assert run("--methods", "paper", "racing", "--rollouts", 70, "--yes") == 0
    lines = run.results()["summary"]["gpqa"]
    assert lines["seed"]["score"] == 0 < min(lines["paper"]["score"], lines["racing"]["score"])


def test_without_consent_only_the_estimate_is_paid_for(runner, sums, capsys):
    run = runner(sums, ["math"])
    assert run("--methods", "gepa", "paper", "--seeds", 0, 1) == 0
    assert len(run.requests) == 4 + 6
    output = capsys.readouterr().out
    assert re.search(r"gepa +\| 12,012 ", output) and "--yes" in output
    assert not (sums / "out" / "results.json").exists()


@pytest.mark.parametrize("method", ["gepa", "paper"])
def test_a_refusal_midway_stops_the_run_and_nothing_is_paid_twice(runner, sums, capsys, method):
    run = runner(sums, ["math"])
    options, reply, answered = ("--methods", method, "--calls", 60, "--level-size", 0, "--yes"), run.engine.reply, []

    def refuse_once(system, messages):
        if len(run.requests) == 30:
            raise dspy.lm15.AuthError("bad key")
        answered.append(messages)
        return reply(system, messages)

    run.engine.reply = refuse_once
    assert run(*options) == 3
    assert "refused" in capsys.readouterr().err and len(answered) == 29
    assert run(*options) == 0
    assert run.results()["summary"]["math"][method]["search"]["calls"] <= 66


def test_a_folder_made_with_other_settings_is_refused(runner, sums, capsys):
    run = runner(sums, ["math"])
    assert run("--methods", "seed", "--yes") == 0
    sent = len(run.requests)
    assert run("--methods", "seed", "--yes", "--temperature", 0, "--split-seed", 1) == 2
    assert re.search("temperature .*; data ", capsys.readouterr().err) and len(run.requests) == sent


def test_missing_data_is_reported_before_any_call(runner, sums, capsys):
    run = runner(sums, ["math"])
    assert run("--tasks", "math", "gpqa", "--yes") == 2
    assert "gated" in capsys.readouterr().err and not run.requests


def test_ray_is_handed_to_the_optimizer(runner, sums, monkeypatch):
    class Reached(Exception):
        pass

    def executor(address):
        raise Reached(address)

    monkeypatch.setitem(vars(dspy_cevolve), "RayExecutor", executor)
    run = runner(sums, ["math"])
    for options, address in {("--ray",): None, ("--ray", "auto"): "auto"}.items():
        with pytest.raises(Reached) as reached:
            run("--methods", "racing", *options)
        assert reached.value.args == (address,)


def test_the_retrieval_tasks_report_their_other_measures(runner, shared_data):
    run = runner(shared_data, ["hotpotqa", "hover"])
    assert run("--methods", "alphaevolve", "--rollouts", 45, "--yes") == 0
    hotpotqa, hover = (run.results()["summary"][task]["alphaevolve-voted"] for task in ("hotpotqa", "hover"))
    assert hotpotqa["other"]["exact match"]["score"] > 0 and hotpotqa["per_answer"]["calls"] >= 12
    assert hover["members"] == [3] and hover["other"]["union"]["score"] >= hover["score"] > 0
    assert hover["documents"]["union"] >= hover["documents"]["majority"]


def test_the_ablations_fill_their_tables(runner, shared_data, tmp_path):
    run = runner(shared_data, ["ifbench"])
    assert run("--methods", "paper", "--ablations", "--rollouts", 45, "--yes") == 0
    assert re.findall(r"## Table (\d+)", run.markdown())[3:] == ["2", "4", "5", "6", "9", "10"]
    stored = dspy_cevolve.load_run(tmp_path / "out/ifbench/seed-0/summary")
    assert stored.aggregator["name"] == "summary"
