"""The whole of Racing on simulated tasks, which show its logic and not its accuracy on a real model."""

import math
from collections import Counter

import dspy
import numpy as np
import pytest

from benchmarks.direct import WorldEvaluator, search
from benchmarks.search.simulated import Simulated
from benchmarks.search.tasks import make_world
from dspy_cevolve import Paper, Racing
from dspy_cevolve.search.individual import Individual
from dspy_cevolve.search.protocols import Draft
from dspy_cevolve.search.racing.estimates import Estimates
from dspy_cevolve.search.racing.search import RacingSearch
from dspy_cevolve.search.scheduler import Turn, drive
from dspy_cevolve.session.preflight import auto_rollouts


class Watched(WorldEvaluator):
    """Keeps what the search asked for and reported, in order."""

    def __init__(self, world, calls, seed=0):
        super().__init__(world, calls, math.inf, seed, lots=False)
        self.requests, self.events, self.written = [], [], set()

    async def evolve(self, mutation):
        self.requests.append(mutation)
        draft = await super().evolve(mutation)
        self.written.add(draft.child)
        return draft

    def on_child(self, child, origin, **options):
        self.events.append(("child", child, origin))

    def on_migration(self, individual, source, target, iteration):
        self.events.append(("migration", individual, (source, target)))

    def search(self, max_demos=0):
        self.racing = RacingSearch(Racing(max_demos), self, self, 3, 0)
        drive(self.run(self.seed, "metric", range(8)))
        drive(self.racing.run())
        return self


@pytest.fixture(scope="module")
def watched():
    return Watched(make_world("rewrites", 1000), 3000).search()


def test_every_individual_was_written_whole_by_the_evolver(watched):
    assert set(watched.racing.population.children) <= watched.written
    assert {one for kind, one, _ in watched.events if kind == "child"} == set(watched.racing.population.children)
    assert all(request.rewrite for request in watched.requests)


def test_each_island_breeds_from_its_own_line_or_from_a_recorded_migrant(watched):
    children = watched.racing.population.children
    moves = [(one, *route) for kind, one, route in watched.events if kind == "migration"]
    homes = {(one, child.origin.island) for one, child in children.items()} | {(one, to) for one, _, to in moves}
    homes |= {(watched.seed, island) for island in range(3)}
    warm_up = [child.origin for child in children.values() if child.origin.stage == "warmup"]
    assert {origin.island for origin in warm_up if origin.parents != (watched.seed,)} == {0, 1, 2}
    assert all((origin.parents[0], origin.island) in homes for origin in warm_up)
    assert all((one, source) in homes for one, source, _ in moves)


def test_most_children_are_dropped_before_they_are_scored_in_full(watched):
    races = watched.racing.races
    counts = [races.count(child) for child in watched.racing.population.children]
    assert np.median(counts) < races.size / 3
    assert all(map(races.is_complete, watched.group))


def test_siblings_are_shown_other_failures_and_later_ones_what_was_tried(watched):
    scores = watched.cached_scores(watched.seed, "feedback")
    failures = [frozenset(e for e in request.examples if not scores[e]) for request in watched.requests[:3]]
    assert {request.parent for request in watched.requests[:3]} == {watched.seed}
    assert len(set(failures)) == 3 and all(failures)
    children = watched.racing.population.children
    tried = [(request.parent, child) for request in watched.requests for child, _ in request.tried]
    assert tried and all(children[child].origin.parents == (parent,) for parent, child in tried)


def test_the_voting_stage_shows_first_the_failures_that_lost_the_vote(watched):
    requests = [request for request in watched.requests if request.groups]
    assert requests
    for request in requests:
        ((group, _),) = request.groups
        assert request.parent in group
        assert not watched.cached_scores(request.parent, "feedback")[list(request.examples)].any()
        best = np.max([watched.cached_scores(one, "feedback")[list(request.examples)] for one in group], axis=0)
        votes = drive(watched.vote(group, "feedback", request.examples))
        order = list(zip(votes, -best, strict=True))
        assert order == sorted(order)


def test_demos_that_change_no_score_are_given_up():
    evaluator = Watched(make_world("gentle", 1000), 3000).search(max_demos=8)
    operators = Counter(child.origin.operator for child in evaluator.racing.population.children.values())
    assert 0 < operators["examples"] < operators["edit"] / 4


@pytest.mark.parametrize("seed", range(1000, 1003))
def test_a_resident_may_be_dropped_while_its_groups_are_scored(seed):
    class SlowVotes(Watched):
        async def expected_scores(self, group, examples, *, exact=False):
            await Turn(self.rollouts + self.edits + 20)
            return await self.vote(group, "metric", examples)

    evaluator = SlowVotes(Simulated("harsh", seed, metric=30, test=1), 2500).search()
    assert all(map(evaluator.racing.races.is_complete, evaluator.group))


class Queued(Watched):
    """Keeps how many rollouts were out as each came back."""

    def __init__(self, world, calls):
        super().__init__(world, calls)
        self.out, self.queues = 0, []

    async def vote(self, group, split, examples, *, exact=True):
        new = sum(int((~self._table(member, split).paid[list(examples)]).sum()) for member in group)
        self.out += new
        scores = await super().vote(group, split, examples)
        self.queues += [self.out] * new
        self.out -= new
        return scores


@pytest.mark.parametrize(("calls", "has_backlog"), [(1600, False), (3000, True)])
def test_only_a_large_search_keeps_enough_rollouts_out_for_32_threads(calls, has_backlog):
    queues = np.array(Queued(make_world("gentle", 1000), calls).search().queues)
    assert (np.mean(queues >= 96) > 0.9) == has_backlog


@pytest.mark.parametrize("seed", range(1001, 1005))
def test_a_backlog_leaves_the_voting_stage_enough_to_write_children(seed):
    requests = Watched(make_world("rewrites", seed), 3000).search().requests
    assert sum(bool(request.groups) for request in requests) >= 3


def test_a_backlog_does_not_hold_up_the_check_of_a_perfect_child():
    class FifthIsPerfect(Watched):
        async def evolve(self, mutation):
            draft = await super().evolve(mutation)
            if mutation.serial == 5:
                self._table(draft.child, "metric").answers[:] = self._gold["metric"]
            return draft

    evaluator = FifthIsPerfect(Simulated("gentle", 1000, metric=150, test=1), 3000).search()
    assert evaluator.racing.result.score == 1
    assert evaluator.rollouts < 1800


@pytest.mark.parametrize(("islands", "examples"), [(1, 300), (2, 40), (3, 300), (5, 100)])
def test_a_large_search_collects_all_that_it_handed_out_and_reports_only_scored_groups(islands, examples):
    class Reports(WorldEvaluator):
        def on_iteration(self, stage, iteration, fittest):
            stages.add(stage)
            if stage == "voting":
                assert racing.fitness.score(racing.population.seats) is not None

        async def expected_scores(self, group, examples, *, exact=False):
            await Turn(self.rollouts + self.edits + 20)
            return await self.vote(group, "metric", examples)

    evaluator = Reports(Simulated("harsh", 1000, metric=examples, test=1), 3000, math.inf, 0, lots=False)
    racing, stages = RacingSearch(Racing(0), evaluator, evaluator, islands, 0), set()
    drive(evaluator.run(evaluator.seed, "metric", range(8)))
    for calls in (3000, 6000):
        evaluator._caps = (calls, math.inf)
        drive(racing.run())
        assert evaluator.rollouts + evaluator.edits <= calls
        assert not racing.races.in_flight
        assert racing.races.are_complete(evaluator.group)
    assert stages == ({"warmup", "voting"} if islands > 1 else {"warmup"})


def test_hard_examples_count_against_no_one():
    seed, lucky, unlucky = (Individual((name,)) for name in "ABC")
    estimates = Estimates([seed], 80)
    for child in (lucky, unlucky):
        estimates.add_child(child, seed)
    estimates.observe(seed, range(80), np.r_[np.ones(40), np.zeros(40)])
    estimates.observe(lucky, range(40), np.r_[np.ones(32), np.zeros(8)])  # 80% of the easy ones
    estimates.observe(unlucky, range(40, 80), np.r_[np.ones(8), np.zeros(32)])  # 20% of the hard ones
    assert -0.2 < estimates.gain(lucky) < 0 < estimates.gain(unlucky) < 0.2


def test_racing_beats_the_papers_schedule_at_the_same_budget_and_keeps_to_it():
    leads = []
    for seed in range(1000, 1006):
        world = make_world("harsh", seed)
        racing, paper = (search(world, strategy, calls=3000, seed=seed) for strategy in (Racing(0), Paper()))
        assert 2600 < racing.calls <= 3000
        leads.append(racing.accuracy(world, world.test) - paper.accuracy(world, world.test))
    assert np.mean(leads) > 0.02


@pytest.mark.parametrize("calls", [400, 900, 1600])
def test_the_result_is_never_worse_than_the_seed_where_most_edits_harm(calls):
    for seed in range(1000, 1006):
        world = Simulated("harsh", seed, metric=calls // 6, test=1)
        result = search(world, Racing(), calls=calls, seed=seed)
        assert result.calls <= calls
        assert result.accuracy(world, result.validation) >= world.accuracy([world.seed_instruction], result.validation)


@pytest.mark.parametrize("more", [60, 200, 600])
def test_a_raised_budget_is_kept_to_as_well(more):
    for seed in range(1000, 1004):
        world = Simulated("gentle", seed, test=1)
        evaluator = WorldEvaluator(world, 1600, math.inf, seed, lots=False)
        racing = RacingSearch(Racing(0), evaluator, evaluator, 3, seed)
        drive(evaluator.run(evaluator.seed, "metric", range(8)))
        drive(racing.run())
        evaluator._caps = (1600 + more, math.inf)
        drive(racing.run())
        assert evaluator.rollouts + evaluator.edits <= 1600 + more


@pytest.mark.parametrize("predictors", [2, 3, 4])
def test_every_predictor_gets_its_share_of_the_edits(predictors):
    class Several(WorldEvaluator):
        async def evolve(self, mutation):
            asked[mutation.focus] += 1
            child = (await super().evolve(mutation)).child
            return Draft(Individual((*child.instructions, *mutation.parent.instructions[1:])))

    asked, evaluator = Counter(), Several(Simulated("gentle", 1000, test=1), 1600, math.inf, 0, lots=False)
    evaluator.seed = Individual(evaluator.seed.instructions * predictors)
    evaluator.initial_group = (evaluator.seed,)
    drive(evaluator.run(evaluator.seed, "metric", range(8)))
    drive(RacingSearch(Racing(0), evaluator, evaluator, 3, 0).run())
    assert len(asked) == predictors and max(asked.values()) - min(asked.values()) <= 2


@pytest.mark.parametrize(("level", "candidates"), [("light", 6), ("medium", 12), ("heavy", 18)])
@pytest.mark.parametrize("predictors", [1, 4])
def test_auto_allows_what_gepa_allows_itself(level, candidates, predictors):
    assert auto_rollouts(level, predictors, 300, 3) == dspy.GEPA.auto_budget(None, predictors, candidates, 300)


def test_a_late_change_of_seat_leaves_the_budget_to_score_the_only_member():
    world = make_world("rewrites", 1012)
    result = search(world, Racing(0), calls=800, seed=0, islands=1)
    assert result.calls <= 800 and list(result.instructions) != [world.seed_instruction]
