"""Caps hold whatever a server reports of its tokens, and prices are litellm's."""

import datetime
import time

import dspy
import pytest

from benchmarks.bad_replies import with_reasoning, with_usage
from benchmarks.server import text_of
from dspy_cevolve import Budget, BudgetError
from dspy_cevolve._util.dspy_internals import load_litellm
from dspy_cevolve.lm.pricing import Pricing
from tests.support import quiz
from tests.support.providers import engines, lm_for, provider

CAP = 30_000
ZEROS = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
SEED_ONLY = {"budget": Budget(rollouts=9), "valset": quiz.examples(0, 8)}


@engines
@pytest.mark.parametrize("usage", [ZEROS, None], ids=["zeros", "missing"])
def test_usage_that_is_not_reported_is_estimated_and_the_budget_is_still_used(usage, engine):
    with quiz.serve(fault=lambda n, body: with_usage(server, body, usage)) as server:
        run = quiz.run(server.lm(max_tokens=2_000, engine=engine), Budget(tokens=CAP)).run
    assert 0.4 * CAP < server.stats().tokens <= run.spend.tokens <= CAP
    assert "openai/task reports no token usage" in run.summary()


@engines
def test_a_blocked_reply_is_paid_for(engine):
    usage = {"promptTokenCount": 150, "candidatesTokenCount": 50, "totalTokenCount": 200}
    blocked = 200, {"candidates": [{"finishReason": "RECITATION", "index": 0}], "usageMetadata": usage}, None

    def fault(n, body):
        return blocked if body["model"] == "task" and quiz.number_of(body) % 3 == 0 else None

    with provider("gemini", fault) as server:
        run = quiz.run(lm_for(server, "gemini", engine), Budget(tokens=CAP)).run
    stats = server.stats()
    assert stats.requests > stats.served and run.failures
    assert run.spend.tokens == stats.tokens + 200 * (stats.requests - stats.served) <= CAP


@engines
@pytest.mark.parametrize(("model", "cap"), [("xai/grok-4", 20_000), ("openai/unheard-of", 90_000)])
def test_reasoning_outside_the_reply_limit_is_counted_and_reserved_for(model, cap, engine):
    """For the second model it sets in once the plan is made, with many requests in flight."""

    def fault(n, body):
        time.sleep(0.02)
        return with_reasoning(server, body, 3_000 if "grok" in model or n >= 7 else 0)

    with quiz.serve(fault=fault) as server:
        lm = server.lm(model, max_tokens=60, engine=engine)
        run = quiz.run(lm, Budget(tokens=cap), num_threads=64, valset=quiz.examples(0, 40)).run
    assert cap / 2 < server.stats().tokens == run.spend.tokens <= cap


@engines
@pytest.mark.parametrize("context", [1_000, 100_000])
def test_a_server_that_cuts_long_prompts_gets_a_warning(context, engine, caplog):
    def fault(n, body):
        read = min(context, len(text_of(body)) // 4)
        return with_usage(server, body, {"prompt_tokens": read, "completion_tokens": 5, "total_tokens": read + 5})

    student = dspy.Predict(dspy.Signature("question -> answer", "Answer with one letter, please. " * 450))
    with quiz.serve(fault=fault) as server:
        run = quiz.run(server.lm(engine=engine), student=student, max_instruction_chars=20_000, **SEED_ONLY).run
    assert caplog.text.count("far fewer prompt tokens") == run.summary().count("far fewer") == (context == 1_000)


@pytest.mark.parametrize(
    "model",
    [
        "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "vertex_ai/gemini-2.5-flash",
        "cohere/command-a-03-2025",
        "openai/gpt-4.1-mini",
        "gpt-4.1-mini",
    ],
)
def test_a_model_is_priced_as_litellm_prices_it(model):
    lm, pricing = dspy.LM(model, max_tokens=100), Pricing({"dollars": 1}, {})
    dollars = sum(load_litellm().cost_per_token(model, prompt_tokens=1_000, completion_tokens=100))
    assert 0 < pricing.cost(lm, 1_000, 100).dollars == pytest.approx(dollars)
    assert pricing.ceiling(lm, 1_000, 100).dollars >= dollars * (1 - 1e-9)


@pytest.mark.parametrize("model", ["openai/my-model", "hosted_vllm/my-model", "bedrock/my-model"])
def test_a_model_that_litellm_does_not_know_is_not_free(model):
    with pytest.raises(BudgetError, match="needs the price"):
        Pricing({"dollars": 1}, {}).ceiling(dspy.LM(model), 10, 10)


@engines
def test_a_dollar_cap_holds_at_litellms_price(engine):
    with quiz.serve() as server:
        lm = server.lm("gpt-4.1-mini", max_tokens=60, engine=engine)
        run = quiz.run(lm, Budget(dollars=0.005), evolver_lm=lm).run
    stats = server.stats()
    dollars = sum(load_litellm().cost_per_token("gpt-4.1-mini", stats.input_tokens, stats.output_tokens))
    assert 0.002 < dollars == pytest.approx(run.spend.dollars) and dollars <= 0.005


class Stamped(dspy.Module):
    def __init__(self):
        self.predict = quiz.program()

    def forward(self, question):
        return self.predict(question=f"It is {datetime.datetime.now()}. {question}")


class Opaque(Stamped):
    def forward(self, question):
        return dspy.Prediction(answer=self.predict(question=question).answer, handle=object())


@pytest.mark.parametrize(("student", "words"), [(Stamped, "current date or time"), (Opaque, "no JSON form")])
def test_a_stored_run_warns_at_its_start_if_resuming_may_cost_more(student, words, tmp_path, caplog):
    with quiz.serve() as server:
        quiz.run(server.lm(), student=student(), **SEED_ONLY)
        quiz.run(server.lm(), log_dir=tmp_path / "plain", **SEED_ONLY)
        assert words not in caplog.text
        run = quiz.run(server.lm(), student=student(), log_dir=tmp_path / "run", **SEED_ONLY).run
    assert words in caplog.text and words in run.summary()
