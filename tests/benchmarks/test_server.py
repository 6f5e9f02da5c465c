import threading
from concurrent.futures import ThreadPoolExecutor

import dspy
import pytest

from benchmarks.server import Server, ServerProcess, error, text_of

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("model_type", ["chat", "responses"])
def test_a_reply_is_cut_at_max_tokens_and_counted(model_type):
    with Server(lambda body: text_of(body).upper(), log="bodies") as server, dspy.track_usage() as usage:
        response = server.lm(model_type=model_type, max_tokens=2)("twelve chars")
    assert response in (["TWELVE C"], [{"text": "TWELVE C"}])
    stats = server.stats()
    assert (stats.requests, stats.input_tokens, stats.output_tokens, stats.by_model) == (1, 3, 2, {"task": 1})
    assert usage.get_total_tokens()["openai/task"]["total_tokens"] == 5
    assert [text_of(body) for body in server.log] == ["twelve chars"]


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (error(401, "invalid_api_key"), dspy.LMAuthError),
        (error(429, "rate_limit_exceeded"), dspy.LMRateLimitError),
        ("drop", dspy.LMTransportError),
        ("hang", dspy.LMTransportError),
    ],
)
def test_a_fault_reaches_the_client_and_the_next_request_is_served(fault, raised):
    with Server(lambda body: "fine", fault=lambda n, body: fault if n == 0 else None) as server:
        with pytest.raises(raised):
            server.lm(num_retries=0, timeout=0.2 if fault == "hang" else 30)("first")
        assert server.lm()("second") == ["fine"]
        assert (server.stats().requests, server.stats().served) == (2, 1)


def test_requests_are_served_at_the_same_time():
    together = threading.Barrier(8, timeout=30)
    with Server(lambda body: str(together.wait()), latency=lambda body: 0.01) as server, ThreadPoolExecutor(8) as pool:
        list(pool.map(server.lm(), "abcdefgh"))
    assert server.stats().peak_concurrency == 8
    assert server.stats().busy_seconds >= 0.08


def test_a_server_runs_in_a_child_process(tmp_path, monkeypatch):
    (tmp_path / "echo_server.py").write_text(
        "from benchmarks.server import Server\ndef make(text): return Server(lambda body: text)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with ServerProcess("echo_server:make", text="from afar") as server:
        assert server.lm()("hello") == ["from afar"]
        assert server.stats().requests == 1
