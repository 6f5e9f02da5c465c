"""What a run will cost, from a handful of rollouts."""

import math
from dataclasses import dataclass, replace
from statistics import fmean

from ..errors import BudgetError
from ..evaluation.evaluator import ProgramEvaluator
from ..evaluation.rollout_scores import failure
from ..evaluation.worker import Rollout, RolloutJob
from ..evolver.feedback import FEEDBACK_CHARS
from ..lm.pricing import Pricing
from ..spend import NOTHING, Spend, money
from ..store.folder import working_in
from .compile import plan_for, search_caps, start_search
from .preflight import Setup, edit_guess
from .resume import check_resumable
from .wiring import Runtime, build_evaluator, probe, running

EVOLVER_SLOWNESS = 8  # an evolver request is taken to last as long as this many of the program's
ROLLOUTS_IN_AN_EDIT = 4  # an evolver request is about as long as this many rollouts, up to its limit
TOKEN_GROWTH = 1.5  # evolved instructions and demos make prompts longer than the seed's


@dataclass(frozen=True)
class Estimate:
    """A forecast for `compile` with the same arguments. `dollars` is None where a model has no known price."""

    calls: int
    rollouts: int
    tokens: int
    dollars: float | None
    seconds: float
    calls_by_role: dict[str, int]
    spent: Spend  # on the estimate itself; with log_dir, `compile` does not pay for it again
    test: Spend = NOTHING  # the part of the amounts above that goes to the test examples

    def __str__(self) -> str:
        roles = ", ".join(f"{calls:,} {role}" for role, calls in self.calls_by_role.items() if calls)
        time = f"{self.seconds / 60:,.0f} min" if self.seconds >= 120 else f"{self.seconds:,.0f} s"
        work = f"{self.calls:,} calls ({roles}), {self.rollouts:,} rollouts"
        return f"About {work}, {self.tokens:,} tokens, {money(self.dollars)}, {time}."


def estimate_run(setup: Setup) -> Estimate:
    setup = replace(setup, pricing=Pricing(setup.caps, setup.options.budget.prices, forecast=True))
    with working_in(setup.options.log_dir) as database:
        check_resumable(database, setup)
        with running(setup, database) as runtime:
            before = runtime.spent()
            try:
                rollouts = _probe(runtime)
                evaluator, _ = build_evaluator(setup, runtime, rollouts)
            except BaseException as error:
                cause = runtime.dispatcher.stop(error)
                runtime.dispatcher.forget_failures(cause)
                raise cause or BudgetError(f"The cap on {runtime.ledger.cap} is used up. Raise it.") from None
            spent = runtime.spent() - before
            each = _seconds_per_rollout(setup, rollouts[1:] or rollouts, runtime.slots)
    return _forecast(setup, evaluator, rollouts, each, spent)


def _probe(runtime: Runtime) -> list[Rollout]:
    """The first rollout runs alone and is not timed, since it also imports libraries and loads prices or weights."""
    task, dispatcher = runtime.worker.task, runtime.dispatcher
    first = RolloutJob(task.template.seed, "metric", 0)
    dispatcher.wait(dispatcher.rollout(first))
    rollouts = probe(runtime)
    if all(rollout.blame for rollout in rollouts):
        raise failure(task, first, rollouts[0], f"each of the first {len(rollouts)} examples, so there is no estimate")
    return rollouts


def _seconds_per_rollout(setup: Setup, rollouts: list[Rollout], slots: int) -> float:
    latencies = [rollout.seconds for rollout in rollouts]
    if all(lm.model.startswith("local/") for lm in setup.task_lms.values()):  # it serves one request at a time
        queued = min(slots, len(rollouts)) - 1
        return (max(latencies) - min(latencies)) / queued if queued else sum(latencies) / len(latencies)
    return sum(latencies) / len(latencies) / slots


def _forecast(
    setup: Setup, evaluator: ProgramEvaluator, rollouts: list[Rollout], each: float, spent: Spend
) -> Estimate:
    kinds = evaluator.plan.kinds
    kinds["rollout"].grow(TOKEN_GROWTH)
    if evaluator.models:  # the seed's prompt is scored on each, and the children cost less than that on average
        mix = fmean(evaluator.answer_cost(replace(evaluator.seed, model=model)) for model in evaluator.models)
        rollout = kinds["rollout"]
        rollout.total, rollout.recent = (
            replace(one, dollars=mix * one.dollars) for one in (rollout.total, rollout.recent)
        )
    caps = search_caps(setup, evaluator)
    if seconds := caps.pop("seconds", None):
        caps["rollouts"] = min(caps.get("rollouts", math.inf), seconds / max(each, 1e-4))
    plan_for(setup, evaluator, caps)
    counts = start_search(setup, evaluator, None).forecast()
    jobs = {"rollout": counts.rollouts + len(rollouts), "edit": counts.edits, "vote": counts.votes}
    typical = {name: kinds[name].typical() for name in jobs}
    typical["edit"], _ = edit_guess(setup, min(FEEDBACK_CHARS / 4, ROLLOUTS_IN_AN_EDIT * typical["rollout"].tokens))
    costs = {name: typical[name] * count for name, count in jobs.items()}
    # The search does less of everything rather than pass a cap.
    planned = sum(costs.values(), Spend())
    share = min([1.0, *(cap / max(getattr(planned, name), cap) for name, cap in caps.items())])
    costs = {name: cost * share for name, cost in costs.items()}
    jobs = {name: count * share for name, count in jobs.items()}
    test = _test_cost(setup, replace(typical["rollout"], seconds=each), sum(costs.values(), Spend()))
    costs["rollout"] += test
    jobs["rollout"] += test.rollouts
    total = sum(costs.values(), Spend())
    judged = sum(spend.calls for rollout in rollouts for spend in rollout.bill.shared.values()) / len(rollouts)
    roles = {
        "task": costs["rollout"].calls - judged * jobs["rollout"],
        "judge": judged * jobs["rollout"],
        "evolver": costs["edit"].calls,
        "aggregator": costs["vote"].calls,
    }
    per_call = each / max(1.0, kinds["rollout"].each("calls"))
    return Estimate(
        calls=round(total.calls),
        rollouts=round(total.rollouts),
        tokens=round(total.tokens),
        dollars=None if total.unpriced_calls else total.dollars,
        seconds=each * jobs["rollout"] + per_call * (EVOLVER_SLOWNESS * roles["evolver"] + roles["aggregator"]),
        calls_by_role={role: round(calls) for role, calls in roles.items()},
        spent=spent,
        test=test,
    )


def _test_cost(setup: Setup, rollout: Spend, search: Spend) -> Spend:
    """As many rollouts as the test examples need, within what the search leaves of each cap."""
    left = [
        (cap - getattr(search, name)) / getattr(rollout, name)
        for name, cap in setup.caps.items()
        if name != "seconds" and getattr(rollout, name)
    ]
    if "seconds" in setup.caps and rollout.seconds:
        left.append(setup.caps["seconds"] / rollout.seconds - search.rollouts)
    return rollout * max(0, min([setup.test_rollouts, *left]))
