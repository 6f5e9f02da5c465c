"""Continuing a stored run that an earlier version of its strategy began, and that therefore cannot be replayed."""

import json
from dataclasses import dataclass, replace
from itertools import zip_longest

from ..evaluation.worker import RolloutJob
from ..program.template import ProgramTemplate, with_prompts
from ..search.individual import NO_EXAMPLE, Demo, Group, Individual
from ..spend import NOTHING, Spend
from ..store.database import Database
from ..store.record import Birth
from ..store.snapshot import read_run
from .preflight import Setup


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
        run = read_run(database)
        births = {birth.id: birth for birth in run.lineage}
        members = [_individual(setup.template, births[member]) for member in run.members]
        scored = {setup.template.seed, *members}
        examples = 0
        while all(database.result(RolloutJob(one, "metric", examples).key) is not None for one in scored):
            examples += 1
        searched = replace(run.spend - run.test_spend, seconds=0)  # the tests and the clock are counted elsewhere
        spent = searched * (1 - examples * len(scored) / max(1, searched.rollouts))
        stored = [[one.instructions, [demo.steps for demo in one.demos], one.model] for one in members]
        carried = {"members": stored, "examples": examples, "spent": spent.row()}
        with database.transaction():
            database.archive_search()
            database.set_meta(search_revision=revision, carried_over=carried)
    elif database.meta("search_revision") is None:
        database.set_meta(search_revision=revision)
    carried = database.meta("carried_over")
    if carried is None:
        return CarriedOver()
    group = tuple(
        Individual(
            tuple(instructions),
            tuple(Demo(NO_EXAMPLE, tuple(map(tuple, steps))) for steps in demos),
            model="".join(model),
        )
        for instructions, demos, *model in carried["members"]
    )
    return CarriedOver(group, carried["examples"], Spend(*carried["spent"]))


def _individual(template: ProgramTemplate, birth: Birth) -> Individual:
    instructions = template.instructions_of(with_prompts(template.program, birth.instructions, {}, {}))
    steps = [[(name, json.dumps(demo, ensure_ascii=False)) for demo in demos] for name, demos in birth.demos.items()]
    demos = tuple(Demo(NO_EXAMPLE, tuple(filter(None, row))) for row in zip_longest(*steps))
    return Individual(instructions, demos, model=birth.model)
