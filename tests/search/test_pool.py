"""How Racing estimates its changes' effects, and what it does with the estimates."""

import itertools
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from dspy_cevolve.search.individual import Demo, Individual
from dspy_cevolve.search.protocols import Origin
from dspy_cevolve.search.racing.effects import REMEMBERED, Belief, Effects
from dspy_cevolve.search.racing.heats import SETTLED
from dspy_cevolve.search.racing.pool import Child, Pool
from dspy_cevolve.search.racing.tuning import Tuning

SEED = Individual(("Sort it.",))


class Bench:
    """A pool on a task where each line, and each set of worked examples, is worth what `worth` says."""

    def __init__(self, worth, max_chars=8000, **tuning):
        self.worth, self.observer = worth, Mock()
        self.effects = Effects(SEED, {"edit": 0.03, "examples": 0.06})
        self.pool = Pool(
            SimpleNamespace(seed=SEED, max_chars=max_chars), self.observer, self.effects, Tuning(**tuning), 3
        )
        self.rng, self.starts = np.random.default_rng(0), itertools.count(0, 100)

    def enter(self, one, kind="edit"):
        self.effects.add_child(one, self.pool.champion, kind)
        self.pool.enter(Child(one, Origin((self.pool.champion,), 0, "warmup", 1, kind)))
        return one

    def add(self, line):
        champion = self.pool.champion
        return self.enter(Individual((f"{champion.instructions[0]}\n{line}",), champion.demos))

    def show(self, number):
        return self.enter(
            Individual(self.pool.champion.instructions, (Demo(number, (("p", str(number)),)),)), "examples"
        )

    def heat(self, runners):
        """Batches differ in ease far more than runners do in skill."""
        start, ease = next(self.starts), self.rng.uniform(0.2, 0.6)
        parts = [[*one.instructions[0].split("\n"), *(demo.example for demo in one.demos)] for one in runners]
        means = np.array([ease + sum(self.worth.get(part, 0) for part in own) for own in parts])
        self.effects.observe(
            runners, range(start, start + 100), means[:, None] + self.rng.normal(0, 0.1, (len(parts), 100))
        )

    def mixed_heats(self, count):
        for _ in range(count):
            changes = list(self.pool.changes.values())
            self.heat([self.pool.mix(one for one in changes if self.rng.random() < 0.5) for _ in range(5)])

    def fates(self):
        return {call.args[0]: call.kwargs["kept"] for call in self.observer.born.call_args_list}


def test_effects_are_told_apart_although_no_edit_runs_alone():
    worth = {f"Rule {number}.": effect for number, effect in enumerate([0.08, -0.03, 0.02, -0.2, -0.03, 0.04, -0.05])}
    bench = Bench(worth)
    children = [bench.add(line) for line in worth]
    bench.mixed_heats(20)
    assert [bench.effects.gain(SEED, child) for child in children] == pytest.approx(list(worth.values()), abs=0.012)
    bench.pool.decide()
    assert bench.pool.champion.instructions == ("Sort it.\nRule 0.\nRule 5.\nRule 2.",)
    assert bench.effects.level(bench.pool.champion) - bench.effects.level(SEED) == pytest.approx(0.14, abs=0.02)


@pytest.mark.parametrize("usual", [0.04, -0.04])
def test_a_new_edit_is_expected_to_do_as_the_others_did_but_is_not_adopted_untested(usual):
    bench = Bench({f"Rule {number}.": usual for number in range(8)})
    for line in bench.worth:
        bench.add(line)
    bench.mixed_heats(10)
    new = bench.add("New.")
    assert bench.effects.gain(SEED, new) == pytest.approx(usual, abs=0.015)
    bench.pool.decide()
    assert "New." not in bench.pool.champion.instructions[0]


def test_a_new_edit_is_worth_a_test_even_after_many_that_harmed_alike():
    bench = Bench({f"Rule {number}.": -0.08 for number in range(20)})
    for line in bench.worth:
        bench.add(line)
    bench.mixed_heats(40)
    new = bench.add("New.")
    assert bench.effects.belief(SEED, new).doubt < SETTLED < bench.pool.doubt(new)


def test_an_edit_that_was_adopted_by_luck_is_undone():
    bench = Bench({"Lucky.": 0.03, "Good.": 0.1})
    bench.add("Lucky."), bench.add("Good.")
    bench.mixed_heats(2)
    bench.pool.decide()
    assert bench.pool.champion.instructions == ("Sort it.\nGood.\nLucky.",)
    bench.worth["Lucky."] = -0.05
    bench.mixed_heats(10)
    bench.pool.decide()
    assert bench.pool.champion.instructions == ("Sort it.\nGood.",)


def test_whole_rewrites_stay_rivals_after_one_of_them_is_adopted():
    bench = Bench({"First.": 0.05, "Second.": 0.15})
    first, second = (bench.enter(Individual((text,))) for text in bench.worth)
    bench.heat([SEED, first])
    bench.pool.decide()
    assert (bench.pool.champion, set(bench.pool.changes)) == (first, {SEED, second})
    bench.heat([first, second])
    bench.pool.decide()
    assert bench.pool.champion == second
    bench.worth["Second."] = -0.1
    for _ in range(3):
        bench.heat([first, second])
    bench.pool.decide()
    assert bench.pool.champion == first
    assert [call.args[0] for call in bench.observer.migrated.call_args_list] == [first, first, second, second]


def test_partners_hold_other_good_worked_examples_before_mere_edits():
    bench = Bench({0: 0.2, 1: 0.19, 2: 0.18, 3: 0.05, "Rule.": -0.01})
    sets = [bench.show(number) for number in range(4)]
    rule = bench.add("Rule.")
    for _ in range(10):
        bench.heat([SEED, *sets, rule])
    bench.pool.decide()
    assert bench.pool.ranked()[:4] == [*sets[:3], Individual(rule.instructions, sets[0].demos)]


def test_an_edit_that_only_adds_length_is_not_adopted():
    bench = Bench({"Padding " * 500: 0.01})
    bench.add("Padding " * 500)
    bench.mixed_heats(20)
    assert bench.effects.gain(SEED, *bench.pool.changes) > 0.003
    bench.pool.decide()
    assert bench.pool.champion == SEED


def test_a_mixture_keeps_to_the_length_limit():
    bench = Bench({}, max_chars=25)
    for line in ("Rule A.", "Rule B.", "Rule C."):
        bench.add(line)
    assert bench.pool.mix(bench.pool.changes.values()).instructions == ("Sort it.\nRule A.\nRule B.",)


def test_a_full_pool_drops_the_surest_loser_and_says_so():
    bench = Bench({f"Rule {number}.": -0.01 for number in range(6)} | {"Awful.": -0.2}, pool=6)
    *_, awful = [bench.add(line) for line in bench.worth]
    bench.mixed_heats(3)
    bench.pool.decide()
    assert awful not in bench.pool.changes and len(bench.pool.changes) == 6
    assert bench.fates()[awful] is False


def test_old_scores_are_forgotten():
    bench = Bench({"Rule.": 0.1})
    child = bench.add("Rule.")
    for effect in (0.1, -0.02):
        bench.worth["Rule."] = effect
        for _ in range(REMEMBERED // 2):
            bench.heat([SEED, child])
    assert bench.effects.gain(SEED, child) == pytest.approx(-0.02, abs=0.005)


def test_doubt_is_greatest_where_a_gain_is_near_zero_and_little_known():
    assert Belief(0, 0.05).doubt == pytest.approx(0.05 * 0.3989, rel=1e-3)
    assert Belief(0, 0.05).doubt > Belief(0.03, 0.05).doubt == Belief(-0.03, 0.05).doubt > Belief(0.03, 0.01).doubt
    assert Belief(0.2, 0.01).promise == pytest.approx(0.2)
