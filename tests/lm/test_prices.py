"""Entries of litellm's table that are not one price for input and one for output."""

from pathlib import Path

import dspy
import pytest
from hatchling.builders.wheel import WheelBuilder

from dspy_cevolve import Budget, BudgetError
from dspy_cevolve._util.dspy_internals import load_litellm
from dspy_cevolve.lm.pricing import Pricing
from tests.support import quiz


@pytest.mark.parametrize("model", ["azure/model-router", "azure_ai/model_router/my-deployment"])
def test_a_routers_fee_is_not_taken_for_its_price(model):
    with quiz.serve() as server, pytest.raises(BudgetError, match="prices="):
        quiz.run(server.lm(model, max_tokens=60), Budget(dollars=0.006), evolver_lm=server.lm(model, max_tokens=60))
    assert server.requests == 0
    given = Pricing({"dollars": 1}, {model: (1.23, 4.94)})
    assert given.cost(dspy.LM(model), 1e6, 1e6, reported=0.14).dollars == pytest.approx(1.23 + 4.94)


@pytest.mark.parametrize("prefix", ["", "openai/"])
def test_a_fine_tuned_model_has_the_price_of_its_kind(prefix):
    lm, pricing = dspy.LM(f"{prefix}ft:gpt-4.1-mini-2025-04-14:shop:triage:abc123"), Pricing({"dollars": 1}, {})
    assert [pricing.cost(lm, *tokens).dollars for tokens in [(1e6, 0), (0, 1e6)]] == pytest.approx([0.80, 3.20])


@pytest.mark.parametrize(("inputs", "tier"), [(1_000, 0), (256_000, 0), (256_001, 1), (2_000_000, 1)])
def test_a_tiered_price_is_charged_and_reserved_by_the_length_of_the_input(inputs, tier):
    lm, pricing = dspy.LM("dashscope/qwen-flash"), Pricing({"dollars": 1}, {})
    rates = load_litellm().model_cost[lm.model]["tiered_pricing"][tier]
    due = inputs * rates["input_cost_per_token"] + 100 * rates["output_cost_per_token"]
    assert pricing.cost(lm, inputs, 100).dollars == pytest.approx(due)
    assert due <= pricing.ceiling(lm, inputs, 100).dollars < 2 * due


def test_a_dollar_cap_holds_at_a_tiered_price():
    with quiz.serve() as server:
        lm = server.lm("dashscope/qwen-flash", max_tokens=60)
        run = quiz.run(lm, Budget(dollars=0.0008), evolver_lm=lm).run
    stats = server.stats()
    due = sum(load_litellm().cost_per_token(lm.model, stats.input_tokens, stats.output_tokens))
    assert 0.0002 < due == pytest.approx(run.spend.dollars) and due <= 0.0008


def test_a_litellm_whose_table_we_cannot_read_is_ruled_out():
    requirements = WheelBuilder(str(Path(__file__).parents[2])).metadata.core.dependencies_complex.values()
    [litellm] = [one for one in requirements if one.name == "litellm"]
    assert "1.81.15" not in litellm.specifier
