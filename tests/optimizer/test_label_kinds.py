"""Labels of every type, rare classes, and the rows that a classifier has learnt. The messages are model-written."""

import enum
import random
import re
from typing import Literal

import dspy
import numpy as np
import pytest

from dspy_cevolve import Budget, CEvolve, ConfigError, Consensus, compare
from dspy_cevolve.evaluation import classifying
from tests.optimizer.test_classifier import PROGRAM, WORDS, accuracy, answers, exact, messages, model
from tests.support.scripted import scripted_lm
from tests.support.tokens import token_lm


class Team(enum.Enum):
    BILLING, DELIVERY, ACCOUNT = 0, 1, 2


def typed(kind):
    return dspy.Predict(dspy.Signature({"text": (str, dspy.InputField()), "label": (kind, dspy.OutputField())}))


def relabelled(rows, values):
    """Each class gets the value at its place."""
    return [row.copy(label=values[list(WORDS).index(row.label)]).with_inputs("text") for row in rows]


def guessing(rows, right, values):
    labels = {row.text: row.label for row in rows}

    def reply(system, texts):
        text = re.findall(r"About the \w+, case \d+", texts[-1])[-1]
        rng = random.Random(text)
        label = labels[text] if rng.random() < right else rng.choice(values)
        return f"<label>{'null' if label is None else getattr(label, 'value', label)}</label>"

    return scripted_lm(reply)


def run(program, rows, lm, metric=exact, calls=150, **options):
    evolver = scripted_lm(lambda *_: "", model="scripted/evolver")
    optimizer = CEvolve(metric, evolver_lm=evolver, budget=Budget(calls=calls), progress=False, **options)
    with dspy.context(lm=lm):
        return optimizer.compile(program, trainset=rows)


KINDS = {
    "optional": (Literal["billing", "delivery"] | None, ["billing", "delivery", None]),
    "bool": (bool, [False, True, False]),
    "enum": (Team, list(Team)),
    "numpy": (int, list(np.arange(3))),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_classifier_gives_every_label_in_its_own_type(kind, tmp_path):
    annotation, values = KINDS[kind]
    rows = relabelled(messages(190, telling=1), values)
    lm, new = guessing(rows, 0.3, values), rows[160:]
    run(typed(annotation), rows[:160], lm).save(tmp_path / "saved.json")
    ensemble = Consensus.from_file(tmp_path / "saved.json", typed(annotation))
    assert ensemble.calibration.classifier and accuracy(ensemble, lm, new) > 0.9
    assert {one.label for one in answers(ensemble, lm, new)} == set(values)


def test_the_probability_of_no_label_is_read():
    def steps(system, texts):
        chance = 0.4 if int(re.search(r"\d+", texts[-1])[0]) % 2 else 0.1
        return ["<label>", {"red": 1 - chance, "null": chance}, "</label>"]

    rows = [dspy.Example(text=str(n), label=None if n % 2 else "red").with_inputs("text") for n in range(40)]
    with dspy.context(lm=token_lm(steps)):
        ensemble = Consensus([typed(Literal["red", "blue"] | None)], "weighted").calibrate(rows, exact)
        assert [ensemble(text=text).label for text in ("41", "42")] == [None, "red"]


def test_an_answer_that_the_programs_own_code_gives_is_not_replaced_by_a_declared_label():
    class Routed(dspy.Module):
        def __init__(self):
            self.route = typed(Literal["billing", "delivery"])

        def forward(self, text):
            known = any(word in text for word in WORDS["account"])
            return dspy.Prediction(label="account") if known else self.route(text=text)

    rows = messages(190, telling=1)
    lm = guessing(rows, 0, ["billing", "delivery"])
    assert accuracy(run(Routed(), rows[:160], lm), lm, rows[160:]) > 0.9


@pytest.mark.parametrize("most", [4000, 100], ids=["few rows", "many rows"])
def test_a_rare_class_is_among_the_rows_that_confirm_the_result(most, monkeypatch):
    monkeypatch.setattr(classifying, "MANY_ROWS", most)
    monkeypatch.setattr(classifying, "MOST_SCORED", 90)
    rows = messages(300, telling=0.9, weights=[16, 8, 1.2])
    ensemble = run(PROGRAM, rows, model(rows, 0.3), calls=700, objective="macro_f1")
    assert ensemble.run.verdict.basis == "fresh" and ensemble.calibration.classifier
    assert ensemble.calibration.rows_of("account").any()


@pytest.mark.parametrize("fields", [{}, {"label": "Reply number {}"}], ids=["no label", "free text"])
def test_an_objective_over_classes_is_refused_before_any_call_where_there_are_none(fields):
    rows = [
        dspy.Example(text=f"Case {n}", **{name: text.format(n) for name, text in fields.items()}).with_inputs("text")
        for n in range(60)
    ]
    lm = scripted_lm(lambda *_: "<label>Reply</label>")
    with pytest.raises(ConfigError, match=r'objective="macro_f1".*classes'):
        run(typed(str), rows, lm, lambda example, prediction: 1.0, objective="macro_f1")
    assert not lm.engine.requests


def test_compare_leaves_out_the_rows_that_a_classifier_was_fitted_on():
    rows = messages(130, telling=1)
    lm = model(rows, 0.2)
    ensemble = run(PROGRAM, rows[:120], lm)
    with dspy.context(lm=lm):
        result = compare({"ensemble": ensemble}, rows[110:], exact)
    assert ensemble.calibration.classifier and result.in_prompt == tuple(range(10))
