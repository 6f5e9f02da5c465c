"""The paper's command on two scripted servers that speak as benchmarks.torch_lm does. It shows no accuracy."""

import json
import re
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks.paper.command import main
from programs import hotpotqa, hover, ifbench

SIZES = (6, 8, 6)


@contextmanager
def serving(name, write):
    """Yields the port, and the requests that arrive."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send({"model": name})

        def do_POST(self):
            bodies.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            usage = {"input_tokens": len(str(body["messages"])) // 4, "output_tokens": 5}
            self.send({"text": write(body), "cut_off": False, "steps": [], **usage})

        def send(self, reply):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *arguments):
            """Requests are not logged."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port, bodies
        server.shutdown()


def evolve(body):
    hint = f"Hint {zlib.crc32(str(body).encode())}."
    return f" {hint}" if body["prefill"] else f"<new_instruction>{hint}</new_instruction>"


@pytest.fixture
def command(shared_data, tmp_path, tmp_path_factory, monkeypatch):
    """The task model knows HotpotQA's answers, and gives them once any stage has had a hint."""
    monkeypatch.setenv("CEVOLVE_INDEX_DIR", str(tmp_path_factory.getbasetemp() / "indexes"))
    answers = {one.question.strip(): one.answer for part in hotpotqa.load(shared_data, sizes=SIZES) for one in part}

    def answer(body):
        question = re.search("Question: (.*)", body["messages"][-1][1])
        if "Hint" not in str(body["messages"]):
            return " unsure"
        if question and body["prefill"] == "Answer:":
            return f" {answers.get(question[1].strip())}"
        return f" Hint {zlib.crc32(str(body).encode())}"  # as with a real model, a new prompt changes all later stages

    with serving("org/Task-360M-Instruct", answer) as task, serving("org/Evolver-3B", evolve) as evolver:

        def run(*options):
            models = ["--port", task[0], "--evolver-port", evolver[0], "--temperature", 0, "--max-tokens", 60]
            data = ["--data-dir", shared_data, "--sizes", *SIZES, "--passage-chars", 80, "--out", tmp_path]
            return main([str(word) for word in (*models, *data, "--threads", 2, "--yes", *options)])

        run.asked, run.evolved = task[1], evolver[1]
        yield run


def test_the_methods_are_compared_at_equal_calls_and_no_request_reaches_a_server_twice(command, tmp_path):
    options = "--tasks", "hotpotqa", "--methods", "gepa", "mipro", "paper", "racing", "--calls", 400
    assert command(*options) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    lines, leads = results["summary"]["hotpotqa"], results["leads"]
    assert list(leads) == ["seed", "gepa", "mipro", "paper", "racing-best", "better-baseline"]
    assert leads["seed"]["pooled"]["interval"][0] > 0 and lines["gepa"]["score"] == lines["racing"]["score"] == 1
    assert leads["gepa"]["pooled"]["tokens"] == [lines[name]["per_answer"]["tokens"] for name in ("racing", "gepa")]
    assert all(0 < lines[name]["search"]["calls"] <= 400 for name in ("paper", "racing"))
    assert 0 < lines["gepa"]["search"]["calls"] <= 400 and 320 < lines["mipro"]["search"]["calls"] <= 440
    assert len(set(map(str, command.asked))) == len(command.asked)
    assert {body["temperature"] for body in command.asked} == {0} and all(one["temperature"] for one in command.evolved)

    sent, markdown = len(command.asked) + len(command.evolved), (tmp_path / "results.md").read_text()
    assert re.search(r"\| Its best member +\| \+0.0 ", markdown)
    (tmp_path / "hotpotqa/seed-0/racing").rename(tmp_path / "lost")
    assert command(*options) == 0
    assert len(command.asked) + len(command.evolved) == sent


def test_training_rows_show_whether_the_model_will_do_and_leave_the_test_set_unseen(command, shared_data, tmp_path):
    assert command("--tasks", "hover", "ifbench", "ifeval", "--methods", "seed", "--training-rows") == 0
    assert "training rows" in (tmp_path / "training-rows/results.md").read_text()
    assert len(command.asked) == 6 * (4 + 2 + 2)
    asked = "\n".join(body["messages"][-1][1] for body in command.asked)
    for load in (hover.load, ifbench.load, ifbench.load_ifeval):
        assert not any(
            text.strip() in asked for one in load(shared_data, sizes=SIZES).test for text in one.inputs().values()
        )
