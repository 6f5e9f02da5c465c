"""Budgets that are refused, and prices."""

import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dspy_cevolve import Budget, BudgetError
from tests.support import quiz

pytestmark = pytest.mark.quick
CAPS = ["calls", "rollouts", "tokens", "dollars", "seconds"]
VAL = quiz.examples(0, 40)


@pytest.fixture
def server():
    with quiz.serve() as server:
        yield server


@given(st.sampled_from(CAPS), st.one_of(st.integers(), st.floats(), st.booleans(), st.text(), st.lists(st.integers())))
def test_a_cap_is_a_finite_number_above_zero_or_is_refused_by_name(name, value):
    if type(value) in (int, float) and 0 < value < math.inf:
        assert getattr(Budget(**{name: value}), name) == value
    else:
        with pytest.raises(BudgetError, match=name):
            Budget(**{name: value})


@pytest.mark.parametrize("prices", [{"m": 1.0}, {"m": (1,)}, {"m": (1, -1)}, {"m": ("1", "2")}, [("m", (1, 2))]])
def test_a_price_that_is_not_two_amounts_is_refused(prices):
    with pytest.raises(BudgetError, match="per million"):
        Budget(prices=prices)


@pytest.mark.parametrize(("cap", "amount"), [("calls", 20), ("rollouts", 20), ("tokens", 500), ("dollars", 0.001)])
def test_a_budget_too_small_for_the_seed_is_refused_with_one_that_does(cap, amount, server):
    lm = server.lm(max_tokens=60)
    with pytest.raises(BudgetError, match="too small to score the seed on the 40") as raised:
        quiz.run(lm, Budget(**{cap: amount}, prices=quiz.PRICES), valset=VAL)
    assert server.requests == 0
    least = float(re.search(rf"would do is Budget\({cap}=([\d.]+)\)", str(raised.value))[1])
    per_rollout = {"calls": 1, "rollouts": 1, "tokens": 120, "dollars": 0.00027}[cap]  # 115 tokens in and 5 out
    assert 40 * per_rollout <= least <= 60 * per_rollout
    run = quiz.run(lm, Budget(**{cap: least}, prices=quiz.PRICES), valset=VAL).run
    assert run.scores is not None
    assert "cut the plan" not in run.summary()


@pytest.mark.parametrize("unpriced", ["task", "evolver"])
def test_a_dollar_cap_needs_a_price_for_every_model(unpriced, server):
    prices = {name: price for name, price in quiz.PRICES.items() if name != f"openai/{unpriced}"}
    with pytest.raises(BudgetError, match=rf"prices=\{{'openai/{unpriced}': \(input, output\)\}}"):
        quiz.run(server.lm(max_tokens=60), Budget(dollars=1, prices=prices))
    assert server.requests == 0


@pytest.mark.parametrize("cap", ["tokens", "dollars"])
def test_a_cap_on_tokens_or_dollars_needs_max_tokens(cap, server):
    with pytest.raises(BudgetError, match="has no max_tokens"):
        quiz.run(server.lm(), Budget(**{cap: 100_000}, prices=quiz.PRICES))
    assert server.requests == 0


@pytest.mark.parametrize(("prices", "rates"), [({}, (0.15, 0.60)), ({"gpt-4o-mini": (1, 3)}, (1, 3))])
def test_prices_come_from_the_table_unless_they_are_given(prices, rates, server):
    lm = server.lm("gpt-4o-mini", max_tokens=60)
    spent = quiz.run(lm, Budget(dollars=1, prices=prices), evolver_lm=lm, action="estimate").spent
    stats = server.stats()
    assert spent.dollars == pytest.approx((stats.input_tokens * rates[0] + stats.output_tokens * rates[1]) / 1e6)


def test_a_dollar_cap_on_a_free_model_still_ends(server):
    budget = Budget(dollars=1, prices={"task": (0, 0), "evolver": (0, 0)})
    estimate = quiz.run(server.lm(max_tokens=60), budget, action="estimate")
    assert estimate.dollars == 0
    assert 100 < estimate.rollouts < 1000
