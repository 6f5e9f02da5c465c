"""The budgets that a stored run has had. The search runs to the end of its part of each, in turn."""

import math

from .database import Database

Caps = dict[str, float]
TEST_SHARE = 0.25  # of a cap, the most that the search leaves for the test examples


def is_over(database: Database, planned: Caps, enforced: Caps) -> bool:
    """Whether the run has ended, and this budget gives it no more to do."""
    budgets, reason = database.meta("legs"), (database.meta("snapshot") or {}).get("stop_reason")
    if not budgets or reason in (None, "interrupted") or _raises(database.meta("given", budgets[-1]), planned):
        return False
    return not (reason == "budget" and _raises(database.meta("caps"), enforced))


def to_enforce(database: Database, planned: Caps, caps: Caps) -> Caps:
    """`auto` only sizes a plan, so it becomes a cap where the run has begun a larger one."""
    rollouts = planned.get("rollouts", math.inf)
    larger = any(budget.get("rollouts", math.inf) > rollouts for budget in database.meta("legs", []))
    return {**caps, "rollouts": rollouts} if larger else caps


def mark_live(database: Database, planned: Caps, enforced: Caps, for_search: Caps) -> list[Caps]:
    """Mark the run as live, and return the search's part of each budget. `for_search` is that of `planned`."""
    budgets, snapshot = database.meta("legs", []), database.meta("snapshot")
    given = budgets and database.meta("given", budgets[-1])
    if not budgets or _raises(given, planned):
        budgets, given = [*budgets, for_search], planned
    database.set_meta(legs=budgets, given=given, caps=enforced, snapshot=snapshot and {**snapshot, "stop_reason": None})
    return budgets


def _raises(old: Caps, new: Caps) -> bool:
    return any(new.get(name, math.inf) > cap for name, cap in old.items())
