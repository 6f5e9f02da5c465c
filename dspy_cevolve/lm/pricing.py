"""The most that a request can cost, and what it did cost."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dspy

from .._util.dspy_internals import EFFORT_THINKING_BUDGETS, load_litellm
from ..errors import BudgetError
from ..spend import ONE_CALL, Spend
from .usage import MEDIA

MEDIA_TOKENS = 50_000  # reserved for an image or a file; the largest known image takes 48,000
MESSAGE_TOKENS = 64  # reserved for a chat template's own text
TOOL_TOKENS = 1_000  # reserved for the text that a provider adds when there are tools
REASONING_TOKENS = 4_096  # reserved for xAI's models, which reason outside `max_tokens`


@dataclass(frozen=True)
class Price:
    """Dollars per token. The `top` rates are the highest that can apply: long context, cache writes, priority."""

    input: float
    output: float
    top_input: float
    top_output: float
    given: bool = False
    up_to: float = math.inf  # input tokens; a longer request is priced, as a whole, by the next tier
    next_tier: "Price | None" = None

    def tiers(self, inputs: float) -> list["Price"]:
        """All that can apply to a request of at most this length. The last applies at that length."""
        return [self, *self.next_tier.tiers(inputs)] if self.next_tier and inputs > self.up_to else [self]


class Pricing:
    """Prices are the user's or litellm's. litellm is slow to import, so it is asked only for a dollar cap or a
    `forecast`; otherwise a call costs what DSPy says that it did."""

    def __init__(
        self, caps: Mapping[str, float], prices: Mapping[str, tuple[float, float]], *, forecast: bool = False
    ) -> None:
        self._forecast = forecast
        self.dollar_cap = "dollars" in caps
        self.reserves = self.dollar_cap or "tokens" in caps
        self._given = dict(prices)
        self._prices: dict[str, Price | None] = {}

    def price(self, lm: dspy.BaseLM) -> Price | None:
        if lm.model not in self._prices:
            self._prices[lm.model] = self._look_up(lm)
        return self._prices[lm.model]

    def per_million(self, lms: Iterable[dspy.BaseLM]) -> dict[str, tuple[float, float]]:
        """The prices that are known, in the form of `Budget.prices`."""
        return {lm.model: (1e6 * price.input, 1e6 * price.output) for lm in lms if (price := self.price(lm))}

    def cost(self, lm: dspy.BaseLM, inputs: float, outputs: float, reported: float | None = None) -> Spend:
        """One call. `reported` is DSPy's own figure, which knows of cached input."""
        price = self.price(lm)
        if price is None:
            return Spend(calls=1, tokens=inputs + outputs, dollars=reported or 0.0, unpriced_calls=reported is None)
        tier = price.tiers(inputs)[-1]
        dollars = reported if reported and not price.given else inputs * tier.input + outputs * tier.output
        return Spend(calls=1, tokens=inputs + outputs, dollars=dollars)

    def ceiling(self, lm: dspy.BaseLM, inputs: float, max_tokens: int | None) -> Spend:
        """What to reserve for one call. Raises if the caps cannot be enforced for this model."""
        if not self.reserves:
            return ONE_CALL
        price = self.price(lm)
        if price is None and self.dollar_cap:
            error = BudgetError(
                f"A dollar cap needs the price of {lm.model}, which litellm's table lacks, or has only in part. "
                "Give it in dollars per million tokens: "
                f"Budget(dollars=..., prices={{{lm.model!r}: (input, output)}})."
            )
            error.unpriced_model = lm.model
            raise error
        if max_tokens is None:
            raise BudgetError(
                f"A cap on tokens or dollars reserves the longest reply before each request, but {lm.model} has no "
                f"max_tokens. Set it: dspy.LM({lm.model!r}, max_tokens=...)."
            )
        if re.search("grok(?!.*non-reasoning)", lm.model):
            max_tokens += REASONING_TOKENS
        tiers = price.tiers(inputs) if price else []
        dollars = max((inputs * tier.top_input + max_tokens * tier.top_output for tier in tiers), default=0.0)
        return Spend(calls=1, tokens=inputs + max_tokens, dollars=dollars)

    def _look_up(self, lm: dspy.BaseLM) -> Price | None:
        for name in (lm.model, lm.model.partition("/")[2]):
            if name in self._given:
                rates = [rate / 1e6 for rate in self._given[name]]
                return Price(rates[0], rates[1], rates[0], rates[1], given=True)
        if lm.model.startswith("local/"):
            return Price(0, 0, 0, 0, given=True)
        if not self.dollar_cap and not (self._forecast and isinstance(lm.engine, str)):
            return None
        return _table_price(_table_entry(lm))


def max_tokens_of(lm: dspy.BaseLM, config: Mapping[str, Any] | None = None) -> int | None:
    options = {**lm.kwargs, **(config or {})}
    return options.get("max_tokens") or options.get("max_completion_tokens")


def most_output_tokens(request: Any) -> int | None:
    """For Claude, DSPy adds the thinking budget to `max_tokens`."""
    longest, reasoning = request.config.max_tokens, request.config.reasoning
    if longest is None or reasoning is None or not re.search("claude|anthropic", request.model):
        return longest
    return longest + (reasoning.thinking_budget or EFFORT_THINKING_BUDGETS.get(reasoning.effort, 0))


def most_input_tokens(request: Mapping[str, Any]) -> int:
    """An upper bound for a request as a dict: no tokenizer makes more tokens than the text has bytes."""
    framing = MESSAGE_TOKENS * (len(request["messages"]) + 1) + (TOOL_TOKENS if request.get("tools") else 0)
    return framing + _most_tokens(request)


def _most_tokens(value: Any) -> int:
    if isinstance(value, Mapping):
        if value.get("type") == "image":
            return MEDIA_TOKENS
        media = MEDIA_TOKENS if value.get("type") in MEDIA else 0
        return media + sum(len(key) + _most_tokens(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return sum(map(_most_tokens, value))
    return len(str(value).encode("utf-8", "replace"))


def _table_entry(lm: dspy.BaseLM) -> Mapping[str, Any]:
    litellm = load_litellm()
    name = lm.model if "/" in lm.model else lm.model.replace(":", "/", 1)  # DSPy also takes "provider:model"
    # litellm finds the base of a fine-tuned model only in a name without the provider.
    for spelling in dict.fromkeys((lm.model, name, re.sub("^openai/(?=ft:)", "", name))):
        with suppress(Exception):  # litellm raises a bare Exception for a model that it does not know
            # Its own summary would give a missing price as 0.
            return litellm.model_cost[litellm.get_model_info(spelling, api_base=lm.kwargs.get("api_base"))["key"]]
    return {}


def _table_price(entry: Mapping[str, Any]) -> Price | None:
    tiers = [tier for tier in entry.get("tiered_pricing") or () if "range" in tier]
    price = None
    for tier in sorted(tiers, key=lambda tier: tier["range"], reverse=True) or [entry]:
        read, written = tier.get("input_cost_per_token"), tier.get("output_cost_per_token")
        # Paid input with free output is a router's own fee. The model that answers is billed on top of it.
        if read is None or written is None or (read and not written):
            return None
        top_input = _highest(tier, "input_cost_per_token", "cache_creation_input_token_cost")
        top_output = _highest(tier, "output_cost_per_token", "output_cost_per_reasoning_token")
        up_to = tier["range"][1] if tiers else math.inf
        price = Price(read, written, top_input, top_output, up_to=up_to, next_tier=price)
    return price


def _highest(entry: Mapping[str, Any], *prefixes: str) -> float:
    return max(rate for key, rate in entry.items() if key.startswith(prefixes) and isinstance(rate, int | float))
