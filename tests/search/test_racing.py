"""The whole of Racing on simulated tasks, which show its logic and not its accuracy on a real model."""

import math
from collections import Counter
from dataclasses import replace

import dspy
import numpy as np
import pytest

from benchmarks.direct import WorldEvaluator, search
from benchmarks.search.simulated import Simulated
from benchmarks.search.tasks import make_world
from dspy_cevolve import ConfigError, Paper, Racing
from dspy_cevolve.search.individual import Individual
from dspy_cevolve.search.protocols import Draft
from dspy_cevolve.search.scheduler import drive
from dspy_cevolve.session.preflight import auto_rollouts


class Watched(WorldEvaluator):
    """Keeps what the search asked for and reported."""

    def __init__(self, world, calls, seed=0):
        super().__init__(world, calls, math.inf, seed, lots=False)
        self.requests, self.origins, self.stages, self.offers = [], {}, [], []

    async def evolve(self, mutation):
        self.requests.append(mutation)
        return await super().evolve(mutation)

    def on_child(self, child, origin, **options):
        assert origin.parents[0] in (*self.origins, *self.initial_group)
        self.origins[child] = origin

    def on_iteration(self, stage, iteration, fittest):
        self.stages.append((iteration, stage))

    def on_best_group(self, group, examples, fresh=()):
        for one in (self.seed, *group):
            assert not np.isnan(self.cached_scores(one, "metric")[[*examples, *fresh]]).any()
        self.offers.append(group)
        super().on_best_group(group, examples, fresh)

    def search(self, max_demos=0, islands=3):
        self.racing = Racing(max_demos).start(self, self, islands, 0)
        drive(self.run(self.seed, "metric", range(8)))
        self.reason = drive(self.racing.run())
        return self

    def rows_run(self, individual):
        return set(np.flatnonzero(~np.isnan(self.cached_scores(individual, "metric"))))

    def generation(self, individual):
        return 1 + self.generation(self.origins[individual].parents[0]) if individual in self.origins else 0


def simulated(task, seed=1000, **sizes):
    return Simulated(task, seed, **{"test": 1, **sizes})


@pytest.fixture(scope="module")
def watched():
    return Watched(make_world("rewrites", 1000), 3000).search()


def test_a_warm_up_on_every_island_is_followed_by_a_voting_stage(watched):
    iterations, stages = zip(*watched.stages, strict=True)
    assert list(iterations) == list(range(1, len(iterations) + 1))
    assert list(stages) == sorted(stages, reverse=True)
    made = {(origin.stage, origin.island) for origin in watched.origins.values()}
    assert made == {(stage, island) for stage in ("warmup", "voting") for island in range(3)}


def test_most_children_are_dropped_after_a_few_rows(watched):
    assert np.median([len(watched.rows_run(child)) for child in watched.origins]) < 0.7 * len(watched.examples)


def test_the_seeds_first_children_are_shown_different_failures(watched):
    scores = watched.cached_scores(watched.seed, "feedback")
    assert len({frozenset(one for one in request.examples if not scores[one]) for request in watched.requests[:3]}) == 3


def test_fresh_rows_are_run_only_to_confirm_the_result(watched):
    assert len(watched.fresh) >= 30 and not set(watched.fresh) & set(watched.examples)
    assert len([child for child in watched.origins if watched.rows_run(child) & set(watched.fresh)]) <= 3


def test_a_voting_child_is_written_from_its_parents_failures_with_lost_votes_first(watched):
    requests = [request for request in watched.requests if request.groups]
    assert requests
    for request in requests:
        ((group, _),) = request.groups
        assert request.parent in group
        assert not watched.cached_scores(request.parent, "feedback")[list(request.examples)].any()
        votes = drive(watched.vote(group, "feedback", request.examples)).tolist()
        assert votes == sorted(votes)


def test_a_larger_budget_buys_more_generations_where_edits_add_up():
    small, large = (Watched(simulated("no-vote"), calls).search() for calls in (1600, 6000))
    assert large.generation(large.group[0]) >= 2 * small.generation(small.group[0]) >= 6


def test_a_vote_that_only_ties_its_best_member_is_not_served():
    for seed in range(1000, 1004):
        assert len(search(simulated("no-vote", seed), Racing(0), calls=1200, seed=seed).instructions) == 1


def test_members_that_can_win_only_together_are_mostly_found():
    worlds = [make_world("complementary", seed) for seed in range(1000, 1006)]
    scores = [search(world, Racing(0), calls=3000).accuracy(world, world.test[:200]) for world in worlds]
    assert sum(score == 1 for score in scores) >= 4


def test_the_seed_mostly_stays_where_every_edit_harms():
    worlds = [make_world("harmful", seed) for seed in range(1000, 1020)]
    assert sum(search(world, Racing(0), calls=600).instructions == [world.seed_instruction] for world in worlds) >= 15


def test_racing_beats_the_papers_schedule_at_the_same_budget():
    leads = []
    for seed in range(1000, 1004):
        world = simulated("harsh", seed, test=500)
        racing, paper = (search(world, strategy, calls=3000, seed=seed) for strategy in (Racing(0), Paper()))
        leads.append(racing.accuracy(world, world.test) - paper.accuracy(world, world.test))
    assert np.mean(leads) > 0.02


def test_children_are_ranked_by_the_objective_and_not_by_the_metric():
    class Contrary(Watched):
        async def plan_score(self, group, examples, *, exact=False):
            plan = await super().plan_score(group, examples)
            return replace(plan, score=1 - plan.score)

    world = simulated("no-vote", test=500)
    (member,) = Contrary(world, 1600).search(islands=1).group
    assert world.accuracy(member.instructions, world.test) < world.accuracy([world.seed_instruction], world.test) - 0.03


def test_demos_that_change_no_score_are_soon_given_up_and_not_served():
    evaluator = Watched(simulated("gentle"), 3000).search(max_demos=8)
    kinds = Counter(origin.operator for origin in evaluator.origins.values())
    assert 0 < kinds["examples"] < kinds["edit"] / 3
    assert not evaluator.group[0].demos


@pytest.mark.parametrize("islands", [1, 2, 3, 5])
@pytest.mark.parametrize(("calls", "rows"), [(30, 10), (120, 16), (400, 300), (900, 40), (2000, 300)])
def test_a_budget_and_then_a_raised_one_are_kept_to(calls, rows, islands):
    evaluator = Watched(simulated("harsh", metric=rows), calls).search(islands=islands)
    for cap in (calls, calls + 20, 2 * calls):
        evaluator._caps = (cap, math.inf)
        if cap > calls:
            drive(evaluator.racing.run())
        assert evaluator.rollouts + evaluator.edits <= cap
        assert 1 <= len(evaluator.group) <= islands
    assert calls < 400 or evaluator.rollouts > calls


def test_a_raised_budget_confirms_on_no_row_that_the_first_one_chose_on():
    evaluator = Watched(simulated("harsh", metric=300), 2000).search()
    drawn = set(evaluator.racing.allowance.pool)
    evaluator._caps = (2800, math.inf)
    drive(evaluator.racing.run())
    assert evaluator.rollouts > 2000 and len(evaluator.fresh) >= 30 and not drawn & set(evaluator.fresh)


def test_a_stopped_run_has_something_better_than_the_seed_to_return(watched):
    assert watched.offers[0] == (watched.seed,) != watched.offers[1]
    assert len(watched.offers) > 3


@pytest.mark.parametrize("predictors", [2, 4])
def test_every_predictor_is_tried_and_the_one_whose_children_win_gets_most_edits(predictors):
    class Several(Watched):
        async def evolve(self, mutation):
            child = (await super().evolve(mutation)).child
            return Draft(Individual((*child.instructions, *mutation.parent.instructions[1:])))

    evaluator = Several(simulated("gentle"), 1600)
    evaluator.seed = Individual(evaluator.seed.instructions * predictors)
    evaluator.initial_group = (evaluator.seed,)
    asked = Counter(request.focus for request in evaluator.search().requests)
    assert len(asked) == predictors and asked[0] > 0.6 * asked.total()


@pytest.mark.parametrize(("level", "candidates"), [("light", 6), ("medium", 12), ("heavy", 18)])
@pytest.mark.parametrize("predictors", [1, 4])
def test_auto_allows_what_gepa_allows_itself(level, candidates, predictors):
    assert auto_rollouts(level, predictors, 300, 3) == dspy.GEPA.auto_budget(None, predictors, candidates, 300)


@pytest.mark.parametrize("settings", [{"max_demos": -1}, {"classifier": "no"}])
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        Racing(**settings)
