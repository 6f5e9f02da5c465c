"""The loop from `predict` to review to a better ensemble."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.server import Server, messages_of
from dspy_cevolve.cli.commands.optimize import _save
from dspy_cevolve.cli.console import Result
from dspy_cevolve.cli.data.fields import parse_signature
from dspy_cevolve.cli.data.labelled import read_labelled
from dspy_cevolve.cli.data.read import Source
from dspy_cevolve.cli.data.reviewed import reviewed
from dspy_cevolve.cli.main import main
from dspy_cevolve.cli.task.kept import KeptOptions
from dspy_cevolve.cli.task.models import Model
from dspy_cevolve.cli.task.predict_config import PredictConfig
from tests.support import desk

ALL = tuple(desk.TOPICS)
OPTIONS = ("--signature", "text -> label", "--objective", "macro-f1", "--islands", 2, "--holdout", 60, "--calls", 300)


def reply(body):
    messages = [text for _, text in messages_of(body)]
    return desk.reply(messages[0], messages)


def write(path, rows):
    rows = [dict(row.items()) for row in rows]
    with Path(path).open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def read(path):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def kept(folder):
    return json.loads(Path(folder, "rows.json").read_text())


@pytest.fixture(scope="module")
def server():
    with Server(reply, log="bodies") as running:
        yield running


@pytest.fixture(scope="module")
def first_run(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    write(folder / "tickets.csv", desk.examples(0, 150))
    words = ["optimize", folder / "tickets.csv", *OPTIONS, "--model", "task", "--endpoint", server.url]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib", None)
        assert main([*map(str, words), "--run-dir", str(folder / "run"), "--quiet"]) == 0
    return folder


@pytest.fixture
def run(cevolve, first_run, without_report):
    shutil.copytree(first_run, ".", dirs_exist_ok=True)
    return cevolve


@pytest.fixture
def set_up(run, monkeypatch):
    """What `update` would search on, or else the outcome of its refusal."""

    def call(*words):
        found = []

        def stop(setup, console):
            found.append(setup)
            raise KeyboardInterrupt

        monkeypatch.setattr("dspy_cevolve.cli.commands.update.optimize", stop)
        outcome = run("update", *words)
        return found[0] if found else outcome

    return call


def test_the_installed_command_walks_from_a_search_to_a_better_ensemble(first_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def cevolve(*words):
        command = [Path(sys.executable).with_name("cevolve"), *map(str, words), "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    shutil.copytree(first_run / "run", "tickets-run")
    before, month = contents("tickets-run"), desk.examples(1000, 100, ALL)
    write("new.csv", [one.inputs() for one in month])
    labelled = cevolve("predict", "tickets-run", "new.csv", "--review-below", 0.8)
    assert "inputs" in [shift["kind"] for shift in labelled["drift"]]

    rows = read("new-labelled.csv")
    assert all(row["review"] == "true" for row, one in zip(rows, month, strict=True) if one.label == "crypto")
    pairs = zip(rows, month, strict=True)
    write("new-labelled.csv", [{**row, "label": one.label} if row["review"] == "true" else row for row, one in pairs])
    updated = cevolve("update", "tickets-run", "new-labelled.csv", "--run-dir", "next", "--calls", 500)
    verdict = updated["verdict"]
    assert (verdict["deploy"], verdict["objective"], verdict["examples"]) == ("evolved", "macro_f1", 60)
    assert (
        "  + A label may be: crypto" in verdict["changes"] and "may be: crypto" in Path("next/report.html").read_text()
    )
    assert (len(kept("next")["sample"]), len(kept("next")["reviewed"])) == (150, 25)
    assert contents("tickets-run") == before

    write("sample.csv", desk.examples(2000, 60, ALL))
    scored = cevolve("evaluate", "next", "sample.csv")
    assert scored["score"] > 0.9
    assert {one["label"]: one["recall"]["score"] > 0.8 for one in scored["classes"]} == dict.fromkeys(
        desk.TOPICS.values(), True
    )


def test_evaluate_leaves_out_what_the_search_saw_and_goes_on_after_a_cap(run, server):
    seen = set(json.loads(Path("run/ensemble.json").read_text())["seen"].split())
    write("sample.csv", [*desk.examples(0, 150), *desk.examples(2000, 40, ALL)])
    capped = run("evaluate", "run", "sample.csv", "--calls", 30, "--threads", 1, "--json").json
    assert (len(capped["seen"]), max(capped["seen"]) <= 151, capped["spend"]["calls"]) == (len(seen), True, 30)
    assert capped["rows"] + capped["not_scored"] == 100 > capped["rows"]
    whole = run("evaluate", "run", "sample.csv", "--json").json
    assert (whole["rows"], whole["objective"]) == (100, "macro_f1")
    assert whole["interval"][0] < whole["score"] < 0.76 and whole["spend"]["calls"] < 2 * capped["not_scored"] + 1
    crypto = next(one for one in whole["classes"] if one["label"] == "crypto")
    assert (crypto["precision"], crypto["recall"]["score"], crypto["recall"]["rows"]) == (None, 0, 10)
    again = run("evaluate", "run", "sample.csv")
    assert "Spent 0 calls" in again.out and "because the search had seen them: 90 (rows " in again.out
    assert "About my wallet" in Path("sample-evaluation.html").read_text()
    Path("sample-evaluation.html").write_text("my notes")
    assert "is kept" in run("evaluate", "run", "sample.csv").err


def test_evaluate_leaves_out_what_the_search_saw_also_for_fewer_members(run):
    state = json.loads(Path("run/ensemble.json").read_text())
    state["members"] *= 2
    state["models"]["members"] *= 2
    Path("twice.json").write_text(json.dumps({**state, "calibration": None}))
    assert len(run("evaluate", "twice.json", "tickets.csv", "--members", 1, "--json").json["seen"]) == 90


def test_start_from_takes_new_labels_without_a_signature(run, monkeypatch):
    monkeypatch.setattr("dspy_cevolve.cli.commands.optimize.optimize", lambda setup, console: Result([], setup.options))
    write("more.csv", desk.examples(1000, 80, ALL))
    done = run("optimize", "more.csv", "--start-from", "run")
    assert done.code == 0 and "New labels of label, beside the earlier ones: crypto" in done.err


def test_evaluate_says_whether_the_threshold_keeps_its_promise(run):
    def statuses(*options):
        review = run("evaluate", "run", "sample.csv", *options, "--json").json["review"]
        return [promise["status"] for promise in review["promises"]]

    rows = desk.examples(2000, 45)
    write("sample.csv", rows)
    assert statuses() == ["kept"] and statuses("--precision", 0.9, "--recall", "billing=0.8") == ["kept", "kept"]
    write("sample.csv", [{**one.toDict(), "label": "account" if one.label == "billing" else one.label} for one in rows])
    assert statuses() == ["broken"] and statuses("--recall", "account=0.8") == ["broken"]


def test_threshold_takes_a_recall(run):
    shown = run("threshold", "run", "--recall", "billing=0.8", "--json").json
    assert (shown["threshold"], shown["recall"]) == (0, {"billing": 0.8})
    assert "at least 80.0% are answered rightly or reviewed" in run("threshold", "run", "--recall", "billing=0.8").out
    assert "takes 299 or more" in run("threshold", "run", "--recall", "billing=0.99").out
    assert "account, billing, shipping" in run("threshold", "run", "--recall", "fraud=0.9").err
    assert "--recall" in run("threshold", "run").err


def test_only_what_a_person_stands_for_is_taken_from_the_output_of_predict(run, set_up):
    month = [*desk.examples(1000, 30), *desk.examples(1100, 2, desk.NEW)]
    write("new.csv", [{"text": f"={one.text}"} for one in month])
    assert "Drift: The inputs are less like" in run("predict", "run", "new.csv", "--review-below", 0.8).out
    assert "none of its labels has been changed" in set_up("run", "new-labelled.csv").err
    assert "its own answers" in run("evaluate", "run", "new-labelled.csv").err
    rows = [{**row, "review": row["review"].upper()} for row in read("new-labelled.csv")]
    rows[0]["label"], rows[-1]["label"] = "Account", "crypto"
    write("fixes.csv", rows[::-1])
    changed = {one["text"]: one["label"] for one in set_up("run", "fixes.csv").rows.reviewed}
    assert changed == {f"={month[0].text}": "account", f"={month[-1].text}": "crypto"}
    marked = sum(row["review"] == "TRUE" for row in rows[1:])
    assert len(set_up("run", "fixes.csv", "--marked").rows.reviewed) == 1 + marked > 2
    as_sample = set_up("run", "fixes.csv", "--sample")
    assert (len(as_sample.rows.sample), len(as_sample.arguments["testset"])) == (182, 16 + 60)
    shutil.rmtree("new-labelled.csv.progress")
    assert "cannot be told from the model's" in set_up("run", "fixes.csv").err


def test_labels_that_a_person_put_beside_the_predicted_ones_are_taken(run, set_up):
    write("new.csv", [{"text": one.text, "label": ""} for one in desk.examples(1000, 30)])
    assert run("predict", "run", "new.csv", "--json").json["drift"] == []
    rows = read("new-labelled.csv")
    rows[0]["label"], rows[1]["predicted_label"] = "account", "crypto"
    write("new-labelled.csv", rows)
    assert [one["label"] for one in set_up("run", "new-labelled.csv").rows.reviewed] == ["account", "crypto"]


def test_a_correction_is_not_undone_by_a_copy_of_its_row(run, set_up):
    month = desk.examples(1000, 4)
    write("new.csv", [{"text": f"@desk {one.text}"} for one in (*month, month[0])])
    run("predict", "run", "new.csv")
    rows = read("new-labelled.csv")
    rows[0]["label"] = "crypto"
    write("new-labelled.csv", rows)
    labels = {one["text"]: one["label"] for one in set_up("run", "new-labelled.csv", "--sample").rows.sample}
    assert labels[f"@desk {month[0].text}"] == "crypto"
    assert run("evaluate", "run", "new-labelled.csv", "--sample", "--json").json["rows"] == 4
    assert "text: @desk" in Path("new-labelled-evaluation.html").read_text()


def test_a_row_that_predict_did_not_answer_is_no_correction(tmp_path):
    rows = [{"text": text, "tags": tags, "agreement": "", "error": "not asked"} for text, tags in ("a ", "bx")]
    write(tmp_path / "out.csv", rows)
    fields = parse_signature("text -> tags: list[str]")
    table = reviewed(Source(str(tmp_path / "out.csv")).open(), tmp_path / "out.csv", fields, "all")
    assert [row["text"] for row in read_labelled(table, fields).examples] == ["b"]


def test_corrected_rows_are_held_out_no_more_often_than_others(set_up):
    old = desk.examples(3000, 400)
    write("old.csv", old)
    write("fixes.csv", [{"text": one.text, "label": "account"} for one in old[:120:3]])
    held_out = set_up("run", "fixes.csv", "--rows", "old.csv", "--holdout", 20).arguments["testset"]
    assert len({one.text for one in held_out} & {one.text for one in old[:120:3]}) < 10


def test_the_limit_that_an_update_inherits_is_the_same_number_of_tokens(tmp_path):
    run, calibration = SimpleNamespace(scores=SimpleNamespace(seed_tokens=100)), SimpleNamespace(tokens=[160, 0])
    ensemble = SimpleNamespace(run=run, calibration=calibration, dump_state=dict)
    config = PredictConfig(parse_signature("text -> label"), Model(), options=KeptOptions(max_answer_cost=2))
    _save(ensemble, config, tmp_path / "ensemble.json")
    assert json.loads((tmp_path / "ensemble.json").read_text())["command"]["options"]["max_answer_cost"] == 1.25


def test_predict_counts_the_rows_that_a_cap_left_and_names_the_first(run):
    write("new.csv", [one.inputs() for one in desk.examples(1000, 30)])
    out = run("predict", "run", "new.csv", "--calls", 2, "--threads", 1).out
    failed = [number for number, row in enumerate(read("new-labelled.csv"), 2) if row["error"]]
    assert f"Failed: {len(failed)} (row {', '.join(map(str, failed[:8]))} and {len(failed) - 8} more)" in out


def test_an_update_keeps_rows_classes_and_settings_and_uses_every_correction(set_up):
    old, fixes = desk.examples(0, 150), desk.examples(1000, 9, desk.NEW)
    write("fixes.csv", [{"Body": one.text, "label": "crypto"} for one in (*old[:3], *fixes)])
    setup = set_up("run", "fixes.csv", "--column", "text=Body", "--search-rows", 20)
    assert [row["label"] for row in setup.rows.sample] == ["crypto"] * 3 + [one.label for one in old[3:]]
    assert {one.text for one in setup.arguments["corrections"]} == {one.text for one in (*old[:3], *fixes)}
    assert setup.config.fields.outputs[0].labels == ("account", "billing", "shipping", "crypto")
    assert (setup.options["num_islands"], setup.options["objective"]) == (2, "macro_f1")
    assert setup.config.fields.inputs[0].column == "text"
    assert set_up("run", "fixes.csv", "--column", "text=Body", "--islands", 3).options["num_islands"] == 3


def test_an_update_says_what_it_needs(set_up):
    write("fixes.csv", desk.examples(1000, 9, desk.NEW))
    for folder in ("run", "run/next"):
        assert "Name a new folder" in set_up("run", "fixes.csv", "--run-dir", folder).err
    Path("run/rows.json").unlink()
    assert "cevolve update run fixes.csv --rows OLD.csv" in set_up("run", "fixes.csv").err
    assert len(set_up("run", "fixes.csv", "--rows", "tickets.csv").rows.sample) == 150
    saved = json.loads(Path("run/ensemble.json").read_text())
    saved["command"]["options"]["metric"] = "mine:metric"
    Path("run/ensemble.json").write_text(json.dumps(saved))
    assert "Name it again: --metric mine:metric" in set_up("run", "fixes.csv").err


def test_if_the_earlier_ensemble_is_better_it_is_served_as_it_was(run):
    write("fixes.csv", desk.examples(1000, 1, desk.NEW))
    command = ("update", "run", "fixes.csv", "--aggregator", "majority", "--calls", 300)  # which reads no classifier
    done = run(*command)
    assert "Keep the earlier ensemble." in done.out
    old, new, found = (
        json.loads(Path(name).read_text())
        for name in ("run/ensemble.json", "fixes-run/ensemble.json", "fixes-run/ensemble-evolved.json")
    )
    assert {**new, "seen": "", "command": ""} == {**old, "seen": "", "command": ""}
    assert new["command"]["signature"] == old["command"]["signature"] and "crypto" in found["command"]["signature"]
    assert found["calibration"] and len(kept("fixes-run")["reviewed"]) == 1
    assert "Keep the earlier ensemble." in run(*command).out


def test_start_from_tells_the_model_the_keys_that_only_new_rows_have(cevolve, without_report):
    with Server(lambda body: '<order>{"item": "tea"}</order>', log="bodies") as server:
        options = ("--signature", "text -> order", "--model", "task", "--endpoint", server.url, "--calls", 40)
        for name, keys, more in (
            ("old", ("item", "size"), ()),
            ("new", ("item", "colour"), ("--start-from", "old-run")),
        ):
            rows = [
                {"text": f"{name} {n}", "order": json.dumps({key: f"{key[0]}{n}" for key in keys})} for n in range(9)
            ]
            write(f"{name}.csv", rows)
            server.log.clear()
            assert cevolve("optimize", f"{name}.csv", *options, "--holdout", 0, *more).code == 0
        system = messages_of(server.log[0])[0][1]
    assert "size" in system and "colour" in system


OWN_CODE = """
import dspy

program = dspy.Predict(dspy.Signature("text -> label", "Choose from billing, shipping, account and crypto."))

def metric(example, prediction):
    return example.label == prediction.label
"""


def test_a_program_and_a_metric_of_the_users_own_go_through_the_loop(cevolve, server, without_report, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own_desk.py").write_text(OWN_CODE)
    own = ("--program", "own_desk:program", "--metric", "own_desk:metric")
    write("tickets.csv", desk.examples(0, 90))
    write("fixes.csv", desk.examples(1000, 15, desk.NEW))
    write("sample.csv", desk.examples(2000, 24, ALL))
    model = ("--signature", "text -> label: str", "--model", "task", "--endpoint", server.url, "--islands", 1)
    assert cevolve("optimize", "tickets.csv", *own, *model, "--calls", 120).code == 0
    verdict = cevolve("update", "tickets-run", "fixes.csv", *own, "--calls", 130, "--json").json["verdict"]
    assert (verdict["deploy"], verdict["is_update"]) == ("evolved", True)
    scored = cevolve("evaluate", "fixes-run", "sample.csv", *own, "--json").json
    assert {one["label"]: one["recall"]["rows"] for one in scored["classes"]} == dict.fromkeys(desk.TOPICS.values(), 6)


def test_a_program_of_the_users_own_is_given_the_labels_that_an_update_added(run, server, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    signature = "text -> label: Literal['account', 'billing', 'shipping']"
    Path("typed_desk.py").write_text(f"import dspy\nprogram = dspy.Predict({signature!r})\n")
    own = ("--program", "typed_desk:program")
    write("fixes.csv", desk.examples(1000, 15, desk.NEW))
    assert run("update", "run", "fixes.csv", *own, "--calls", 300, "--json").json["verdict"]["deploy"] == "evolved"
    write("new.csv", [one.inputs() for one in desk.examples(2000, 4, desk.NEW)])
    assert run("predict", "fixes-run", "new.csv", *own, "--review-below", 0.5).code == 0
    assert {row["label"] for row in read("new-labelled.csv")} == {"crypto"}
