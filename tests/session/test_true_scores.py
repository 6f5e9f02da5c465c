"""Whole runs with a model that can only copy a demo. It must never seem to be right on new inputs."""

import re

import dspy
import pytest

from dspy_cevolve import Budget, CEvolve, ConfigError, Consensus, load_run
from tests.session.test_split import ticket, tickets
from tests.support.scripted import scripted_lm

pytestmark = pytest.mark.quick


def copier(system, messages):
    number = int(re.findall(r"(?i)ticket (\d+)", messages[-1])[-1])
    is_shown = re.search(rf"(?i)ticket {number}\b", " ".join([system, *messages[:-1]]))
    return f"<label>{ticket(number if is_shown else number + 1).label}</label>"


def compiled(program, trainset, testset=None, **options):
    evolver = scripted_lm(lambda system, messages: "<new_instruction>Take care.</new_instruction>", "scripted/evolver")
    optimizer = CEvolve(
        lambda example, prediction: example.label == prediction.label,
        evolver_lm=evolver,
        budget=Budget(calls=150),
        num_threads=1,
        progress=False,
        **options,
    )
    with dspy.context(lm=scripted_lm(copier)):
        return optimizer.compile(program, trainset=trainset, testset=testset)


def test_repeated_tickets_earn_no_score():
    trainset = [*tickets(18) * 5, *tickets(18, text="ticket {} is late!") * 5]
    run = compiled(dspy.Predict("text -> label"), trainset).run
    assert (run.scores.seed, run.scores.vote) == (0, 0)


def test_the_programs_own_demos_earn_no_score():
    program = dspy.LabeledFewShot(k=16).compile(dspy.Predict("text -> label"), trainset=tickets(45))
    run = compiled(program, tickets(45)).run
    assert (run.scores.seed, run.scores.vote) == (0, 0)
    assert "16 of the 45 given examples are among the program's own demos" in run.summary()


def test_an_ensemble_remembers_what_its_search_saw_however_it_is_kept(tmp_path):
    program = dspy.Predict("text -> label")
    ensemble = compiled(program, tickets(18), log_dir=tmp_path / "run")
    ensemble.save(tmp_path / "saved.json")
    loaded = Consensus.from_file(tmp_path / "saved.json", program)
    for start in (ensemble, loaded, load_run(tmp_path / "run").ensemble(program)):
        with pytest.raises(ConfigError, match="test examples were seen by the search that made the ensemble"):
            compiled(start, tickets(100, 130), testset=tickets(18))
