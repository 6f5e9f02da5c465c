"""Demos that are retrieved for each input. The model knows nothing, and copies the answer of the last demo."""

import asyncio
import copy
import json
import pickle
import random
import re
import shutil
import statistics
import subprocess
import sys
from typing import Literal

import dspy
import pytest

from dspy_cevolve import Budget, CEvolve, ConfigError, Consensus, Racing, StoreError, compare, load_run
from dspy_cevolve.evaluation import banks
from dspy_cevolve.program.nearest import banks_of
from dspy_cevolve.program.template import ProgramTemplate
from tests.support.scripted import scripted_lm

PROGRAM = dspy.Predict("text -> label")
CASE = r"\w+ case \d+"


def word(number):
    return "".join(random.Random(number).choices("bcdfghklmnprstvz", k=9))


def rows(count, start=0, kinds=20, shift=0):
    texts = ((f"{word(n % kinds)} case {n}", f"team{(n + shift) % kinds}") for n in range(start, start + count))
    return [dspy.Example(text=text, label=label).with_inputs("text") for text, label in texts]


def copier(known=()):
    """It also knows the labels of these rows."""
    labels = {row.text: row.label for row in known}

    def reply(system, messages):
        shown = re.findall(r"<label>\s*(team\d+)", " ".join(messages[:-1])) or ["team0"]
        label = labels.get(re.findall(CASE, messages[-1])[-1], shown[-1])
        return "<plan>Like before.</plan>" * ("plan" in system) + f"<label>{label}</label>"

    return scripted_lm(reply)


def exact(example, prediction):
    return example.label == prediction.label


def compiled(train, program=PROGRAM, lm=None, calls=260, max_demos=8, valset=None, testset=None, **options):
    optimizer = CEvolve(
        exact,
        strategy=Racing(max_demos, classifier=False),
        evolver_lm=scripted_lm(lambda *_: "", model="scripted/evolver"),
        budget=Budget(calls=calls),
        num_islands=1,
        num_threads=2,
        progress=False,
        **options,
    )
    with dspy.context(lm=lm or copier()):
        return optimizer.compile(program, trainset=train, valset=valset, testset=testset)


def requests(program, examples):
    with dspy.context(lm=(lm := copier())):
        for example in examples:
            program(text=example.text)
    return lm.engine.requests


def accuracy(program, examples):
    with dspy.context(lm=copier()):
        return statistics.fmean(exact(example, program(text=example.text)) for example in examples)


def held(ensemble):
    return {row["text"]: row["label"] for bank in banks_of([ensemble]) for row in bank.values}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("retrieval")


@pytest.fixture(scope="module")
def ensemble(folder):
    return compiled(rows(200), testset=rows(20, 500), calls=320, log_dir=folder)


def test_the_nearest_rows_win_where_they_help(ensemble):
    (member,), new = ensemble.members, rows(20, 1000)
    assert type(member) is dspy.Predict and not member.demos
    assert (accuracy(PROGRAM, new), accuracy(ensemble, new), accuracy(member, new)) == (0.05, 1, 1)
    assert len(requests(member, new[:1])[0][1]) == 2 * 6 + 1


def test_it_holds_every_training_row_and_no_test_row_and_says_so(ensemble, folder):
    assert held(ensemble) == {row.text: row.label for row in rows(200)}
    assert "holds 200 of your rows" in ensemble.run.summary()
    for prompts in (ensemble.prompts(), load_run(folder).prompts()):
        assert "the 6 nearest of 200 training rows" in str(prompts)


def test_the_report_names_them(ensemble, tmp_path):
    pytest.importorskip("matplotlib")
    from dspy_cevolve.report import write_report

    write_report(ensemble.run, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Retrieved demos for" in page and "the 6 nearest of 200 training rows" in page


def test_every_copy_sends_the_same_requests(ensemble, folder, tmp_path):
    ensemble.save(tmp_path / "saved.json")
    new, loaded = rows(3, 1000), Consensus.from_file(tmp_path / "saved.json", PROGRAM)
    resumed = compiled(rows(200), lm=(lm := copier()), testset=rows(20, 500), calls=320, log_dir=folder)
    assert loaded.calibration and not lm.engine.requests
    copies = [
        loaded,
        resumed,
        load_run(folder).ensemble(PROGRAM),
        pickle.loads(pickle.dumps(ensemble)),
        copy.deepcopy(ensemble),
        ensemble.members[0].deepcopy(),
        lambda text: asyncio.run(ensemble.acall(text=text)),
        lambda text: asyncio.run(ensemble.members[0].acall(text=text)),
    ]
    assert [requests(one, new) for one in copies] == [requests(ensemble, new)] * len(copies)


def test_a_worker_in_another_process_builds_the_same_member(ensemble):
    template = ProgramTemplate(ensemble.members[0])
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).nearest[0][1].bank.id)"
    done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(template.seed), capture_output=True)
    assert done.stdout.decode().split() == list(ensemble.run.banks)
    built = ProgramTemplate(PROGRAM).build(pickle.loads(pickle.dumps(template.seed)))
    assert requests(built, rows(2, 1000)) == requests(ensemble, rows(2, 1000))


def test_a_raised_budget_replays_the_run_and_pays_for_nothing_twice(tmp_path):
    lm = copier()
    for calls in (200, 400):
        result = compiled(rows(200), lm=lm, calls=calls, log_dir=tmp_path)
    assert len(held(result)) == 200
    assert len(set(map(str, lm.engine.requests))) == len(lm.engine.requests)


def test_a_run_that_cannot_be_replayed_goes_on_with_its_retrieved_demos(ensemble, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Racing, "revision", Racing.revision + 1)
    run = compiled(rows(200), testset=rows(20, 500), calls=340, log_dir=shutil.copytree(folder, tmp_path / "run")).run
    assert run.members == ensemble.run.members == tuple(birth.id for birth in run.lineage[1:] if not birth.parents)


def test_the_file_has_the_rows_once_after_the_prompts(ensemble, tmp_path):
    path, member = tmp_path / "saved.json", ensemble.members[0]
    Consensus([member, member.deepcopy()]).save(path)
    text = path.read_text()
    assert text.count(rows(1, 199)[0].text) == 1 and text.rindex('"instructions"') < text.index(" case ")
    path.write_text(json.dumps({**json.loads(text), "banks": {}}))
    with pytest.raises(StoreError, match="damaged"):
        Consensus.from_file(path, PROGRAM)


def test_a_row_finds_neither_itself_nor_a_copy(ensemble):
    (row,) = rows(1, 157)
    for text in (row.text, f"{row.text.capitalize()}!"):
        ((_, messages),) = requests(ensemble.members[0], [dspy.Example(text=text)])
        assert len(messages) == 13 and row.text not in " ".join(messages[:-1])


def test_a_program_that_changes_its_input_is_not_shown_the_answer():
    class Prefixed(dspy.Module):
        def __init__(self):
            self.classify = dspy.Predict("text -> label")

        def forward(self, text):
            return self.classify(text=f"Ticket: {text}")

    result = compiled(rows(120, kinds=120), Prefixed(), calls=200)  # no row says anything about another
    (child,) = [birth for birth in result.run.lineage if birth.operator == "nearest"]
    assert child.examples and child.score == 0


def test_its_own_rows_are_not_scored_later(ensemble):
    with dspy.context(lm=copier()):
        result = compare({"ensemble": ensemble}, [*rows(10), *rows(10, 1000)], exact)
        assert list(result.indices) == list(range(10, 20))
        with pytest.raises(ConfigError, match="among the members' demos"):
            copy.deepcopy(ensemble).calibrate(rows(30), exact)


def test_a_warm_start_adds_the_new_rows_and_their_labels_win(ensemble):
    new = [*rows(1, shift=1), *rows(60, 2000)]
    assert held(compiled(new, ensemble, calls=150)) == {row.text: row.label for row in [*rows(200), *new]}
    assert held(compiled(new, ensemble, calls=150, max_demos=0)) == held(ensemble)


@pytest.mark.parametrize(("count", "max_demos"), [(99, 8), (200, 0)])
def test_it_needs_a_hundred_rows_and_leave_to_use_demos(count, max_demos):
    result = compiled(rows(count), max_demos=max_demos, valset=rows(40, 500), calls=150)
    assert not result.run.banks and not any(birth.nearest for birth in result.run.lineage)


def test_fixed_demos_replace_retrieved_ones(ensemble):
    result = compiled(rows(60, 2000, kinds=60), ensemble, calls=200)
    children = [birth for birth in result.run.lineage if birth.operator == "examples"]
    assert children and not any(birth.nearest for birth in children)


def test_a_large_set_is_sampled_with_its_rare_answers_and_without_the_valset(monkeypatch):
    monkeypatch.setattr(banks, "MOST_BYTES", 30_000)
    rare = dspy.Example(text="odd case 1", label="team99").with_inputs("text")
    result = compiled([*rows(1000, kinds=12), rare], valset=rows(40, 5000, kinds=12), max_demos=2, calls=200)
    kept = held(result)
    assert 300 < len(kept) < 400 and rare.text in kept and not any(int(text.split()[-1]) >= 5000 for text in kept)
    assert len(requests(result, [rare])[0][1]) == 2 * 2 + 1


def test_reasoning_is_retrieved_from_the_traces_that_were_right():
    train, program = rows(300, kinds=6), dspy.ChainOfThought("text -> label")
    lm = copier(known=random.Random(0).sample(train, 150))
    result = compiled(train, program, lm, calls=900)
    found = [json.loads(text) for bank in result.run.banks.values() for text in bank["rows"].values()]
    labels = {row.text: row.label for row in train}
    assert len(found) >= 20 and all(row["reasoning"] and labels[row["text"]] == row["label"] for row in found)
    assert accuracy(result, rows(12, 1000, kinds=6)) == 1


def test_of_hundreds_of_labels_the_prompt_offers_the_likely_ones():
    labels = Literal[tuple(f"team{number}" for number in range(201))]
    program = dspy.Predict(dspy.Signature({"text": (str, dspy.InputField()), "label": (labels, dspy.OutputField())}))
    result = compiled(rows(600, kinds=200), program, calls=200)
    new = rows(5, 1150, kinds=200)
    for row, (system, _) in zip(new, requests(result, new), strict=True):
        offered = set(re.findall(r"team\d+", system))
        assert {row.label, "team200"} <= offered and len(offered) == 41  # the last label has no row
    assert accuracy(result, new) == 1
