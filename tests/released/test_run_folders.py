"""Run folders that the released version wrote still open, return their ensemble and resume."""

import csv
import gzip
import json
import re
import shutil
from dataclasses import asdict
from pathlib import Path

import dspy
import pytest

from dspy_cevolve import Consensus, StoreError, load_run
from dspy_cevolve._util.copies import copy_key
from dspy_cevolve.cli.main import main
from dspy_cevolve.report import write_report

from . import task

FOLDERS = [f"{kind}-{state}" for kind in ("racing", "paper", "command") for state in ("finished", "unfinished")]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=task.VERSIONS, ids="format {}".format)
def version(request):
    return request.param


def unpack(name, version):
    """Copies a sample to the folder `run`, and returns what the released version read from it."""
    shutil.copytree(task.VERSIONS[version] / name, "run")
    for path in list(Path("run").rglob("*.gz")):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    return read_json("run/expected.json")


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def assert_holds(current, released):
    """Equal, except that `current` may have gained keys."""
    if isinstance(released, dict):
        for name, value in released.items():
            assert_holds(current[name], value)
    elif isinstance(released, list):
        for one, other in zip(current, released, strict=True):
            assert_holds(one, other)
    else:
        assert current == released


def assert_resumed(model, expected, total_calls, in_both_sets=()):
    assert model.calls > 0
    assert expected["answered"]
    repeated = set(model.task_requests) & set(expected["answered"])
    assert {model.parcels[request] for request in repeated} <= set(in_both_sets)  # those are run once for each set
    assert total_calls == expected["calls"] + model.calls <= task.CALLS
    assert load_run("run").stop_reason not in (None, "interrupted")


def assert_no_worse(run, earlier):
    assert task.right_answers(run.ensemble(task.Sorter())) >= task.right_answers(earlier.ensemble(task.Sorter()))


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_opens_whole(name, version):
    expected = unpack(name, version)
    run = load_run("run")
    assert run.members and run.lineage and run.spend.calls
    assert_holds(asdict(run), expected["run"])
    program = dspy.Predict("text -> label") if name.startswith("command") else task.Sorter()
    assert task.prompts(run.ensemble(program)) == expected["prompts"]


@pytest.mark.parametrize("name", FOLDERS)
def test_the_report_of_a_folder_renders(name, version):
    unpack(name, version)
    if name.startswith("command"):
        assert main(["report", "run", "--quiet"]) == 0
    else:
        write_report(load_run("run"), "run/report.html")
    assert "</html>" in Path("run/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("strategy", task.STRATEGIES)
def test_a_finished_run_returns_its_ensemble_without_a_call(strategy, version):
    expected, model = unpack(f"{strategy}-finished", version), task.Model()
    ensemble = task.compile_run(strategy, "run", model, version=version)
    assert model.calls == 0
    assert task.prompts(ensemble) == expected["prompts"]
    assert task.answers(ensemble) == expected["answers"]
    assert ensemble.run.spend.calls == expected["calls"]


@pytest.mark.parametrize("strategy", task.STRATEGIES)
def test_an_unfinished_run_continues_within_its_cap(strategy, version):
    expected, model = unpack(f"{strategy}-unfinished", version), task.Model()
    ensemble = task.compile_run(strategy, "run", model, version=version)
    in_both_sets = range(18, 24) if (strategy, version) == ("racing", 2) else ()
    assert_resumed(model, expected, ensemble.run.spend.calls, in_both_sets)
    assert ("keeps the split that it began with" in ensemble.run.summary()) == bool(in_both_sets)


def test_an_edited_program_is_not_refused_because_requests_have_changed_since(version, monkeypatch, caplog):
    expected, model = unpack("racing-finished", version), task.Model()
    monkeypatch.setattr(task.Sorter, "forward", lambda self, text: self.sort(text=text))
    ensemble = task.compile_run("racing", "run", model, version=version)
    assert (model.calls, task.prompts(ensemble)) == (0, expected["prompts"])
    assert "could not be tested" in caplog.text


def test_a_raised_budget_goes_on_from_the_members_that_the_earlier_racing_found(monkeypatch, version):
    expected, model = unpack("racing-finished", version), task.Model()
    earlier = load_run("run")
    monkeypatch.setattr(task, "CALLS", 2 * task.CALLS)
    run = task.compile_run("racing", "run", model, version=version).run
    assert expected["calls"] < run.spend.calls == expected["calls"] + model.calls <= task.CALLS
    assert {birth.id for birth in run.lineage if not birth.parents} == {earlier.lineage[0].id, *earlier.members}
    assert_no_worse(run, earlier)
    again = task.Model()
    assert task.compile_run("racing", "run", again, version=version).run.members == run.members
    assert again.calls == 0


@pytest.mark.parametrize("more", [1, 40])
def test_a_slightly_raised_budget_keeps_what_the_earlier_racing_found(more, monkeypatch, version):
    unpack("racing-finished", version)
    earlier = load_run("run")
    monkeypatch.setattr(task, "CALLS", task.CALLS + more)
    run = task.compile_run("racing", "run", task.Model(), version=version).run
    assert run.spend.calls <= task.CALLS and len(run.members) <= 3
    assert_no_worse(run, earlier)


@pytest.mark.usefixtures("without_report")
def test_a_finished_command_repeats_without_a_call(capsys, version):
    expected, model = unpack("command-finished", version), task.Model()
    holdout = read_json("run/holdout.json")
    with model.served() as endpoint:
        assert main(task.optimize_command("run", endpoint)) == 0
    assert model.calls == 0
    assert json.loads(capsys.readouterr().out)["spend"]["calls"] == expected["calls"]
    assert_holds(read_json("run/holdout.json"), holdout)
    assert task.prompts(Consensus.from_file("run/ensemble.json", dspy.Predict("text -> label"))) == expected["prompts"]


def test_an_unfinished_command_continues_within_its_cap(capsys, version):
    expected, model = unpack("command-unfinished", version), task.Model()
    with model.served() as endpoint:
        assert main(task.optimize_command("run", endpoint)) == 0
    assert_resumed(model, expected, json.loads(capsys.readouterr().out)["spend"]["calls"])
    assert read_json("run/ensemble.json")["command"]["finished"]
    assert Path("run/holdout.json").exists()


@pytest.mark.parametrize("state", ["finished", "unfinished"])
@pytest.mark.usefixtures("without_report")
def test_a_command_keeps_its_held_out_rows_and_records_what_its_search_saw(state):
    unpack(f"command-{state}", 2)
    before = read_json(task.VERSIONS[2] / "command-finished" / "holdout.json")["inputs"]
    with task.Model().served() as endpoint:
        assert main(task.optimize_command("run", endpoint)) == 0
    seen = Consensus.from_file("run/ensemble.json", dspy.Predict("text -> label")).seen
    unseen = {text for text, _ in task.ROWS if copy_key({"text": text}) not in seen}
    assert unseen == set(re.findall(r"parcel \d+", str(before)))


def test_other_data_is_refused_and_the_folder_keeps_its_format(version):
    unpack("racing-unfinished", version)
    before = Path("run/run.sqlite").read_bytes()
    with pytest.raises(StoreError, match="It differs in: training data"):
        task.compile_run("racing", "run", task.Model(), version=version, trainset=task.examples()[1:9])
    assert Path("run/run.sqlite").read_bytes() == before


def test_the_held_out_scores_of_a_finished_command_are_its_verdict_while_it_has_those_members(version, capsys):
    unpack("command-finished", version)
    holdout = read_json("run/holdout.json")
    seed, _, vote = holdout["rows"]
    verdict = load_run("run").verdict
    assert (verdict.basis, verdict.seed.score, verdict.evolved.score) == ("test", seed["score"], vote["score"])
    assert main(["report", "run"]) == 0
    assert f"On {holdout['examples']} held-out rows" in capsys.readouterr().out
    assert f"on {holdout['examples']} held-out examples" in Path("run/report.html").read_text(encoding="utf-8")
    Path("run/holdout.json").write_text(json.dumps({**holdout, "members": ["another"]}))
    assert load_run("run").verdict.optimistic


@pytest.mark.usefixtures("without_report")
def test_what_a_finished_command_spent_on_held_out_rows_counts_against_a_raised_cap(version, capsys, monkeypatch):
    expected, model = unpack("command-finished", version), task.Model()
    monkeypatch.setattr(task, "CALLS", 2 * task.CALLS)
    with model.served() as endpoint:
        assert main(task.optimize_command("run", endpoint)) == 0
    result = json.loads(capsys.readouterr().out)
    assert expected["calls"] < result["spend"]["calls"] == expected["calls"] + model.calls <= task.CALLS
    assert result["verdict"]["basis"] == "test"


def test_predict_answers_from_a_finished_command(version):
    expected = unpack("command-finished", version)
    Path("new.csv").write_text("text\n" + "".join(f"{text}\n" for text, _ in task.ROWS[:10]))
    with task.Model().served() as endpoint:
        assert main(["predict", "run", "new.csv", "--endpoint", endpoint, "--quiet"]) == 0
    with open("new-labelled.csv", encoding="utf-8-sig", newline="") as file:
        assert [row["label"] for row in csv.DictReader(file)] == expected["answers"]
