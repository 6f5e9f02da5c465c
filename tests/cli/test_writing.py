"""No command replaces what it did not write for that same input."""

import gzip
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.server import text_of
from dspy_cevolve.cli.commands import report as report_command
from dspy_cevolve.cli.task.models import Model
from dspy_cevolve.store.folder import working_in
from tests.cli import shop, test_predict
from tests.cli.test_predict import invoices, save_sample, written
from tests.released import task
from tests.released.test_run_folders import unpack

predict = test_predict.predict
SAMPLES = Path(__file__).parent / "samples"
HEAD = '<!doctype html>\n<html lang="en">\n<head>\n{}<title>C-Evolve report</title>\n'


@pytest.fixture
def report(cevolve, monkeypatch):
    """The command on a stored run, with a page that takes no time to draw."""
    unpack("racing-finished", max(task.VERSIONS))
    page = HEAD.format('<meta name="generator" content="dspy-cevolve">\n')
    monkeypatch.setattr(report_command, "write_report", lambda run, path, **options: path.write_text(page))
    return lambda *words: cevolve("report", *words)


@pytest.mark.parametrize("name", ["tickets.csv", "run/run.sqlite"])
def test_a_report_replaces_neither_the_data_nor_the_run(report, name):
    Path("tickets.csv").write_text(invoices(2))
    before = Path(name).read_bytes()
    done = report("run", "-o", name)
    assert (done.code, Path(name).read_bytes()) == (2, before)
    assert "--output" in done.err


def test_a_report_replaces_only_the_unedited_page_of_the_same_run(report):
    shutil.copytree("run", "other")
    assert [report(run, "-o", "page.html").code for run in ("run", "run", "other")] == [0, 0, 2]
    Path("page.html").write_text(Path("page.html").read_text() + "My notes")
    assert report("run", "-o", "page.html").code == 2
    assert Path("page.html").read_text().endswith("My notes")


def test_a_report_from_the_first_release_is_replaced(report):
    Path("run/report.html").write_text(HEAD.format(""))
    assert report("run").code == 0
    assert "generator" in Path("run/report.html").read_text()


@pytest.mark.parametrize("name", ["ensemble.json", "holdout.json", "report.html"])
def test_optimize_keeps_a_file_of_the_users_in_its_folder(cevolve, server, name):
    shop.write_labelled(Path("tickets.csv"))
    Path(name).write_text('{"mine": 1}')
    model = ("--model", "task", "--endpoint", server.url)
    done = cevolve("optimize", "tickets.csv", *shop.SIGNATURE, *model, "--run-dir", ".")
    assert (done.code, server.requests, Path(name).read_text()) == (2, 0, '{"mine": 1}')
    assert f"{name} is kept" in done.err


def test_the_answers_for_one_file_are_kept_when_another_has_its_name(predict, server):
    Path("jan").mkdir(), Path("feb").mkdir()
    assert predict(invoices(1), name="jan/new.csv").code == 0
    january, paid = written(), server.requests
    done = predict("text\nAbout my parcel\n", name="feb/new.csv")
    assert (done.code, written(), server.requests) == (2, january, paid)
    assert "--output" in done.err
    assert predict("text\nAbout my parcel\n", "-o", "feb.csv", name="feb/new.csv").code == 0
    assert predict(invoices(2), name="jan/new.csv").code == 0
    assert len(written()) == 3


def test_a_project_may_be_moved(predict, cevolve, tmp_path_factory, monkeypatch):
    predict(invoices(1))
    monkeypatch.chdir(shutil.copytree(".", tmp_path_factory.mktemp("moved") / "project"))
    assert predict(invoices(2)).code == 0


@pytest.mark.parametrize("options", [(), ("--overwrite",)])
def test_an_edit_made_while_predict_runs_is_kept_and_so_are_the_answers(predict, server, options):
    predict(invoices(1))

    def edit(number, body):
        Path("new-labelled.csv").write_text("my corrections")

    server.fault = edit
    done = predict(invoices(2), "--json", *options)
    assert (done.code, Path("new-labelled.csv").read_text()) == (0, "my corrections")
    assert [row[1] for row in written(done.json["output"])] == ["label", "billing", "billing"]


def test_the_ensemble_is_never_the_output(predict):
    assert "the ensemble itself" in predict(invoices(1), "-o", "ensemble.json", "--overwrite").err


PROGRAM = """
from pathlib import Path
from typing import Literal
import dspy
from router_words import shown

class Router(dspy.Module):
    def __init__(self):
        labels = Literal["account", "billing", "shipping"]
        self.route = dspy.Predict(dspy.Signature({"text": dspy.InputField(), "label": (labels, dspy.OutputField())}))

    def forward(self, text):
        return dspy.Prediction(label=shown(self.route(text=text).label) + Path("ending.txt").read_text())
"""


def test_a_fixed_program_gives_new_answers_from_the_replies_already_paid_for(predict, server, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    state = json.loads(Path("ensemble.json").read_text())
    state["members"] = [{"route": member["self"]} for member in state["members"]]
    Path("ensemble.json").write_text(json.dumps(state))
    Path("router.py").write_text(PROGRAM)

    def answer(expression, ending, *options):
        Path("router_words.py").write_text(f"def shown(label):\n    return {expression}\n")
        Path("ending.txt").write_text(ending)
        try:
            assert predict(invoices(1), "--program", "router:Router", *options).code == 0
        finally:
            del sys.modules["router"], sys.modules["router_words"]
        return written()[1][1]

    assert answer("label[:4]", "") == "bill"
    assert answer("label.upper()", "") == "BILLING"
    assert answer("label.upper()", "!", "--overwrite") == "BILLING!"
    assert answer("label.upper()", "!") == "BILLING!"
    assert server.requests == 3


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_what_a_killed_run_left_is_removed_by_the_next(predict, server):
    Path("new.csv").write_text(invoices(2))
    Path(".mine.tmp").touch()
    server.fault = lambda number, body: process.send_signal(signal.SIGKILL)
    code = "from dspy_cevolve.cli.main import main; main(['predict', 'ensemble.json', 'new.csv'])"
    process = subprocess.Popen(
        [sys.executable, "-c", code], env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    )
    assert process.wait(300) == -signal.SIGKILL
    assert len(list(Path().glob(".*.tmp"))) == 2
    server.fault = None
    assert predict(invoices(2)).code == 0
    assert list(Path().glob(".*.tmp")) == [Path(".mine.tmp")]


def test_the_advice_of_predict_names_its_own_options(predict):
    with working_in("new-labelled.csv.progress"):
        busy = predict(invoices(1))
    Path("new-labelled.csv.progress/run.sqlite").write_text("damaged" * 100)
    for done in (busy, predict(invoices(1)), predict(invoices(1), "-o", "new.csv/out.csv")):
        assert done.code == 2
        assert "another --output" in done.err and "--run-dir" not in done.err
    assert predict(invoices(1), "-o", "other.csv").code == 0


def two_members_mumble(body):
    """On the first invoice, only the member that knows refunds can be read."""
    text = text_of(body)
    return "Hm." if "invoice 0" in text and "refund" not in text else shop.reply(body)


def test_rows_on_which_members_failed_are_counted_and_asked_again(predict, server):
    server.reply = two_members_mumble
    first = predict(invoices(3), "--json").json
    assert (first["failed"], first["member_failures"], first["rows_with_member_failures"]) == (0, 2, 1)

    server.reply, before = shop.reply, server.requests
    again = predict(invoices(3), "--json").json
    assert (again["member_failures"], again["agreement"]) == (0, {"1.0": 3})
    assert server.requests - before == 3
    assert predict(invoices(3), "--json").json["spend"]["calls"] == 0


def test_a_row_keeps_its_answer_if_it_cannot_be_asked_again(predict, server):
    server.reply = two_members_mumble
    predict(invoices(1))
    capped = predict(invoices(1), "--calls", 1)
    assert "Members failed: 2 times, on 1 rows that the others answered (row 2)" in capped.out
    assert (capped.code, written()[1][1:3]) == (0, ["billing", "0.333"])


@pytest.fixture
def older_folder(cevolve, server, monkeypatch):
    """What the first release left for three invoices, of which the first needed a second attempt."""
    url = "http://sample.invalid/v1"  # a part of the stored keys; requests go to `server`
    save_sample(url)
    lm = Model.lm
    monkeypatch.setattr(Model, "lm", lambda model, key: lm(type(model)(model.name, server.url), key))
    Path("new-labelled.csv.progress").mkdir()
    for name in ("new-labelled.csv", "new-labelled.csv.progress/run.sqlite"):
        Path(name).write_bytes(gzip.decompress((SAMPLES / "progress-v1" / f"{Path(name).name}.gz").read_bytes()))
    return lambda: cevolve("predict", "ensemble.json", "new.csv", "--endpoint", url)


def test_a_progress_folder_from_the_first_release_is_used(older_folder, server):
    Path("new.csv").write_text(invoices(4))
    done = older_folder()
    assert (done.code, server.requests) == (0, 3)
    assert [row[1] for row in written()[1:]] == ["billing"] * 4


def test_an_output_from_the_first_release_is_kept_from_other_data(older_folder):
    Path("new.csv").write_text("text\nAbout my parcel\n")
    assert "is kept" in older_folder().err
    assert len(written()) == 4


HOSTILE = "x $(touch made); y"


@pytest.mark.parametrize(
    ("changes", "options", "option", "value"),
    [
        ({"program": HOSTILE}, (), "--program", HOSTILE),
        ({"model": {"name": "m", "endpoint": "URL/$(id);"}}, ("--api-key-env", "KEY"), "--endpoint", "URL/$(id);"),
        ({"model": {"name": HOSTILE, "endpoint": "URL"}}, ("--dollars", 1), "--price", f"openai/{HOSTILE}=IN,OUT"),
    ],
    ids=["program", "endpoint", "price"],
)
def test_text_from_a_received_ensemble_is_quoted_in_advice(predict, server, changes, options, option, value):
    save_sample(server.url, **json.loads(json.dumps(changes).replace("URL", server.url)))
    done = predict(invoices(1), *options)
    assert done.err.rpartition(f"{option} ")[2].strip() == shlex.quote(value.replace("URL", server.url))
