"""The models that members may run on, and the checks that their prices allow before any call."""

from collections.abc import Sequence

import dspy

from ..errors import BudgetError, ConfigError
from ..lm.pricing import Pricing
from ..program.copying import copy_program
from ..program.template import ProgramTemplate
from ..search.individual import SEEDS_MODEL
from .options import Options


def single_lm(program: dspy.Module) -> dspy.BaseLM | None:
    """The LM of the program's predictors, if they are all on one model."""
    lms = [predictor.lm or dspy.settings.lm for predictor in program.predictors()]
    return lms[0] if len({getattr(lm, "model", None) for lm in lms}) == 1 else None


def seed_of(options: Options, members: Sequence[dspy.Module]) -> dspy.Module:
    """The first member, on the configured model if that is among several. So a cost limit keeps its meaning."""
    lms, name = [*map(single_lm, members), *options.task_lms], getattr(dspy.settings.lm, "model", None)
    configured = next((lm for lm in lms if lm is not None and lm.model == name), None)
    if configured is None or lms[0] is None or lms[0].model == name:
        return members[0]
    seed = copy_program(members[0])
    seed.set_lm(configured)
    return seed


def member_lms(options: Options, members: Sequence[dspy.Module]) -> dict[str, dspy.BaseLM]:
    """By `Individual.model`, and empty if there is only the seed's. An ensemble on several models brings its own."""
    own = [single_lm(member) for member in members]
    brought = [lm for lm in own if lm is not None]
    given = options.task_lms or (brought if len({lm.model for lm in brought}) > 1 else ())
    seeds = getattr(own[0], "model", None)
    lms = {SEEDS_MODEL if lm.model == seeds else lm.model: lm for lm in given}
    if list(lms) in ([], [SEEDS_MODEL]):
        return {}
    if options.strategy.votes_as_published:
        raise ConfigError('The "paper" strategy runs on one model. For several, use the default strategy.')
    return lms


def check_prices(options: Options, template: ProgramTemplate, seeds: Sequence[dspy.BaseLM], pricing: Pricing) -> None:
    """`seeds` are the LMs of the seed's predictors."""
    limit = options.max_answer_cost
    if not template.lms:
        if limit is not None and limit < 1:
            raise ConfigError(
                f"max_answer_cost={limit:g} cannot be promised on one model: it is a multiple of the seed's tokens, "
                "and the seed is the result if nothing beats it.",
                "Use 1 or more, or add a cheaper model with $task_lms.",
            )
        return
    rates = {lm.model: _rates(lm, pricing) for lm in (*seeds, *template.lms.values())}
    if limit is None:
        return
    seed = [max(rates[lm.model][side] for lm in seeds) for side in (0, 1)]
    if not any(seed):
        raise ConfigError(
            f"max_answer_cost is a multiple of the seed's dollars, but {seeds[0].model} is free. Give it a price, "
            "or let the seed run on a model that has one."
        )
    shares = {
        lm.model: min(rate / seeds_rate for rate, seeds_rate in zip(rates[lm.model], seed, strict=True) if seeds_rate)
        for lm in template.lms.values()
    }
    cheapest = min(shares, key=shares.__getitem__)
    if shares[cheapest] > limit:
        raise ConfigError(
            f"max_answer_cost={limit:g} cannot be promised: the cheapest model, {cheapest}, costs "
            f"{shares[cheapest]:.2g} times what the seed's does. Raise the limit, or add a cheaper model."
        )


def _rates(lm: dspy.BaseLM, pricing: Pricing) -> tuple[float, float]:
    if price := pricing.price(lm):
        return price.input, price.output
    error = BudgetError(
        f"Choosing between models needs the price of {lm.model}, which litellm's table lacks. Give it in dollars per "
        f"million tokens: Budget(prices={{{lm.model!r}: (input, output)}})."
    )
    error.unpriced_model = lm.model
    raise error
