"""The budgets that a stored run has had. The search runs to the end of each in turn: these are its legs."""

import math

from .database import Database

Caps = dict[str, float]


def is_over(database: Database, planned: Caps, enforced: Caps) -> bool:
    """Whether the run has ended, and this budget gives it no more to do."""
    legs, reason = database.meta("legs"), (database.meta("snapshot") or {}).get("stop_reason")
    if not legs or reason in (None, "interrupted") or _raises(legs[-1], planned):
        return False
    return not (reason == "budget" and _raises(database.meta("caps"), enforced))


def to_enforce(database: Database, planned: Caps, caps: Caps) -> Caps:
    """`auto` only sizes a plan, so it becomes a cap where the run has begun a larger one."""
    rollouts = planned.get("rollouts", math.inf)
    larger = any(leg.get("rollouts", math.inf) > rollouts for leg in database.meta("legs", []))
    return {**caps, "rollouts": rollouts} if larger else caps


def mark_live(database: Database, planned: Caps, enforced: Caps) -> list[Caps]:
    """Mark the run as live, and return its legs."""
    legs, snapshot = database.meta("legs", []), database.meta("snapshot")
    if not legs or _raises(legs[-1], planned):
        legs.append(planned)
    database.set_meta(legs=legs, caps=enforced, snapshot=snapshot and {**snapshot, "stop_reason": None})
    return legs


def _raises(old: Caps, new: Caps) -> bool:
    return any(new.get(name, math.inf) > cap for name, cap in old.items())
