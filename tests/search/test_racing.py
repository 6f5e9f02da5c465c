"""Lanes, merging, and the whole of Racing on simulated tasks."""

import math
from collections import Counter

import dspy
import numpy as np
import pytest

from benchmarks.direct import WorldLab, search
from benchmarks.search.simulated import Simulated
from benchmarks.search.tasks import make_world
from dspy_cevolve import Paper, Racing
from dspy_cevolve.search.individual import Demo, Individual
from dspy_cevolve.search.protocols import Draft
from dspy_cevolve.search.racing.merge import merged
from dspy_cevolve.search.racing.search import RacingSearch
from dspy_cevolve.search.racing.tuning import Tuning
from dspy_cevolve.search.scheduler import Turn, drive, gather, run_tasks
from dspy_cevolve.session.preflight import auto_rollouts


def test_lanes_resume_in_the_order_of_their_turns_even_when_nested():
    log = []

    async def lane(name, *turns):
        for due in turns:
            await Turn(due)
            log.append(f"{name}{due}")
        return name

    async def nested():
        return await gather([lane("b", 2, 5), lane("c", 3)])

    async def main():
        return await gather([lane("a", 4, 6), nested(), lane("d", 1)])

    assert drive(main()) == ["a", ["b", "c"], "d"]
    assert log == ["d1", "b2", "c3", "a4", "b5", "a6"]


def test_a_relay_starts_lanes_as_others_make_room_for_them():
    log, queue, busy = [], [("a", 5), ("b", 2), ("c", 3), ("d", 4)], set()

    async def lane(name, due):
        busy.add(name)
        await Turn(due)
        busy.remove(name)
        log.append((name, len(queue)))

    async def main():
        await run_tasks(lambda: lane(*queue.pop(0)) if queue and len(busy) < 2 else None)

    drive(main())
    assert log == [("b", 2), ("c", 1), ("d", 0), ("a", 0)]


@pytest.mark.parametrize(
    ("base", "changed", "target", "result"),
    [
        ("Sort it.", "Sort it.\nRule A.", "Sort it.\nRule B.", "Sort it.\nRule B.\nRule A."),
        ("Sort it. Be brief.", "Sort it. Be kind.", "First read. Sort it. Be brief.", "First read. Sort it. Be kind."),
        ("One.\nTwo.\nThree.", "One.\nThree.", "One.\nTwo.\nThree.\nFour.", "One.\nThree.\nFour."),
        ("One.\nThree.", "One.\n  Two.\nThree.", "Zero.\nOne.\nThree.", "Zero.\nOne.\n  Two.\nThree."),
        ("Sort it.", "Sort it.\nRule A.", "Sort it.\nRule A.\nRule B.", "Sort it.\nRule A.\nRule B."),
        ("Sort it. Be brief.", "Sort it. Be kind.", "Sort it. Be long.", None),
        ("Sort it.", "Something new.", "Sort it.\nRule B.", None),
        ("One.\nTwo.\nThree.", "Three.\nOne.\nTwo.", "One.\nTwo.\nThree.\nFour.", None),
        ("Sort it.", "Sort it.\nRule A.", "Something new.", None),
    ],
)
def test_an_edit_is_carried_over_unless_the_same_part_has_changed(base, changed, target, result):
    assert merged(*(Individual((text,)) for text in (base, changed, target))) == (result and Individual((result,)))


def test_changes_to_other_predictors_and_to_worked_examples_combine():
    first, second = (Demo(0, (("a", "{}"),)),), (Demo(1, (("a", "[]"),)),)
    base = Individual(("a", "b"))
    assert merged(base, Individual(("A", "b"), first), Individual(("a", "B"))) == Individual(("A", "B"), first)
    assert merged(base, Individual(("a", "b"), first), Individual(("a", "b"), second)) is None


def test_racing_beats_the_papers_schedule_at_the_same_budget_and_keeps_to_it():
    leads = []
    for seed in range(1000, 1003):
        world = make_world("gentle", seed)
        racing, paper = (search(world, strategy, calls=3000, seed=seed) for strategy in (Racing(), Paper()))
        assert 2600 < racing.calls <= 3000
        assert len(racing.instructions) == 3
        leads.append(world.accuracy(racing.instructions, world.test) - world.accuracy(paper.instructions, world.test))
    assert np.mean(leads) > 0.05


def test_mixtures_find_the_few_edits_that_help_better_than_single_edits_do():
    leads = []
    for seed in range(1000, 1004):
        world = make_world("harsh", seed)
        results = [search(world, Racing(0), calls=4000, seed=seed, tuning=Tuning(mixed=mixed)) for mixed in (8, 1)]
        mixed, single = (world.accuracy(result.instructions, world.test) for result in results)
        leads.append(mixed - single)
    assert np.mean(leads) > 0.03


@pytest.mark.parametrize("calls", [400, 900, 1600])
def test_the_result_is_never_worse_than_the_seed_where_most_edits_harm(calls):
    for seed in range(1000, 1006):
        world = Simulated("harsh", seed, metric=calls // 6, test=1)
        result = search(world, Racing(), calls=calls, seed=seed)
        assert result.calls <= calls
        assert world.accuracy(result.instructions, world.metric) >= world.accuracy(
            [world.seed_instruction], world.metric
        )


@pytest.mark.parametrize("more", [60, 200, 600])
def test_a_raised_budget_is_kept_to_as_well(more):
    for seed in range(1000, 1004):
        world = Simulated("gentle", seed, test=1)
        evaluator = WorldLab(world, 1600, math.inf, seed, lots=False)
        racing = RacingSearch(Racing(0), evaluator, evaluator, 3, seed)
        drive(evaluator.run(evaluator.seed, "metric", range(8)))
        drive(racing.run())
        evaluator._caps = (1600 + more, math.inf)
        drive(racing.run())
        assert evaluator.rollouts + evaluator.edits <= 1600 + more


@pytest.mark.parametrize("predictors", [2, 3, 4])
def test_every_predictor_gets_its_share_of_the_edits(predictors):
    class Several(WorldLab):
        async def evolve(self, mutation):
            asked[mutation.focus] += 1
            child = (await super().evolve(mutation)).child
            return Draft(Individual((*child.instructions, *mutation.parent.instructions[1:])))

    asked, evaluator = Counter(), Several(Simulated("gentle", 1000, test=1), 1600, math.inf, 0, lots=False)
    evaluator.seed = Individual(evaluator.seed.instructions * predictors)
    drive(evaluator.run(evaluator.seed, "metric", range(8)))
    drive(RacingSearch(Racing(0), evaluator, evaluator, 3, 0).run())
    assert len(asked) == predictors and max(asked.values()) - min(asked.values()) <= 2


@pytest.mark.parametrize(("level", "candidates"), [("light", 6), ("medium", 12), ("heavy", 18)])
@pytest.mark.parametrize("predictors", [1, 4])
def test_auto_allows_what_gepa_allows_itself(level, candidates, predictors):
    assert auto_rollouts(level, predictors, 300, 3) == dspy.GEPA.auto_budget(None, predictors, candidates, 300)
