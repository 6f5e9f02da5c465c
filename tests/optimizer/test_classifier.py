"""The classifier in a compiled vote, and objectives other than the mean. The messages are model-written."""

import json
import random
import re
import statistics

import dspy
import pytest

from dspy_cevolve import Budget, CEvolve, Consensus, Racing, compare, load_run
from tests.support.scripted import scripted_lm

WORDS = {
    "billing": ["invoice", "charged", "refund", "price"],
    "delivery": ["parcel", "courier", "late", "tracking"],
    "account": ["password", "login", "locked", "email"],
}
PROGRAM = dspy.Predict("text -> label: Literal['billing', 'delivery', 'account']")


def messages(count, start=0, telling=0.8, weights=None):
    """`telling` is the chance that a message has a word of its class."""
    rows = []
    for number in range(start, start + count):
        rng = random.Random(number)
        label = rng.choices(list(WORDS), weights)[0]
        word = rng.choice(WORDS[label if rng.random() < telling else rng.choice(list(WORDS))])
        rows.append(dspy.Example(text=f"About the {word}, case {number}", label=label).with_inputs("text"))
    return rows


def model(rows, accuracy):
    """Right with that chance, whatever its prompt."""
    labels = {row.text: row.label for row in rows}

    def reply(system, messages):
        text = re.findall(r"About the \w+, case \d+", messages[-1])[-1]
        rng = random.Random(text)
        return f"<label>{labels[text] if rng.random() < accuracy else rng.choice(list(WORDS))}</label>"

    return scripted_lm(reply)


def exact(example, prediction):
    return example.label == prediction.label


def compiled(rows, lm, testset=None, **options):
    evolver = scripted_lm(lambda *_: "", model="scripted/evolver")
    optimizer = CEvolve(exact, evolver_lm=evolver, budget=Budget(calls=330), progress=False, num_threads=2, **options)
    with dspy.context(lm=lm):
        return optimizer.compile(PROGRAM, trainset=rows[:200], valset=rows[200:280], testset=testset)


def answers(ensemble, lm, rows):
    with dspy.context(lm=lm):
        return [ensemble(text=row.text) for row in rows]


def accuracy(ensemble, lm, rows):
    return statistics.fmean(map(exact, rows, answers(ensemble, lm, rows)))


def test_a_classifier_helps_a_weak_model_and_is_saved_with_it(tmp_path):
    rows = messages(380)
    lm, new = model(rows, 0.3), rows[280:]
    ensemble = compiled(rows, lm, log_dir=tmp_path / "run")
    assert accuracy(PROGRAM, lm, new) < 0.65 < 0.8 < accuracy(ensemble, lm, new)
    assert len(ensemble.members) == 1 and ensemble.run.verdict.deploy != "seed"
    assert "fitted on 280 of your rows" in ensemble.run.summary()
    ensemble.save(tmp_path / "saved.json")
    assert "About the" not in json.dumps(json.loads((tmp_path / "saved.json").read_text())["calibration"])
    copies = [Consensus.from_file(tmp_path / "saved.json", PROGRAM), load_run(tmp_path / "run").ensemble(PROGRAM)]
    ballots = [[one.ballot.probabilities for one in answers(copy, lm, new[:5])] for copy in (ensemble, *copies)]
    assert ballots[0] == ballots[1] == ballots[2]


def test_calibrating_again_keeps_the_classifier_and_the_objective():
    rows = messages(400)
    lm = model(rows, 0.3)
    first = compiled(rows, lm, objective="balanced_accuracy")
    for examples in (rows[200:280], rows[280:360]):  # the same rows, and new ones
        with dspy.context(lm=lm):
            ensemble = first.deepcopy().calibrate(examples, exact, num_threads=1)
        assert ensemble.calibration.objective == "balanced_accuracy" and accuracy(ensemble, lm, rows[360:]) > 0.72


def test_the_summary_says_when_the_classifier_is_as_good_alone():
    rows = messages(280, telling=1)
    assert "The classifier is as good alone" in compiled(rows, model(rows, 0)).run.summary()


def test_the_summary_names_no_classifier_that_the_test_rows_have_ruled_out():
    misleading = dict(zip(WORDS, [*WORDS][1:] + [*WORDS][:1], strict=True))
    rows, test = messages(280), [row.copy(label=misleading[row.label]).with_inputs("text") for row in messages(60, 280)]
    ensemble = compiled(rows, model(rows + test, 0.3), testset=test)
    assert ensemble.run.scores.vote > ensemble.run.scores.seed + 0.1
    assert ensemble.calibration.classifier is None and "classifier" not in ensemble.run.summary()


@pytest.mark.parametrize("telling, most", [(0, 0.7), (0.5, 0.85)])
def test_a_classifier_never_votes_on_a_row_that_it_was_fitted_on(telling, most):
    """It knows those by heart, from their case numbers."""
    rows = messages(280, telling=telling)
    ensemble = compiled(rows, model(rows, 0.3))
    assert (ensemble.calibration.classifier is None) == (telling == 0)
    assert ensemble.run.scores.vote < most and ensemble.run.verdict.deployed.score < most


@pytest.mark.parametrize("strategy", [Racing(classifier=False), Racing(max_demos=0)])
def test_it_can_be_left_out(strategy):
    rows = messages(280)
    assert compiled(rows, model(rows, 0.3), strategy=strategy).calibration.classifier is None


def recall_of_account(examples, predictions):
    found = [one.label == "account" for gold, one in zip(examples, predictions, strict=True) if gold.label == "account"]
    return sum(found) / max(1, len(found))


@pytest.fixture(scope="module")
def skewed():
    rows = messages(480, telling=0.6, weights=[16, 8, 1.5])
    return rows, model(rows, 0.3), compiled(rows, model(rows, 0.3), num_islands=1)  # all prompts answer alike


@pytest.mark.parametrize("objective", ["macro_f1", "balanced_accuracy", recall_of_account])
def test_the_vote_aims_at_the_objective(skewed, objective):
    """Here macro F1 gains too little to be seen on these rows, so only its aim at the rare class is checked."""
    rows, lm, by_mean = skewed
    programs = {"mean": by_mean, "aimed": compiled(rows, lm, objective=objective, num_islands=1)}
    with dspy.context(lm=lm):
        judged_by = recall_of_account if objective == "macro_f1" else objective
        result = compare(programs, rows[280:], exact, objective=judged_by, num_threads=1)
    assert result["aimed"].difference > 0.02
