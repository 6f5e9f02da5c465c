"""Replies that look like an empty account, a format error or an outage, and are none."""

import pytest

from benchmarks.server import error
from dspy_cevolve import Budget, ProviderError
from tests.support import quiz
from tests.support.providers import engines, lm_for, provider

SEED_ONLY = {"budget": Budget(rollouts=9), "valset": quiz.examples(0, 8)}
QUOTA = "You exceeded your current quota, please check your plan and billing details. For details, see: "
IN_FLIGHT = {
    "code": 402,
    "message": "This request would exceed your available credits given your current in-flight requests.",
    "metadata": {"reason": "in_flight_budget_exhausted"},
}
CLEARING = {
    "in flight": ("openrouter", "lm15", (402, {"error": IN_FLIGHT}, {"Retry-After": "0.01"})),
    "in flight, litellm": ("openrouter", "litellm", (402, {"error": IN_FLIGHT}, {"Retry-After": "0.01"})),
    "any 402 with a wait": ("openai", "lm15", error(402, "payment_required", headers={"Retry-After": "0.01"})),
    "tokens a minute": ("dashscope", "auto", error(429, "insufficient_quota", f"{QUOTA}error-code#token-limit")),
    "the same at an endpoint": ("openai", "lm15", error(429, "insufficient_quota", f"{QUOTA}error-code#token-limit")),
}


@pytest.mark.parametrize("case", CLEARING)
def test_a_limit_that_clears_is_waited_out(case):
    route, engine, fault = CLEARING[case]
    with provider(route, lambda n, body: fault if n == 0 else None) as server:
        run = quiz.run(lm_for(server, route, engine), **SEED_ONLY).run
    assert (run.failures, server.requests) == (0, 9)


@engines
@pytest.mark.parametrize("fault", [error(402, "x", "Insufficient credits"), error(429, "insufficient_quota", QUOTA)])
def test_an_empty_account_still_stops_the_run_at_once(fault, engine):
    with provider("openrouter", lambda n, body: fault) as server, pytest.raises(ProviderError, match="Add credit"):
        quiz.run(lm_for(server, "openrouter", engine), num_threads=1)
    assert server.requests == 1


@engines
def test_a_refusal_fails_its_rollout_once_and_is_paid_for(engine):
    model = "claude-sonnet-4-5"
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "content": []}
    refusal = 200, {**message, "stop_reason": "refusal", "usage": {"input_tokens": 412, "output_tokens": 0}}, None
    with provider("anthropic", lambda n, body: refusal if quiz.number_of(body) == 3 else None) as server:
        lm = lm_for(server, "anthropic", engine, model)
        run = quiz.run(lm, Budget(rollouts=9, dollars=1), valset=quiz.examples(0, 8), evolver_lm=lm).run
    stats = server.stats()
    assert (run.failures, server.requests, run.spend.unpriced_calls) == (1, 8, 0)
    assert "The model refused" in run.summary() and "failed to parse" not in run.summary()
    assert run.spend.tokens == stats.tokens + 412
    assert run.spend.dollars == pytest.approx((3 * (stats.input_tokens + 412) + 15 * stats.output_tokens) / 1e6)


@engines
def test_a_prompt_that_the_responses_api_rejects_inside_a_200_is_sent_twice_at_most(engine):
    problem = {"code": "invalid_prompt", "message": "Your prompt was flagged."}
    failed = {"id": "r", "object": "response", "created_at": 0, "model": "task", "status": "failed", "output": []}
    rejection = 200, {**failed, "error": problem, "usage": None}, None
    with quiz.serve(fault=lambda n, body: rejection if quiz.number_of(body) == 3 else None) as server:
        run = quiz.run(server.lm(engine=engine, model_type="responses"), **SEED_ONLY).run
    assert run.failures == 1 and "flagged" in run.summary()
    assert [quiz.number_of(body) for body in server.log].count(3) <= 2
