"""What the command sends to a provider or an endpoint, and what it keeps when one stops it."""

import os
import signal
from pathlib import Path

import dspy
import pytest

from benchmarks.bad_replies import LASTING
from benchmarks.server import Server
from dspy_cevolve import Consensus, load_run
from dspy_cevolve.cli.task.load_code import load_code
from dspy_cevolve.cli.task.predict_config import read_config
from tests.cli import shop

ENSEMBLE = Path("tickets-run", "ensemble.json")
pytestmark = pytest.mark.usefixtures("without_report")


@pytest.fixture
def optimize(cevolve, tmp_path):
    shop.write_labelled(tmp_path / "tickets.csv", 40)
    return lambda *options: cevolve("optimize", "tickets.csv", *shop.SIGNATURE, *options)


class Listing(Server):
    """Lists its models, if it is given any."""

    ids = ()

    def _answer(self, path, raw):
        if path == "/v1/models" and self.ids:
            return 200, {"data": [{"id": name} for name in self.ids]}, None
        return super()._answer(path, raw)


@pytest.mark.parametrize(
    ("name", "listed", "sent", "limit"),
    [
        ("llama3.2:3b", (), "llama3.2:3b", "max_tokens"),
        ("Qwen/Qwen3-8B", (), "Qwen/Qwen3-8B", "max_tokens"),
        ("openai/gpt-oss-20b", (), "openai/gpt-oss-20b", "max_tokens"),
        ("openai/gpt-4.1", ("openai/gpt-4.1",), "openai/gpt-4.1", "max_tokens"),
        ("openai/gpt-oss-20b", ("gpt-oss-20b",), "gpt-oss-20b", "max_tokens"),
        ("openai/task", (), "task", "max_tokens"),
        ("gpt-5-mini", (), "gpt-5-mini", "max_completion_tokens"),
    ],
)
def test_an_endpoint_gets_the_id_and_the_reply_limit_that_it_knows(name, listed, sent, limit, cevolve, tmp_path):
    (tmp_path / "new.csv").write_text("text\nAbout my invoice\n")
    Consensus([dspy.Predict("text -> label")]).save("ensemble.json")
    with Listing(shop.reply, log="bodies") as server:
        server.ids = listed
        model = ("--model", name, "--endpoint", server.url, "--tokens", 50_000)
        assert cevolve("predict", "ensemble.json", "new.csv", *shop.SIGNATURE, *model).code == 0
    [body] = server.log
    assert (body["model"], [key for key in body if key.startswith("max_")]) == (sent, [limit])


@pytest.mark.parametrize("name", ["llama3.2", "openai/gpt-4.1"])
def test_the_loading_code_sends_what_the_command_sent(name, optimize, monkeypatch):
    configured, names = {}, {}
    monkeypatch.setattr(dspy, "configure", configured.update)
    with Listing(shop.reply, log="bodies") as server:
        server.ids = (name,)
        assert optimize("--model", name, "--endpoint", server.url, "--calls", 60, "--reply-tokens", 99).code == 0
        exec(load_code(ENSEMBLE.parent, load_run(ENSEMBLE.parent), read_config(ENSEMBLE)), names)
        server.log.clear()
        with dspy.context(**configured):
            names["ensemble"](text=f"About my invoice from {server.url}")
    assert {(body["model"], body.get("max_tokens")) for body in server.log} == {(name, 99)}


def test_a_dollar_cap_works_with_openais_reasoning_models(optimize, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "loopback")
    done = optimize("--model", "openai/gpt-5-mini", "--dollars", 5, "--calls", 60, "--json")
    assert done.code == 0
    assert 0 < done.json["spend"]["dollars"] <= 5
    assert {body["max_output_tokens"] for body in server.log} == {16_000}


@pytest.mark.parametrize(
    ("stop", "code", "words"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGTERM), 130, "Interrupted"),
        (lambda: LASTING["402 inside a 200"], 3, "Insufficient credits"),
    ],
    ids=["SIGTERM", "no credit"],
)
def test_whatever_stops_the_search_leaves_an_ensemble_and_the_command_resumes(stop, code, words, optimize, server):
    options = ("--model", "task", "--endpoint", server.url, "--calls", 100, "--threads", 1)
    server.fault = lambda n, body: stop() if n == 40 else None
    stopped = optimize(*options)
    assert stopped.code == code
    assert words in stopped.err and f"The best ensemble so far is in {ENSEMBLE}." in stopped.err
    assert Consensus.from_file(ENSEMBLE, dspy.Predict("text -> label")).members
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert optimize(*options, "--json").json["spend"]["calls"] == server.requests <= 100
