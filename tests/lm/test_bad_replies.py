"""Whether a failure concerns one request or all, and whether it passes, is told from how the provider behaves."""

import time
from functools import cache

import dspy
import pytest

from benchmarks.bad_replies import LASTING, OF_ONE_EXAMPLE, PASSING
from benchmarks.server import error, text_of
from dspy_cevolve import Budget, Consensus, ProviderError
from dspy_cevolve.aggregators import Select
from dspy_cevolve.lm import backoff
from tests.support import quiz
from tests.support.clean import clean
from tests.support.providers import engines, lm_for, provider

SEED_ONLY = {"budget": Budget(rollouts=9), "valset": quiz.examples(0, 8)}
TOKEN_RATE = "This request would exceed the rate limit for your organization of 50,000 input tokens per minute."


def hitting(number, fault):
    return lambda n, body: fault if body["model"] == "task" and quiz.number_of(body) == number else None


def words_of(fault):
    return fault[1]["error"]["message"]


@engines
@pytest.mark.parametrize("route", ["openai", "openrouter"])
@pytest.mark.parametrize("case", PASSING)
def test_a_reply_that_is_no_answer_is_asked_for_again(case, route, engine):
    with provider(route, lambda n, body: PASSING[case] if n == 2 else None) as server:
        run = quiz.run(lm_for(server, route, engine), **SEED_ONLY).run
    assert (run.spend.calls, server.requests, run.failures) == (9, 9, 0)
    assert server.log.count(server.log[2]) == 2


@engines
@pytest.mark.parametrize("route", ["anthropic", "gemini"])
@pytest.mark.parametrize("case", ["empty object", "html"])
def test_so_it_is_in_other_protocols(case, route, engine):
    with provider(route, lambda n, body: PASSING[case] if n == 2 else None) as server:
        run = quiz.run(lm_for(server, route, engine), **SEED_ONLY).run
    assert (server.requests, run.failures, server.log.count(server.log[2])) == (9, 0, 2)


@engines
def test_such_replies_leave_the_ensemble_as_it_would_be(engine):
    faults = list(PASSING.values())
    with quiz.serve(fault=lambda n, body: faults[n // 8 % len(faults)] if n % 8 == 0 else None) as server:
        ensemble = quiz.run(server.lm(engine=engine))
    assert quiz.outcome(ensemble) == clean().outcome
    assert ensemble.run.spend.calls == server.requests > server.stats().served + len(faults)


@engines
@pytest.mark.parametrize("case", ["empty object", "502 inside a 200"])
def test_so_it_is_on_openais_responses_route(case, engine):
    with quiz.serve(fault=lambda n, body: PASSING[case] if n == 2 else None) as server:
        run = quiz.run(server.lm(engine=engine, model_type="responses"), **SEED_ONLY).run
    assert (server.requests, run.failures, server.log.count(server.log[2])) == (9, 0, 2)


@pytest.mark.parametrize("status", [400, 403, 424, 498])
def test_a_refusal_that_does_not_come_again_is_no_wrong_answer(status):
    with quiz.serve(fault=lambda n, body: error(status, "upstream_error") if n == 2 else None) as server:
        run = quiz.run(server.lm(), **SEED_ONLY).run
    assert run.failures == 0 and 9 <= server.requests <= 10


def test_waiting_out_a_busy_server_casts_no_doubt_on_the_request():
    faults = [error(503, "overloaded")] * 12 + [error(500, "server_error")]
    with quiz.serve(fault=lambda n, body: faults.pop(0) if n >= 2 and faults else None) as server:
        run = quiz.run(server.lm(), num_threads=1, **SEED_ONLY).run
    assert (run.failures, server.stats().served) == (0, 8)  # no control request was paid for


def test_an_answer_that_is_empty_is_the_models_own():
    with quiz.serve(reply=lambda body: "" if quiz.number_of(body) == 3 else quiz.reply(body)) as server:
        run = quiz.run(server.lm(), **SEED_ONLY).run
    assert run.failures == 1
    assert max(quiz.requests(server).values()) == 1


@engines
@pytest.mark.parametrize(("number", "threads"), [(0, 1), (3, 4)])
@pytest.mark.parametrize("case", OF_ONE_EXAMPLE)
def test_an_example_that_always_fails_is_named_and_the_others_are_scored(case, number, threads, engine):
    with quiz.serve(fault=hitting(number, OF_ONE_EXAMPLE[case])) as server:
        run = quiz.run(server.lm(engine=engine), num_threads=threads, **SEED_ONLY).run
    assert run.failures == 1
    assert f"q{number}?" in run.summary() and words_of(OF_ONE_EXAMPLE[case]) in run.summary()
    assert run.spend.calls == server.requests <= 8 + 8


@engines
@pytest.mark.parametrize(
    "fault",
    [
        (403, {"error": {"message": "Flagged", "metadata": {"flagged_input": "my credit balance is too low"}}}, None),
        (400, {"error": {"message": "Failed to call a function", "failed_generation": "limit: 0 EUR"}}, None),
    ],
    ids=["flagged input", "failed generation"],
)
def test_an_input_that_an_error_quotes_is_not_taken_for_the_providers_words(fault, engine):
    with quiz.serve(fault=hitting(3, fault)) as server:
        assert quiz.run(server.lm(engine=engine), **SEED_ONLY).run.failures == 1


@cache
def with_an_example_that_does_not_fit():
    with quiz.serve(fault=hitting(3, error(400, "context_length_exceeded"))) as server:
        return quiz.outcome(quiz.run(server.lm())), server.requests


@pytest.mark.parametrize("case", OF_ONE_EXAMPLE)
def test_the_search_goes_on_and_soon_stops_asking_twice(case):
    outcome, requests = with_an_example_that_does_not_fit()
    with quiz.serve(fault=hitting(3, OF_ONE_EXAMPLE[case])) as server:
        ensemble = quiz.run(server.lm(), num_threads=1)
    assert quiz.outcome(ensemble) == outcome
    assert ensemble.run.failures > 1 and len(ensemble.members) > 1
    assert server.requests <= requests + 8


@pytest.mark.parametrize("fault", ["hang", "drop", error(429, "too_many_tokens"), PASSING["empty object"]], ids=str)
def test_any_other_fault_that_stays_with_one_example_does_not_block_the_run(fault, monkeypatch):
    monkeypatch.setattr(backoff, "PATIENCE", 2.0)
    with quiz.serve(fault=hitting(3, fault)) as server:
        run = quiz.run(server.lm(timeout=1.0), **SEED_ONLY).run
    assert run.failures == 1 and "q3?" in run.summary()


@pytest.mark.parametrize("threads", [1, 16])
def test_outages_that_look_like_a_bad_example_change_nothing(threads):
    """Each is longer than the streak after which a request is doubted."""
    with quiz.serve(fault=lambda n, body: OF_ONE_EXAMPLE["500"] if n % 90 >= 70 or n % 13 == 0 else None) as server:
        ensemble = quiz.run(server.lm(), num_threads=threads)
    assert quiz.outcome(ensemble) == clean().outcome


@engines
@pytest.mark.parametrize("case", LASTING)
def test_a_fault_of_every_request_stops_the_run_at_once_in_the_providers_words(case, engine):
    with quiz.serve(fault=lambda n, body: LASTING[case]) as server, pytest.raises(ProviderError) as raised:
        quiz.run(server.lm(engine=engine), num_threads=1)
    assert words_of(LASTING[case]) in str(raised.value)
    assert server.requests <= 2


@pytest.mark.parametrize(("threads", "engine"), [(1, "lm15"), (16, "litellm")])
def test_a_billing_limit_in_mid_run_scores_nothing_and_the_run_resumes(threads, engine, tmp_path):
    limit = 120
    with quiz.serve(fault=lambda n, body: LASTING["400 billing limit"] if n >= limit else None) as server:
        with pytest.raises(ProviderError, match=r"(?s)Billing hard limit.*resumes") as raised:
            quiz.run(server.lm(engine=engine), log_dir=tmp_path, num_threads=threads)
        assert server.requests <= limit + threads + 2
        assert raised.value.ensemble.members and raised.value.ensemble.run.failures == 0
        limit = 10_000
        assert quiz.outcome(quiz.run(server.lm(engine=engine), log_dir=tmp_path)) == clean().outcome


def test_an_engine_that_is_broken_is_tried_three_times():
    class Broken:
        attempts = 0

        def complete(self, request):
            Broken.attempts += 1
            raise RuntimeError("Out of memory.")

    with pytest.raises(ProviderError, match="Out of memory"):
        quiz.run(dspy.LM("local/broken", engine=Broken(), cache=False), num_threads=1)
    assert Broken.attempts == 3


RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.3s"}
EXHAUSTED = {"error": {"code": 429, "message": "Quota.", "status": "RESOURCE_EXHAUSTED", "details": [RETRY_INFO]}}
WAITS = [
    ("gemini", (429, EXHAUSTED, None)),
    ("openai", (429, [EXHAUSTED], None)),
    ("groq", error(429, "rate_limit_exceeded", headers={"Retry-After": "0.3"})),
    ("anthropic", error(529, "overloaded_error", headers={"Retry-After": "0.3"})),
]


@engines
@pytest.mark.parametrize(("route", "busy"), WAITS, ids=[route for route, _ in WAITS])
def test_a_wait_in_the_body_or_a_header_is_honoured(route, busy, engine):
    arrivals = []

    def fault(n, body):
        arrivals.append(time.monotonic())
        return busy if n == 2 else None

    with provider(route, fault) as server:
        quiz.run(lm_for(server, route, engine), num_threads=1, **SEED_ONLY)
    assert arrivals[3] - arrivals[2] >= 0.3


TOO_LARGE = {
    "413": error(413, "rate_limit_exceeded", "Request too large for model on tokens per minute (TPM): Limit 6000."),
    "429": error(429, "rate_limit_exceeded", "Request too large for gpt-4o on tokens per min (TPM): Limit 30000."),
    "context": error(400, "context_length_exceeded", "The maximum context length is 8192 tokens."),
    "no code": (400, {"object": "error", "message": "The prompt is longer than the model's length."}, None),
}


@engines
@pytest.mark.parametrize("case", TOO_LARGE)
def test_an_evolver_request_that_is_too_large_is_shortened_or_else_quoted(case, engine):
    def run_with(limit):
        def fault(n, body):
            return TOO_LARGE[case] if body["model"] == "evolver" and len(text_of(body)) > limit else None

        with quiz.serve(fault=fault) as server:
            run = quiz.run(server.lm(engine=engine), Budget(rollouts=80), strategy="paper", num_islands=1).run
        return run, [len(text_of(body)) for body in server.log if body["model"] == "evolver"]

    run, sizes = run_with(200)
    words = TOO_LARGE[case][1].get("message") or words_of(TOO_LARGE[case])
    assert words[:30] in run.summary() and len(run.lineage) == 1
    assert len(run_with(sizes[0] - 1)[0].lineage) > 1


def choose(server, route, engine):
    predictions = [dspy.Prediction(answer=text) for text in ("red", "green and blue", "green or blue")]
    return Select(lm=lm_for(server, route, engine))({"question": "q1?"}, predictions).answer


@engines
@pytest.mark.parametrize("case", TOO_LARGE)
def test_select_falls_back_if_its_request_does_not_fit(case, engine):
    with provider("openai", lambda n, body: TOO_LARGE[case]) as server:
        assert choose(server, "openai", engine).startswith("green")
    assert server.requests == 1


@engines
def test_select_waits_out_a_limit_on_tokens_per_minute(engine):
    with provider("anthropic", lambda n, body: error(429, "rate_limit_error", TOKEN_RATE) if n < 2 else None) as server:
        choose(server, "anthropic", engine)
    assert (server.requests, server.stats().served) == (3, 1)


def test_select_does_not_keep_a_caller_waiting_for_hours():
    with quiz.serve(fault=lambda n, body: error(429, "quota", headers={"Retry-After": "43200"})) as server:
        with pytest.raises(dspy.LMRateLimitError):  # an ensemble then decides by word overlap
            choose(server, "openai", "lm15")
        assert server.requests == 1


def test_select_in_an_ensemble_still_raises_for_a_wrong_key():
    members = [dspy.Predict(dspy.Signature("question -> answer", f"Be {word}.")) for word in ("brief", "bold")]

    def fault(n, body):
        return error(401, "invalid_api_key") if "<candidate" in text_of(body) else None

    server = quiz.serve(reply=lambda body: f"<answer>{text_of(body).count('brief')}</answer>", fault=fault)
    with server, dspy.context(lm=server.lm()), pytest.raises(dspy.LMAuthError):
        Consensus(members, "select")(question="q1?")
