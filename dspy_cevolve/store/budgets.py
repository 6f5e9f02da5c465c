"""The budgets that a stored run has had. The search runs to the end of each in turn."""

import math

from .database import Database

Caps = dict[str, float]


def is_over(database: Database, planned: Caps, enforced: Caps) -> bool:
    """Whether the run has ended, and this budget gives it no more to do."""
    budgets, reason = database.meta("legs"), (database.meta("snapshot") or {}).get("stop_reason")
    if not budgets or reason in (None, "interrupted") or _raises(budgets[-1], planned):
        return False
    return not (reason == "budget" and _raises(database.meta("caps"), enforced))


def to_enforce(database: Database, planned: Caps, caps: Caps) -> Caps:
    """`auto` only sizes a plan, so it becomes a cap where the run has begun a larger one."""
    rollouts = planned.get("rollouts", math.inf)
    larger = any(budget.get("rollouts", math.inf) > rollouts for budget in database.meta("legs", []))
    return {**caps, "rollouts": rollouts} if larger else caps


def mark_live(database: Database, planned: Caps, enforced: Caps) -> list[Caps]:
    """Mark the run as live, and return its budgets."""
    budgets, snapshot = database.meta("legs", []), database.meta("snapshot")
    if not budgets or _raises(budgets[-1], planned):
        budgets.append(planned)
    database.set_meta(legs=budgets, caps=enforced, snapshot=snapshot and {**snapshot, "stop_reason": None})
    return budgets


def _raises(old: Caps, new: Caps) -> bool:
    return any(new.get(name, math.inf) > cap for name, cap in old.items())
