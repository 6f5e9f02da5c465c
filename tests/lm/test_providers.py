"""Providers' faults, in the formats that OpenAI and Anthropic document."""

import socket
import time
from itertools import pairwise

import pytest

from benchmarks.server import connect, error
from dspy_cevolve import Budget, ProviderError, load_run
from dspy_cevolve.lm import backoff
from tests.support import quiz
from tests.support.clean import clean
from tests.support.providers import AnthropicServer, engines, lm_for, provider

SMALL = Budget(rollouts=30)


def openai(status, kind, code, message):
    return "openai", (status, {"error": {"message": message, "type": kind, "param": None, "code": code}}, None)


def anthropic(status, kind, message):
    body = {"type": "error", "error": {"type": kind, "message": message}, "request_id": "req_1"}
    return "anthropic", (status, body, None)


INVALID = "invalid_request_error"
TOKEN_RATE = "This request would exceed the rate limit for your organization of 50,000 input tokens per minute."
TOO_LARGE = "Request too large for gpt-4o in organization org-1 on tokens per min (TPM): Limit 30000, Requested 45000."
PASSING = {
    "openai 429": openai(429, "requests", "rate_limit_exceeded", "Rate limit reached for requests"),
    "openai 500": openai(500, "server_error", None, "The server had an error while processing your request."),
    "openai 503": openai(503, "server_error", None, "The engine is currently overloaded."),
    "a gateway's 502": ("openai", (502, "Bad Gateway", None)),
    "a dropped connection": ("openai", "drop"),
    "anthropic 429": anthropic(429, "rate_limit_error", TOKEN_RATE),
    "anthropic 409": anthropic(409, "conflict_error", "Conflict"),
    "anthropic 500": anthropic(500, "api_error", "Internal server error"),
    "anthropic 529": anthropic(529, "overloaded_error", "Overloaded"),
}
FATAL = {
    "openai key": (openai(401, INVALID, "invalid_api_key", "Incorrect API key provided"), "Check the API key"),
    "openai model": (openai(404, INVALID, "model_not_found", "The model `task` does not exist"), "model's name"),
    "openai quota": (openai(429, "insufficient_quota", "insufficient_quota", "You exceeded your quota"), "Add credit"),
    "openai limit": (openai(429, "tokens", "project_spend_limit_exceeded", "Spend limit reached"), "Add credit"),
    "openai option": (openai(400, INVALID, "unsupported_parameter", "Unsupported parameter: 'stop'"), "arguments"),
    "anthropic key": (anthropic(401, "authentication_error", "invalid x-api-key"), "Check the API key"),
    "anthropic rights": (anthropic(403, "permission_error", "No permission"), "permissions"),
    "anthropic model": (anthropic(404, "not_found_error", "model: task"), "model's name"),
    "anthropic billing": (anthropic(402, "billing_error", "There is an issue with your billing"), "Add credit"),
    "anthropic credit": (anthropic(400, INVALID, "Your credit balance is too low to access the API."), "Add credit"),
    "anthropic limit": (anthropic(400, INVALID, "You have reached your specified API usage limits."), "Add credit"),
}
OF_ONE_REQUEST = {
    "openai context": openai(400, INVALID, "context_length_exceeded", "The maximum context length is 8192 tokens."),
    "an overflow with no code": openai(400, "BadRequestError", None, "The prompt is longer than the model's length."),
    "openai size": openai(429, "tokens", "rate_limit_exceeded", TOO_LARGE),
    "anthropic context": anthropic(400, INVALID, "prompt is too long: 250000 tokens > 200000 maximum"),
    "anthropic size": anthropic(413, "request_too_large", "Request exceeds the maximum allowed number of bytes."),
}


@engines
@pytest.mark.parametrize("case", PASSING)
def test_a_passing_fault_is_retried_once_and_is_no_wrong_answer(case, engine):
    name, fault = PASSING[case]
    with provider(name, lambda n, body: fault if n == 2 else None) as server:
        estimate = quiz.run(lm_for(server, name, engine), action="estimate")
    assert (estimate.spent.calls, server.requests, server.stats().served) == (9, 9, 8)


@engines
@pytest.mark.parametrize("case", FATAL)
def test_a_refusal_ends_the_run_at_its_first_request(case, engine):
    (name, fault), advice = FATAL[case]
    with provider(name, lambda n, body: fault) as server, pytest.raises(ProviderError, match=advice) as raised:
        quiz.run(lm_for(server, name, engine), num_threads=1)
    assert server.requests == 1
    assert f"task model {name}/task refused" in str(raised.value)


@engines
@pytest.mark.parametrize("case", OF_ONE_REQUEST)
def test_an_example_that_does_not_fit_fails_alone(case, engine):
    name, fault = OF_ONE_REQUEST[case]
    with provider(name, lambda n, body: fault if quiz.number_of(body) == 3 else None) as server:
        valset = quiz.examples(0, 8)
        run = quiz.run(lm_for(server, name, engine), Budget(rollouts=9), valset=valset).run
    assert server.requests <= 8 + 2 * (case == "an overflow with no code")  # a second try, and a control request
    assert run.failures == 1
    assert [case.inputs for case in run.cases if case.seed_answer == ""] == ["question: q3?"]


def test_a_wrong_key_costs_at_most_the_first_few_requests_at_64_threads():
    with quiz.serve(fault=lambda n, body: error(401, "invalid_api_key")) as server, pytest.raises(ProviderError):
        quiz.run(server.lm(), num_threads=64)
    assert server.requests <= 8


def test_an_evolver_that_refuses_is_named_and_can_be_replaced(tmp_path):
    def fault(n, body):
        return error(404, "model_not_found") if body["model"] == "evlover" else None

    with quiz.serve(fault=fault) as server:
        with pytest.raises(ProviderError, match="evolver model openai/evlover"):
            quiz.run(server.lm(), evolver_lm=server.lm("evlover"), log_dir=tmp_path)
        assert quiz.outcome(quiz.run(server.lm(), log_dir=tmp_path)) == clean().outcome


@pytest.mark.parametrize("threads", [1, 64])
def test_faults_in_a_tenth_of_requests_and_an_outage_change_nothing(threads):
    faults = [PASSING[name][1] for name in ("openai 429", "openai 500", "a dropped connection")]
    outage = []

    def fault(n, body):
        if n >= 60:
            outage.append(time.monotonic())
            if outage[-1] - outage[0] < 7.5 * backoff.LONGEST_WAIT:  # as a minute is to the real waits
                return PASSING["openai 503"][1]
        return faults[n // 10 % 3] if n % 10 == 0 else None

    with quiz.serve(fault=fault) as server:
        ensemble = quiz.run(server.lm(), num_threads=threads)
    assert quiz.outcome(ensemble) == clean().outcome
    assert server.stats().served == clean().requests.total() < server.requests == ensemble.run.spend.calls


def test_retry_after_holds_back_every_request():
    arrivals = []

    def fault(n, body):
        arrivals.append(time.monotonic())
        return error(429, "rate_limit_exceeded", headers={"Retry-After": "0.3"}) if n == 2 else None

    with quiz.serve(fault=fault) as server:
        quiz.run(server.lm(), action="estimate", num_threads=1)
    assert arrivals[3] - arrivals[2] >= 0.3


def test_a_retry_after_of_a_day_ends_the_run():
    fault = error(429, "rate_limit_exceeded", headers={"Retry-After": "86400"})
    with quiz.serve(fault=lambda n, body: fault) as server, pytest.raises(ProviderError, match="wait of 86400 s"):
        quiz.run(server.lm())


def test_concurrency_backs_off_to_what_the_server_takes(monkeypatch):
    def fault(n, body):
        return error(429, "rate_limit_exceeded") if server.stats().active > 4 else None

    with quiz.serve(fault=fault, latency=lambda body: 0.02) as server:
        quiz.run(server.lm(), Budget(rollouts=130), valset=quiz.examples(0, 120), num_threads=64)
    stats = server.stats()
    assert 0 < stats.requests - stats.served < stats.served


def test_an_outage_is_probed_by_one_request_at_a_time_with_growing_waits(monkeypatch):
    monkeypatch.setattr(backoff, "PATIENCE", 0.6)
    arrivals = []

    def fault(n, body):
        if n >= 8:
            arrivals.append(time.monotonic())
            return PASSING["openai 503"][1]

    with quiz.serve(fault=fault) as server, pytest.raises(ProviderError, match="every request has failed"):
        quiz.run(server.lm(), Budget(rollouts=2000), valset=quiz.examples(0, 200), num_threads=64)
    assert len(arrivals) <= 64 + 6 + 6 + 0.6 / (0.75 * backoff.LONGEST_WAIT) + 1
    assert sum(later - earlier >= 0.75 * backoff.FIRST_WAIT for earlier, later in pairwise(arrivals)) >= 2


def test_after_an_outage_that_lasts_the_run_resumes_with_nothing_lost(monkeypatch, tmp_path):
    monkeypatch.setattr(backoff, "PATIENCE", 0.2)
    down = True
    with quiz.serve(fault=lambda n, body: PASSING["openai 503"][1] if down and n >= 120 else None) as server:
        with pytest.raises(ProviderError, match=r"(?s)is unavailable.*overloaded.*same call resumes") as raised:
            quiz.run(server.lm(), log_dir=tmp_path)
        assert raised.value.ensemble.run.spend.calls == load_run(tmp_path).spend.calls == server.requests
        assert load_run(tmp_path).stop_reason is None
        down = False
        assert quiz.outcome(quiz.run(server.lm(), log_dir=tmp_path)) == clean().outcome
    assert server.stats().served == clean().requests.total()


@engines
def test_an_address_where_nothing_listens_is_given_up_soon(monkeypatch, engine):
    monkeypatch.setattr(backoff, "PATIENCE_UNREACHED", 0.02)
    monkeypatch.setattr(backoff, "PATIENCE", 5)
    with socket.socket() as bound, pytest.raises(ProviderError, match="check api_base"):
        bound.bind(("127.0.0.1", 0))
        quiz.run(connect(f"http://127.0.0.1:{bound.getsockname()[1]}/v1", engine=engine))


@engines
def test_a_request_that_hangs_times_out_and_is_sent_again(engine):
    with quiz.serve(fault=lambda n, body: "hang" if n == 2 else None) as server:
        estimate = quiz.run(server.lm(timeout=0.5, engine=engine), action="estimate")
        assert server.log.count(server.log[2]) >= 2
    assert (estimate.spent.calls, estimate.spent.rollouts) == (server.requests, 8)


def test_thinking_is_reserved_on_top_of_max_tokens_for_claude():
    def reply(body):
        return quiz.reply(body).ljust(4 * body["max_tokens"])

    with AnthropicServer(reply, latency=lambda body: 0.02, log="bodies") as server:
        lm = server.lm("anthropic/claude-sonnet-4-5", max_tokens=60, reasoning_effort="low")
        quiz.run(lm, Budget(tokens=12_000), num_threads=64)
    assert server.log[0]["max_tokens"] > 1000
    assert 0 < server.stats().tokens <= 12_000
