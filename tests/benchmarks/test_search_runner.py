import json
from statistics import fmean, stdev

import dspy
import pytest

from benchmarks.baselines import Job
from benchmarks.search import __main__ as runner
from benchmarks.search import fit
from benchmarks.search.methods import run_cell, run_cevolve
from benchmarks.search.problem import examples_of, program_for
from benchmarks.search.simulated import Simulated
from benchmarks.search.tables import markdown
from benchmarks.search.tasks import make_world
from benchmarks.search.text import Models, edit_block
from benchmarks.search.transport import connected
from benchmarks.server import Server
from dspy_cevolve import Budget, Racing
from dspy_cevolve.evolver.edits import apply_reply


def small_world(variant="gentle"):
    return Simulated(variant, 1000, feedback=20, metric=20, test=500)


def test_dspy_gets_the_worlds_answers_whatever_the_demos():
    world = small_world()
    instruction = world.propose(world.seed_instruction, [], 0)
    program = program_for(world)
    program.signature = program.signature.with_instructions(instruction)
    program.demos = examples_of(world.feedback[:3])
    with connected(Server(Models(world).reply), "engine") as (lm, _), dspy.context(lm=lm):
        for sample, config in enumerate([{}, {"temperature": 1.0}, {"temperature": 1.0}]):
            answers = [program(question=question.text, config=config).answer for question in world.test[:30]]
            assert answers == [world.answer(instruction, question, sample) for question in world.test[:30]]


def test_an_edit_block_turns_the_parent_into_the_proposed_child():
    world = small_world()
    parent = world.seed_instruction
    for nonce in range(60):
        child = world.propose(parent, [], nonce)
        edited = apply_reply(edit_block(parent, child), {"self": parent}, "self")["self"]
        assert edited.split() == child.split()
        parent = edited


@pytest.mark.parametrize("method", ["gepa", "racing-no-demos"])
def test_both_transports_give_the_same_result(method):
    results = [run_cell(small_world(), method, 200, 0, transport)[method] for transport in ("engine", "loopback")]
    for result in results:
        del result["transport"], result["cpu_seconds"]
    assert results[0] == results[1]
    assert results[0]["calls"] > results[0]["rollouts"] > 100


@pytest.mark.parametrize("method", ["gepa", "racing-no-demos"])
def test_an_optimizer_improves_on_the_seed_for_about_its_budget(method):
    world = Simulated("no-vote", 1000, feedback=50, metric=60, test=500)
    result = run_cell(world, method, 800, 0, "engine")[method]
    assert result["accuracy"] > world.accuracy([world.seed_instruction], world.test)
    assert result["calls"] == pytest.approx(800, rel=0.15)


def test_a_finished_cell_is_not_run_again(tmp_path, capsys):
    command = ["--tasks", "gentle", "--methods", "seed", "--budgets", "100", "--out", str(tmp_path / "search")]
    runner.main([*command, "--seeds", "1"])
    capsys.readouterr()
    runner.main([*command, "--seeds", "2"])
    assert [line.split(", ")[1] for line in capsys.readouterr().out.splitlines()] == ["seed 1"]
    assert [json.loads(line)["seed"] for line in (tmp_path / "search.jsonl").read_text().splitlines()] == [0, 1]
    assert "| Seed | 4" in (tmp_path / "search.md").read_text()


def test_leads_are_paired_by_world():
    accuracies = {"gepa": [0.40, 0.50, 0.60, 0.99], "racing-no-demos": [0.41, 0.52, 0.63]}
    rows = [
        {"task": "gentle", "seed": seed, "budget": 10, "method": method, "accuracy": value, "first_member": 0.4}
        for method, values in accuracies.items()
        for seed, value in enumerate(values)
    ]
    # Leads of 1, 2 and 3 points: a standard deviation of 1, and t = 4.303 for two degrees of freedom.
    assert "| GEPA | +2.0 ± 2.5 | +2.0 ± 2.5 |" in markdown(rows)


def test_a_direct_run_keeps_to_the_budget():
    world = Simulated("gentle", 1000, test=200)
    result = run_cell(world, "racing-no-demos", 600, 0, "direct")["racing-no-demos"]
    assert 300 < result["rollouts"] < result["calls"] <= 600
    assert result["tokens"] is None


def racing_under(world, tokens):
    """The tokens that it uses, and the accuracy of its result."""
    server = Server(Models(world).reply)
    with connected(server, "engine") as (lm, evolver), dspy.context(lm=lm.copy(max_tokens=20), disable_history=True):
        data = examples_of(world.feedback), examples_of(world.metric)
        job = Job(program_for(world), *data, evolver.copy(max_tokens=2_000), 600, 0)
        served = run_cevolve(job, server, world, Racing(max_demos=0), budget=Budget(tokens=tokens))[""]
    return server.stats().tokens, served.accuracy(world, world.test)


def test_racing_keeps_to_a_cap_on_tokens():
    tokens, _ = racing_under(Simulated("gentle", 1000, feedback=20, metric=40, test=10), 60_000)
    assert 30_000 < tokens <= 60_000


def test_a_cap_on_tokens_is_used_well_where_children_are_much_longer_than_the_seed():
    world = make_world("rewrites", 1000)
    tokens, accuracy = racing_under(world, 600_000)
    assert 480_000 < tokens <= 600_000
    assert accuracy > world.accuracy([world.seed_instruction], world.test)


def test_the_rewrites_task_has_edits_like_the_published_searches(shared_data):
    theirs, ours = fit.published(shared_data), fit.simulated(worlds=12)
    assert fmean(ours.first) == pytest.approx(fmean(theirs.first), abs=3)
    assert fmean(ours.later) == pytest.approx(fmean(theirs.later), abs=1)
    assert stdev(ours.later) == pytest.approx(stdev(theirs.later), abs=1)
