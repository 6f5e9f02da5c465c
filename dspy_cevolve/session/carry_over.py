"""Continuing a stored run that an earlier version of its strategy began, and that therefore cannot be replayed."""

from dataclasses import dataclass, replace
from typing import Any

from ..evaluation.worker import RolloutJob
from ..program.template import ProgramTemplate, with_prompts
from ..search.individual import NO_EXAMPLE, Demo, Group, Individual
from ..spend import NOTHING, Spend
from ..store.database import Database
from ..store.record import Birth
from ..store.snapshot import read_bank, read_run
from ..text.bank import Nearest
from .preflight import Setup
from .warm_start import as_demos


@dataclass(frozen=True)
class CarriedOver:
    """The earlier search's best members, and the part of its spend that the present one cannot use again."""

    members: Group = ()
    examples: int = 0  # the first validation examples, on which the seed and the members have all been run
    spent: Spend = NOTHING

    def left_of(self, caps: dict[str, float]) -> dict[str, float]:
        return {name: max(cap - getattr(self.spent, name), 1e-9) for name, cap in caps.items()}


def carry_over(database: Database, setup: Setup) -> CarriedOver:
    """Sets the earlier search's record aside, the first time. Its replies and results stay in use."""
    revision = setup.options.strategy.revision
    if database.meta("legs") and database.meta("search_revision") != revision:
        carried = _to_carry(database, setup.template)
        with database.transaction():
            database.archive_search()
            database.set_meta(search_revision=revision, carried_over=carried)
    elif database.meta("search_revision") is None:
        database.set_meta(search_revision=revision)
    if (carried := database.meta("carried_over")) is None:
        return CarriedOver()
    group = tuple(_individual(database, *member) for member in carried["members"])
    return CarriedOver(group, carried["examples"], Spend(*carried["spent"]))


def _to_carry(database: Database, template: ProgramTemplate) -> dict[str, Any]:
    run = read_run(database)
    births = {birth.id: birth for birth in run.lineage}
    members = [_stored_form(template, births[member]) for member in run.members]
    scored = {template.seed, *(_individual(database, *member) for member in members)}
    examples = 0
    while all(database.result(RolloutJob(one, "metric", examples).key) is not None for one in scored):
        examples += 1
    searched = replace(run.spend - run.test_spend, seconds=0)  # the tests and the clock are counted elsewhere
    spent = searched * (1 - examples * len(scored) / max(1, searched.rollouts))
    return {"members": members, "examples": examples, "spent": spent.row()}


def _stored_form(template: ProgramTemplate, birth: Birth) -> list[Any]:
    instructions = template.instructions_of(with_prompts(template.program, birth.instructions, {}, {}))
    nearest = [(name, birth.nearest[name]) for name in sorted(template.names) if name in birth.nearest]
    return [instructions, [demo.steps for demo in as_demos(birth.demos)], birth.model, nearest]


def _individual(database: Database, instructions: Any, demos: Any, model: str = "", nearest: Any = ()) -> Individual:
    banks = {state["bank"]: read_bank(database, state["bank"]) for _, state in nearest}
    return Individual(
        tuple(instructions),
        tuple(Demo(NO_EXAMPLE, tuple(map(tuple, steps))) for steps in demos),
        tuple((name, Nearest.load(state, banks)) for name, state in nearest),
        model,
    )
