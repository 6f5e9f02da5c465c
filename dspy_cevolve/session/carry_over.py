"""Continuing a stored run that an earlier version of its strategy began, and that therefore cannot be replayed."""

import json
from dataclasses import dataclass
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
    spent: Spend = NOTHING

    def left_of(self, caps: dict[str, float]) -> dict[str, float]:
        return {name: max(cap - getattr(self.spent, name), 1e-9) for name, cap in caps.items()}


def carry_over(database: Database, setup: Setup) -> CarriedOver:
    """Sets the earlier search's record aside, the first time. Its replies and results stay in use."""
    revision = setup.options.strategy.revision
    if database.meta("legs") and database.meta("search_revision", 1) != revision:
        run = read_run(database)
        births = [birth for birth in run.lineage if birth.id in run.members]
        members = [_individual(setup.template, birth) for birth in births]
        jobs = [
            RolloutJob(individual, "metric", example)
            for individual in dict.fromkeys([setup.template.seed, *members])
            for example in range(len(setup.data.metric))
        ]
        reused = sum(database.result(job.key) is not None for job in jobs) / max(1, run.spend.rollouts)
        spent = (run.spend - Spend(seconds=run.spend.seconds)) * (1 - reused)  # the clock carries over by itself
        stored = [[one.instructions, [demo.steps for demo in one.demos]] for one in members]
        with database.transaction():
            database.archive_search()
            database.set_meta(search_revision=revision, carried_over={"members": stored, "spent": spent.row()})
    elif database.meta("search_revision") is None:
        database.set_meta(search_revision=revision)
    carried = database.meta("carried_over")
    if carried is None:
        return CarriedOver()
    group = tuple(
        Individual(tuple(instructions), tuple(Demo(NO_EXAMPLE, tuple(map(tuple, steps))) for steps in demos))
        for instructions, demos in carried["members"]
    )
    return CarriedOver(group, Spend(*carried["spent"]))


def _individual(template: ProgramTemplate, birth: Birth) -> Individual:
    instructions = template.instructions_of(with_prompts(template.program, birth.instructions, {}))
    steps = [[(name, json.dumps(demo, ensure_ascii=False)) for demo in demos] for name, demos in birth.demos.items()]
    return Individual(instructions, tuple(Demo(NO_EXAMPLE, tuple(filter(None, row))) for row in zip_longest(*steps)))
