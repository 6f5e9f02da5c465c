import itertools
import random
from statistics import fmean

import pytest

from benchmarks.search.recorded import Recorded
from benchmarks.search.simulated import Simulated
from benchmarks.search.tasks import SIMULATED, make_world


def score(world, instruction):
    return world.accuracy([instruction], world.test)


def children(world, count, parent=None):
    return [world.propose(parent or world.seed_instruction, [], nonce) for nonce in range(count)]


@pytest.mark.parametrize("task", SIMULATED)
def test_a_simulated_world_depends_on_its_seed_alone(task):
    world, again, other = make_world(task, 1000), make_world(task, 1000), make_world(task, 1001)
    assert (len(world.feedback), len(world.metric), len(world.test)) == (150, 300, 2000)
    assert world.accuracy([world.seed_instruction], world.questions) == pytest.approx(0.44, abs=0.001)
    child = children(world, 1)[0]
    assert children(again, 1) == [child]
    assert world.answers(child) == again.answers(child) != other.answers(child)


def test_most_gentle_edits_help_and_most_harsh_ones_harm_but_a_few_help_more():
    gains = {}
    for task in ("gentle", "harsh"):
        worlds = [make_world(task, seed) for seed in range(1000, 1004)]
        gains[task] = [score(w, child) - score(w, w.seed_instruction) for w in worlds for child in children(w, 30)]
    assert fmean(gain > 0 for gain in gains["gentle"]) > 0.6
    assert fmean(gain < 0 for gain in gains["harsh"]) > 0.6
    assert max(gains["harsh"]) > max(gains["gentle"])


def test_in_the_no_vote_world_a_vote_scores_as_its_middle_member():
    world = make_world("no-vote", 1000)
    for group in itertools.combinations(children(world, 5), 3):
        assert world.accuracy(group, world.test) == sorted(score(world, member) for member in group)[1]
    assert world.answers(world.seed_instruction, sample=1) == world.answers(world.seed_instruction)


def test_samples_differ_but_are_as_accurate_as_the_answer_at_temperature_zero():
    world = Simulated("gentle", 1000, test=20_000)
    seed = world.seed_instruction
    assert world.answers(seed, 1) != world.answers(seed, 2)
    right = [world.answer(seed, question, sample=1) == question.gold for question in world.test]
    assert sum(right) / len(right) == pytest.approx(score(world, seed), abs=0.01)


def test_piling_up_lines_is_not_free():
    world = make_world("gentle", 1000)
    padded = "\n".join([world.seed_instruction, *(f"Think hard, step {number}." for number in range(60))])
    assert score(world, padded) < score(world, world.seed_instruction) - 0.1


def test_an_edit_is_usually_but_not_always_about_a_failure_that_was_shown():
    world = make_world("gentle", 1000)
    wrong, right = (next(q for q in world.feedback if topic in q.text) for topic in ("quotes", "dates"))
    edits = [world.propose(world.seed_instruction, [(wrong, False), (right, True)], nonce) for nonce in range(400)]
    assert fmean("quotes" in edit for edit in edits) == pytest.approx(0.7 + 0.3 / 8, abs=0.07)


def test_a_recorded_world_replays_sources_and_a_mix_acts_as_one_of_them():
    rng = random.Random(0)
    rows = [
        {"gold": "1", "predictions": {"a": "1", "b": rng.choice("01"), "c": None, "d": rng.choice("0001")}}
        for _ in range(600)
    ]
    world = Recorded(rows, 0)
    a, b, c, d = world.instructions
    assert world.seed_instruction == d  # the second weakest of four
    assert (score(world, a), score(world, c), len(world.test)) == (1, 0, 450)
    assert set(children(world, 40)) == {a, b, c}
    assert world.answers(f"{b}\n{d}") in (world.answers(b), world.answers(d))


def test_the_recorded_answers_load(shared_data):
    world = make_world("trec-smollm3", 1000, shared_data)
    assert len(world.instructions) == 25
    assert world.accuracy([world.seed_instruction], world.questions) == pytest.approx(0.5, abs=0.02)


def test_a_recorded_task_without_its_data_says_what_to_pass():
    with pytest.raises(ValueError, match="--data-dir"):
        make_world("trec-smollm3", 0)
