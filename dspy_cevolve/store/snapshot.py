"""A `Run` to and from the database. Its lists grow row by row; the rest is one snapshot."""

from dataclasses import asdict, replace
from typing import Any

from ..spend import Spend
from .database import Database, damaged
from .record import Birth, Case, Migration, RunRecord, Scores, Step
from .verdict import Verdict

KINDS = {Birth: "birth", Migration: "migration", Step: "step"}
_LATER_FIELDS = ("calibration", "stop_at", "member_prompts", "holdout")  # earlier snapshots lack them
_MEASURED = ("score", "examples", "lead", "shared")  # of a birth; earlier snapshots have the first two


def write_event(database: Database, number: int, event: Birth | Migration | Step) -> None:
    database.set_event(KINDS[type(event)], number, vars(event))


def write_bank(database: Database, name: str, bank: dict[str, Any]) -> None:
    """Before the first birth that names it."""
    database.set_meta(**{f"bank {name}": bank})


def write_snapshot(database: Database, run: RunRecord) -> None:
    snapshot = {
        "settings": run.settings,
        "stop_reason": run.stop_reason,
        "scores": run.scores and asdict(run.scores),
        "members": run.members,
        "cases": [vars(case) for case in run.cases],
        "failures": run.failures,
        "notes": run.notes,
        "aggregator": run.aggregator,
        **{name: getattr(run, name) for name in _LATER_FIELDS},
        "verdict": run.verdict and asdict(run.verdict),
        "seed_plan": run.seed_plan,
        "measured": {birth.id: [getattr(birth, name) for name in _MEASURED] for birth in run.lineage},
    }
    database.set_meta(snapshot=snapshot, seconds=run.spend.seconds)


def read_run(database: Database) -> RunRecord:
    try:
        return _read(database)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged(database.path, repr(error)) from error


def _read(database: Database) -> RunRecord:
    roles, seconds = database.spend()
    spend = replace(sum(roles.values(), Spend()), rollouts=database.count_results("rollout"), seconds=seconds)
    snapshot = database.meta("snapshot")
    if snapshot is None:
        return RunRecord(spend=spend, spend_by_role=roles)
    lineage = []
    for data in database.events("birth"):
        latest = dict(zip(_MEASURED, snapshot["measured"].get(data["id"], ()), strict=False))
        lineage.append(Birth(**_tuples({**data, **latest})))
    banks = {nearest["bank"] for birth in lineage for nearest in birth.nearest.values()}
    return RunRecord(
        settings=snapshot["settings"],
        stop_reason=snapshot["stop_reason"],
        scores=snapshot["scores"] and Scores(**_tuples(snapshot["scores"])),
        members=tuple(snapshot["members"]),
        lineage=tuple(lineage),
        migrations=tuple(Migration(**data) for data in database.events("migration")),
        history=tuple(Step(**data) for data in database.events("step")),
        cases=tuple(Case(**_tuples(data)) for data in snapshot["cases"]),
        spend=spend,
        spend_by_role=roles,
        failures=snapshot["failures"],
        notes=tuple(snapshot["notes"]),
        aggregator=snapshot["aggregator"],
        verdict=Verdict.load(snapshot["verdict"]) if snapshot.get("verdict") else None,
        seed_plan=_tuples(snapshot["seed_plan"]) if snapshot.get("seed_plan") else None,
        test_spend=Spend(*database.meta("test_spend", ())),
        seen=tuple(database.meta("seen", ())),
        banks={name: database.meta(f"bank {name}") for name in banks},
        **_tuples({name: snapshot[name] for name in _LATER_FIELDS if name in snapshot}),
    )


def _tuples(data: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in data.items()}
