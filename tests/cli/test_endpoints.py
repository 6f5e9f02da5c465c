"""Which id, path and reply limit an `--endpoint` is sent, and what is saved of its address."""

from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

import dspy
import pytest

from benchmarks.server import Server, error
from dspy_cevolve import ConfigError, Consensus
from dspy_cevolve.cli.task.models import Model, check_saved_endpoint
from dspy_cevolve.cli.task.predict_config import PredictConfig
from tests.cli import shop
from tests.support.providers import AnthropicServer

pytestmark = pytest.mark.quick
TOKEN = "hunterhuntertwo"
WRONG_LIMIT = (
    "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
)


@pytest.fixture
def predict(cevolve, tmp_path):
    (tmp_path / "new.csv").write_text("text\nAbout my invoice\nAbout my parcel\n")
    Consensus([dspy.Predict("text -> label")]).save("ensemble.json")
    command = ("predict", "ensemble.json", "new.csv", *shop.SIGNATURE, "--threads", 1)
    return lambda model, url, *options: cevolve(*command, "--model", model, "--endpoint", url, *options)


def listing(kind, name):
    class Listing(kind):
        def _answer(self, path, raw):
            return (200, {"data": [{"id": name}]}, None) if path == "/v1/models" else super()._answer(path, raw)

    return Listing(shop.reply, log="bodies")


def test_a_deployment_that_wants_max_completion_tokens_gets_the_limit_under_that_name(predict, server):
    server.fault = lambda n, body: error(400, "unsupported_parameter", WRONG_LIMIT) if "max_tokens" in body else None
    assert predict("support-bot", server.url, "--reply-tokens", 99).code == 0
    assert [body.get("max_completion_tokens") for body in server.log] == [None, 99, 99]
    assert set(server.stats().by_model) == {"support-bot"}


@pytest.mark.parametrize("name", ["anthropic/claude-opus-4.1", "azure/gpt-4.1", "ollama/qwen3"])
def test_an_id_that_the_gateway_lists_is_sent_whole(name, predict):
    with listing(Server, name) as server:
        assert predict(name, server.url).code == 0
    assert server.stats().by_model == {name: 2}


def test_a_server_that_speaks_anthropics_protocol_is_still_asked_in_it(predict):
    with listing(AnthropicServer, "claude-opus-4-1") as server:
        assert predict("anthropic/claude-opus-4-1", server.url).code == 0
    assert server.stats().by_model == {"claude-opus-4-1": 2}


def test_an_address_without_v1_works_for_ollama_and_otherwise_the_error_says_to_add_it(predict, server):
    bare = server.url.removesuffix("/v1")
    failed = predict("qwen3", bare)
    assert failed.code != 0 and "need /v1 added" in failed.err
    assert predict("ollama_chat/qwen3", bare, "--overwrite").code == 0
    assert server.stats().by_model == {"qwen3": 2}


@pytest.mark.parametrize(
    ("host", "is_used"),
    [("localhost", True), ("[::1]", True), ("10.1.2.3", True), ("gpu-box", True), ("llm.example", False)],
)
def test_a_file_alone_sends_no_row_out_of_the_private_network(host, is_used):
    """Only the decision is made here; nothing is contacted."""
    model = Model("task", url := f"http://{host}:8000/v1")
    check_saved_endpoint(model, Namespace(endpoint=url, api_key_env=None))
    assert PredictConfig(None, model).predict_options() == ("" if is_used else f" --endpoint {url}")
    with nullcontext() if is_used else pytest.raises(ConfigError, match=f"add --endpoint {url}"):
        check_saved_endpoint(model, Namespace(endpoint=None, api_key_env=None))


def test_a_token_in_the_path_is_saved_nowhere_and_predict_asks_for_it(cevolve, tmp_path):
    class Gateway(Server):
        def _answer(self, path, raw):
            if b"case 3\\n" in raw:
                return error(400, "bad_request", f"Cannot POST {path}")
            return super()._answer(path.removeprefix(f"/{TOKEN}"), raw)

    shop.write_labelled(tmp_path / "tickets.csv", 40)
    (tmp_path / "new.csv").write_text("text\nAbout my invoice\n")
    with Gateway(shop.reply) as server:
        endpoint = ("--endpoint", server.url.replace("/v1", f"/{TOKEN}/v1"))
        done = cevolve("optimize", "tickets.csv", *shop.SIGNATURE, "--model", "task", *endpoint, "--calls", 90)
        assert done.code == 0 and Path("tickets-run/report.html").exists()
        refused = cevolve("predict", "tickets-run", "new.csv")
        assert refused.code != 0 and "--endpoint" in refused.err
        assert cevolve("predict", "tickets-run", "new.csv", *endpoint).code == 0
    saved = {path.name: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert any(b"Cannot POST /[key]/v1" in content for content in saved.values())
    assert [name for name, content in saved.items() if TOKEN.encode() in content] == []
