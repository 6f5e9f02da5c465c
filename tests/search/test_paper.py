"""The paper's equations and algorithms, on cases small enough to work out on paper."""

import random
from collections import Counter

import numpy as np
import pytest

from dspy_cevolve import ConfigError, Paper
from dspy_cevolve.search.individual import Individual
from dspy_cevolve.search.paper.islands import Island, Resident, final_group, migrate, sample_group
from dspy_cevolve.search.paper.scores import ema, sample, softmax, voting_score
from dspy_cevolve.search.paper.search import PaperSearch, updated
from dspy_cevolve.search.protocols import Draft, PlanScore
from dspy_cevolve.search.scheduler import drive

pytestmark = pytest.mark.quick
A, B, C, D, E = (Individual((name,)) for name in "ABCDE")
SCORED = [((A, B, C), 0.9), ((A, B, D), 0.5), ((A, E, D), 0.4)]


def resident(individual, fitness, **more):
    return Resident(individual, fitness, fitness, (0,), **more)


def test_algorithm_1_samples_by_softmax():
    assert softmax([0, 1], 1.0) == pytest.approx([0.268941, 0.731059], abs=1e-6)  # 1 / (1 + e), e / (1 + e)
    assert softmax([0.60, 0.61], 0.01) == pytest.approx([0.268941, 0.731059], abs=1e-6)
    assert softmax([0, 1], 1e-6) == [0, 1]
    rng = random.Random(0)
    assert sum(sample([0, 1], 1.0, rng) for _ in range(4000)) / 4000 == pytest.approx(0.731, abs=0.02)


def test_equation_3_is_the_mean_of_the_groups_that_hold_the_individual():
    assert [voting_score(one, SCORED) for one in (A, B, C, D, E)] == pytest.approx([0.6, 0.7, 0.9, 0.45, 0.4])


def test_equation_4_weighs_the_past_by_alpha():
    assert ema(0.5, 1.0, 0.8) == pytest.approx(0.6)
    assert ema(0.6, 0.1, 0.8) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("settings", "carried", "fitness"),
    [
        (Paper(), True, 0.7),  # replaced, not averaged
        (Paper(), False, 0.3),  # 0.8 * 0.2 + 0.2 * 0.7
        (Paper(alpha=0.5), False, 0.45),
        (Paper(voting_score="max"), False, 0.34),  # 0.8 * 0.2 + 0.2 * 0.9
        (Paper(smoothing="average"), False, 0.4),  # (3 * 0.2 + 0.9 + 0.5) / 5
    ],
)
def test_the_update_of_a_fitness_and_its_ablations(settings, carried, fitness):
    after = updated(resident(B, 0.2, carried=carried, seats=3), SCORED, settings)
    assert (after.fitness, after.carried, after.seats) == (pytest.approx(fitness), False, 5)


def test_elimination_takes_the_lowest_fitness_not_the_lowest_own_score():
    island = Island([Resident(A, 0.9, 0.1, ()), Resident(B, 0.1, 0.5, ()), Resident(C, 0.5, 0.3, ())])
    island.eliminate(2)
    assert list(island.residents) == [B, C]


def test_migration_copies_the_fittest_one_step_round_the_ring():
    islands = [Island([resident(A, 0.9), resident(D, 0.1)]), Island([resident(B, 0.5)]), Island([resident(C, 0.2)])]
    assert migrate(islands, 0.0, random.Random(0)) == []
    assert migrate(islands, 1.0, random.Random(0)) == [(A, 0, 1), (B, 1, 2), (C, 2, 0)]
    assert [set(island.residents) for island in islands] == [{A, D, C}, {B, A}, {C, B}]


def test_a_group_has_one_of_each_island_and_no_one_twice():
    islands = [
        Island([resident(A, 0.5)]),
        Island([resident(A, 0.5), resident(B, 0.1), resident(C, 0.9)]),
        Island([resident(A, 0.5)]),
    ]
    rng = random.Random(0)
    groups = Counter(sample_group(islands, 1.0, rng) for _ in range(2000))
    assert set(groups) == {(A, B), (C, A)}
    assert groups[C, A] / 2000 == pytest.approx(0.69, abs=0.03)  # 1 / (1 + e ** -0.8)
    assert final_group(islands) == (C, A)


class TableEvaluator:
    """Children are handed out in order, and every answer is looked up. It is its own observer."""

    feedback_size = metric_size = 4
    classes = ("",) * 4

    def __init__(self, rows):
        self.rows = {Individual((name,)): np.array(row, dtype=float) for name, row in rows.items()}
        self.seed, *self.children = self.rows
        self.initial_group, self.max_answer_cost, self.models = (self.seed,), 1, ()
        self.requests, self.steps = [], []

    async def run(self, individual, split, examples):
        return self.rows[individual][list(examples)]

    async def vote(self, group, split, examples, exact=True):
        return (np.mean([self.rows[one][list(examples)] for one in group], axis=0) > 0.5).astype(float)

    async def plan_score(self, group, examples, exact=False):
        scores = await self.vote(group, "metric", examples)
        return PlanScore(scores.mean(), scores, len(group), fits=True)

    def answer_cost(self, individual):
        return 1

    async def evolve(self, mutation):
        self.requests.append(mutation)
        return Draft(self.children.pop(0))

    def remaining_rollouts(self):
        return 1e9

    def edit_cost(self):
        return 0

    def vote_cost(self, exact=True):
        return 0

    def on_child(self, *arguments, **options):
        pass

    def on_iteration(self, stage, iteration, fittest):
        self.steps.append((stage, [(one.instructions[0], round(fitness, 6)) for one, fitness in fittest]))

    def on_best_group(self, group, examples):
        self.group = "".join(one.instructions[0] for one in group)


def test_both_stages_step_by_step():
    # At this temperature the fittest is always drawn, or one of those tied with it.
    evaluator = TableEvaluator(
        {
            "S": [0, 0, 0, 0],
            **{"A": [1, 1, 1, 0], "B": [1, 1, 0, 0], "C": [1, 0, 0, 0]},  # warm-up
            **{"D": [0, 0, 1, 1], "E": [0, 1, 1, 0], "F": [0, 0, 0, 1]},  # voting
        }
    )
    search = PaperSearch(
        Paper(1, 1, island_size=2, groups=2000, migration_rate=0, temperature=1e-6), evaluator, evaluator, 3, 0
    )
    assert drive(search.run()) == "finished"
    assert [mutation.parent.instructions[0] for mutation in evaluator.requests] == list("SSSABC")
    assert all(len(mutation.examples) == 3 for mutation in evaluator.requests)
    assert evaluator.steps[0] == ("warmup", [("A", 0.75), ("B", 0.5), ("C", 0.25)])
    # Each child inherits its parent's score, so the eight groups are equally likely. Of four questions they get:
    # ABC 2, ABF 2, AEC 3, AEF 2, DBC 1, DBF 1, DEC 1, DEF 2. The seed, never drawn, keeps 0 and is eliminated.
    fitness = {one.instructions[0]: it.fitness for island in search.islands for one, it in island.residents.items()}
    expected = {"A": 9, "D": 5, "B": 6, "E": 8, "C": 7, "F": 7}
    assert fitness == pytest.approx({name: right / 16 for name, right in expected.items()}, abs=0.02)
    fittest = "".join(one.instructions[0] for one in final_group(search.islands))
    assert fittest[:2] == "AE"  # E, though no better than B alone
    assert evaluator.group == {"AEC": "AEC", "AEF": "A"}[fittest]  # C and F are tied, and AEF is worse than A alone


def test_a_child_inherits_its_parents_smoothed_score_and_the_parent_gets_group_feedback():
    evaluator = TableEvaluator({"S": [0, 0, 0, 0], "A": [1, 1, 0, 0], "B": [1, 1, 1, 1], "C": [0, 0, 0, 0]})
    search = PaperSearch(Paper(1, 2, groups=200, migration_rate=0, temperature=1e-6), evaluator, evaluator, 1, 0)
    drive(search.run())
    # B starts from A's carried 0.5, which its first vote replaces by 1. C inherits that: 0.8 * 1 + 0.2 * 0.
    fitness = {one.instructions[0]: it.fitness for one, it in search.islands[0].residents.items()}
    assert fitness == pytest.approx({"S": 0, "A": 0.5, "B": 1, "C": 0.8})
    assert [mutation.groups for mutation in evaluator.requests] == [(), (), (((B,), 1.0),)]


@pytest.mark.parametrize("settings", [{"alpha": 2}, {"groups": 0}, {"temperature": 0}, {"smoothing": "mean"}])
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        Paper(**settings)
