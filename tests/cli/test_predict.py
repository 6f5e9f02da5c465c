import csv
import json
import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import dspy
import openpyxl
import pyarrow.parquet
import pytest

from benchmarks.server import error, text_of
from dspy_cevolve import Consensus
from tests.cli import shop

pytestmark = pytest.mark.quick

# All three members know invoices, two know parcels, and refunds are known to the first alone.
SAMPLE = (Path(__file__).parent / "samples" / "ensemble-v1.json").read_text()


def save_sample(url, **changes):
    state = json.loads(SAMPLE.replace("http://127.0.0.1:PORT/v1", url))
    state["command"].update(changes)
    Path("ensemble.json").write_text(json.dumps(state))


@pytest.fixture
def predict(cevolve, server):
    save_sample(server.url)

    def run(content, *options, name="new.csv"):
        Path(name).write_text(content, encoding="utf-8")
        return cevolve("predict", "ensemble.json", name, *options)

    return run


def written(name="new-labelled.csv", **dialect):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, **dialect))


def invoices(count):
    return "text\n" + "".join(f"About my invoice {n}\n" for n in range(count))


def test_rows_keep_their_order_and_cells_and_failures_are_marked(predict, server):
    server.latency = lambda body: 0.1 * ("invoice!" in text_of(body))
    done = predict(
        "Title\nid;Text;label\n007;About my invoice!;old\nNA;About my parcel;\n"
        "3;;\n4;Hello;\n5;About my refund;\n6;a;b;c\n"
    )
    header, *rows = written(delimiter=";")
    assert header == ["id", "Text", "label", "predicted_label", "agreement", "error"]
    assert [row[:5] for row in rows] == [
        ["007", "About my invoice!", "old", "billing", "1"],
        ["NA", "About my parcel", "", "shipping", "0.667"],
        ["3", "", "", "", ""],
        ["4", "Hello", "", "", ""],
        ["5", "About my refund", "", "account", "0.667"],
        ["6", "a", "b;c", "", ""],
    ]
    assert [row[5][:17] for row in rows] == ["", "", "no value for text", "AdapterParseError", "", "it has 4 cells un"]
    assert done.code == 4
    assert "Failed: 3 (row 5, 6, 8)" in done.out


def test_a_repeat_pays_only_for_failed_and_new_rows(predict, server):
    server.fault = lambda n, body: error(400, "context_length_exceeded") if "invoice 1" in text_of(body) else None
    assert predict(invoices(3), "--json").json["failed"] == 1
    server.fault, before = None, server.requests
    result = predict(invoices(4), "--json").json
    assert (result["failed"], result["spend"]["calls"], server.requests - before) == (0, 6, 6)


@pytest.mark.parametrize(
    ("fault", "code"),
    [(lambda: os.kill(os.getpid(), signal.SIGINT), 130), (lambda: error(429, "insufficient_quota"), 3)],
)
def test_a_stopped_run_resumes(predict, server, fault, code):
    server.fault = lambda n, body: fault() if n == 10 else None
    assert predict(invoices(12), "--threads", 3).code == code
    assert not list(Path().glob("new-labelled*.csv"))
    assert predict(invoices(12)).code == 0
    assert [row[:2] for row in written()[1:]] == [[f"About my invoice {n}", "billing"] for n in range(12)]
    assert server.stats().served == 36


def test_a_passing_fault_is_not_a_failed_vote(predict, server):
    server.fault = lambda n, body: error(503, "overloaded") if n < 2 else None
    assert predict(invoices(2), "--json").json["agreement"] == {"1.0": 2}


def test_a_cap_marks_the_rows_that_it_left(predict, server):
    assert predict(invoices(5), "--calls", 7, "--threads", 1).code == 4
    assert server.requests <= 7
    assert [row[-1] for row in written()[1:]] == [""] * 2 + ["not asked: the cap on calls was reached"] * 3
    assert predict(invoices(5), "--calls", 9).code == 0
    assert server.requests == 15


def test_a_model_that_never_answers_stops_the_command(predict, server):
    done = predict("text\n" + "".join(f"Hello {n}\n" for n in range(500)), "--members", 1, "--threads", 1)
    assert done.code == 2
    assert "the first 20 rows all failed" in done.err
    assert server.requests < 60


@pytest.mark.parametrize(("option", "calls"), [(("--lazy",), 2), (("--members", 1), 1)])
def test_fewer_members_can_be_asked(predict, server, option, calls):
    assert predict(invoices(1), *option).code == 0
    assert server.requests == calls


HOSTILE = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1"]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "json", "jsonl", "parquet"])
def test_written_cells_never_run_as_formulas(predict, suffix):
    notes, name = [*HOSTILE, "-1.5", "007"], f"out.{suffix}"
    records = [{"text": "About my invoice", "=note": note} for note in notes]
    assert predict(json.dumps(records), "-o", name, name="new.json").code == 0
    if suffix in ("csv", "tsv"):
        cells = [row[1] for row in written(name, delimiter="," if suffix == "csv" else "\t")]
        assert cells == ["'=note", *[f"'{note}" for note in HOSTILE], "-1.5", "007"]
    elif suffix == "xlsx":
        cells = [(cell.value, cell.data_type) for cell in openpyxl.load_workbook(name).active["B"]]
        assert cells == [(note, "s") for note in ["=note", *notes]]
    else:
        readers = {
            "json": lambda: json.loads(Path(name).read_text()),
            "jsonl": lambda: map(json.loads, Path(name).read_text().splitlines()),
            "parquet": lambda: pyarrow.parquet.read_table(name).to_pylist(),
        }
        assert [(row["=note"], row["label"]) for row in readers[suffix]()] == [(note, "billing") for note in notes]


def test_edits_to_the_output_are_not_overwritten(predict):
    predict(invoices(1))
    Path("new-labelled.csv").write_text("my corrections")
    assert "--overwrite" in predict(invoices(1)).err
    assert Path("new-labelled.csv").read_text() == "my corrections"
    assert predict(invoices(1), "--overwrite").code == 0


@pytest.mark.parametrize(
    ("content", "options", "advice"),
    [
        ("body\nhello\n", (), "no column 'text'"),
        ("text\n", (), "has no rows"),
        ('text,id\n"a, b",1\n"c,2\n', (), "Row 3 has a quote"),
        (invoices(1), ("-o", "new.csv", "--overwrite"), "the data itself"),
        (invoices(1), ("-o", "out.docx"), "must end in one of"),
        (f"text\n{'a' * 40_000}\n", ("-o", "out.xlsx"), "32,767 characters"),
        (invoices(1), ("--dollars", 1), "--price"),
    ],
    ids=range(7),
)
def test_a_mistake_is_named_before_any_call(predict, server, content, options, advice):
    done = predict(content, *options)
    assert (done.code, server.requests) == (2, 0)
    assert advice in done.err


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"version": 99}, "newer cevolve"),
        ({"model": {"name": 3}}, "damaged"),
        ({"signature": "text -> label: print('run')"}, "damaged"),
        ({"program": "this:Thing"}, "Name it again: --program this:Thing"),
    ],
)
def test_an_unusable_saved_file_is_refused(predict, server, changes, advice):
    save_sample(server.url, **changes)
    done = predict(invoices(1))
    assert (done.code, server.requests) == (2, 0)
    assert advice in done.err


def test_an_ensemble_saved_from_python_needs_its_model_and_signature(predict, server):
    Consensus([dspy.Predict(dspy.Signature("text -> label", "An invoice is billing."))]).save("ensemble.json")
    assert "Give --model" in predict(invoices(1)).err
    assert predict(invoices(1), *shop.SIGNATURE, "--model", "task", "--endpoint", server.url).code == 0
    assert written()[1][1] == "billing"


def test_a_key_goes_only_to_an_endpoint_that_the_user_names(predict, server, monkeypatch):
    keys = set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            keys.add(self.headers["Authorization"])
            reply = json.dumps(server.complete(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(200)
            self.send_header("Content-Length", str(len(reply)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(reply.encode())

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("OPENAI_API_KEY", "the-users-key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{listener.server_port}/v1"
        save_sample(url)
        try:
            assert predict(invoices(1)).code == 0
            assert "only a file names" in predict(invoices(2), "--api-key-env", "OPENAI_API_KEY").err
            assert keys == {"Bearer none"}
            assert predict(invoices(2), "--api-key-env", "OPENAI_API_KEY", "--endpoint", url).code == 0
            assert keys == {"Bearer none", "Bearer the-users-key"}
        finally:
            listener.shutdown()


def test_a_header_with_an_unnamed_index_column_is_not_taken_for_a_title(cevolve, predict):
    assert predict(",kind,text\n0,photo,About my parcel\n1,text,About my invoice\n2,text,About my invoice\n").code == 0
    assert [row[3] for row in written()] == ["label", "shipping", "billing", "billing"]
    assert cevolve("check", "new.csv", "--json").json["columns"] == ["", "kind", "text"]
