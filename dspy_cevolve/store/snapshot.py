"""A `Run` to and from the database. Its lists grow row by row; the rest is one snapshot."""

from typing import Any

from .._util.records import rebuilt
from .database import Database, damaged
from .record import Birth, Migration, RunRecord, Step
from .upgrade import with_holdout_file

KINDS = {Birth: "birth", Migration: "migration", Step: "step"}
_MEASURED = ("score", "examples", "lead", "shared")  # of a birth; earlier snapshots have the first two
_STORED_APART = ("lineage", "migrations", "history", "spend", "spend_by_role", "test_spend", "seen", "banks")


def write_event(database: Database, number: int, event: Birth | Migration | Step) -> None:
    database.set_event(KINDS[type(event)], number, vars(event))


def write_bank(database: Database, name: str, bank: dict[str, Any]) -> None:
    """Before the first birth that names it."""
    database.set_meta(**{f"bank {name}": bank})


def read_bank(database: Database, name: str) -> dict[str, Any]:
    return database.meta(f"bank {name}")


def write_snapshot(database: Database, run: RunRecord) -> None:
    snapshot = {name: value for name, value in vars(run).items() if name not in _STORED_APART}
    snapshot["measured"] = {birth.id: [getattr(birth, name) for name in _MEASURED] for birth in run.lineage}
    database.set_meta(snapshot=snapshot, seconds=run.spend.seconds)


def read_run(database: Database) -> RunRecord:
    try:
        run = _read(database)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged(database.path, repr(error)) from error
    return with_holdout_file(run, database.path.parent) if database.path and not run.verdict else run


def _read(database: Database) -> RunRecord:
    spend, roles, snapshot = database.spent(), database.spend()[0], database.meta("snapshot")
    if snapshot is None:
        return RunRecord(spend=spend, spend_by_role=roles)
    lineage = database.events("birth")
    for birth in lineage:
        birth.update(zip(_MEASURED, snapshot["measured"].get(birth["id"], ()), strict=False))
    if plan := snapshot.get("seed_plan"):
        plan.update(members=tuple(plan["members"]), member_prompts=tuple(plan["member_prompts"]))
    banks = {nearest["bank"] for birth in lineage for nearest in birth.get("nearest", {}).values()}
    stored_apart = {
        "lineage": lineage,
        "migrations": database.events("migration"),
        "history": database.events("step"),
        "spend": spend,
        "spend_by_role": roles,
        "test_spend": database.test_spend(),
        "seen": database.meta("seen", ()),
        "banks": {name: read_bank(database, name) for name in banks},
    }
    return rebuilt(RunRecord, {**snapshot, **stored_apart})
