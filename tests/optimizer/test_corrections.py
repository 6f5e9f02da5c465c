"""`compile` of a deployed ensemble, with corrections."""

from typing import Literal, get_args

import dspy
import pytest

from dspy_cevolve import Budget, CEvolve, Consensus, Racing, load_run
from dspy_cevolve.session.earlier import is_no_worse
from dspy_cevolve.session.preflight import preflight
from dspy_cevolve.store.verdict import Measured, Verdict
from tests.support import desk
from tests.support.scripted import scripted_lm

TRAIN, TEST, NEW = desk.examples(0, 90), desk.examples(100, 30), desk.examples(200, 24, desk.NEW)


def program(*more):
    labels = Literal[("account", "billing", "shipping", *more)]
    return dspy.Predict(dspy.Signature("text -> label").with_updated_fields("label", type_=labels))


def optimizer(**options):
    return CEvolve(desk.right, **{"budget": Budget(calls=330), "num_threads": 2, "progress": False, **options})


@pytest.fixture(autouse=True)
def model():
    with dspy.context(lm=scripted_lm(desk.reply)):
        yield


@pytest.fixture(scope="module")
def deployed():
    with dspy.context(lm=scripted_lm(desk.reply)):
        return optimizer().compile(program(), trainset=TRAIN, testset=TEST)


def accuracy(ensemble, examples):
    return sum(desk.right(one, ensemble(text=one.text)) for one in examples) / len(examples)


def test_an_update_learns_a_new_class_and_scores_only_random_rows(deployed, tmp_path):
    mislabelled = [one.copy(label="billing").with_inputs("text") for one in desk.examples(300, 6, ("parcel",))]
    sets = {"trainset": TRAIN, "testset": TEST, "corrections": [*NEW, *mislabelled]}
    updated = optimizer(log_dir=tmp_path / "run").compile(deployed, **sets)
    verdict = updated.run.verdict
    assert (verdict.headline, verdict.examples) == ("Deploy the update, for its new classes", 30)
    assert verdict.seed.score == accuracy(deployed, TEST)
    assert verdict.new_classes["crypto"][1] >= 5 and "  + A label may be: crypto" in verdict.changes
    assert (updated.calibration.examples, updated.calibration.rows_of("crypto").sum()) == (30, 0)
    assert updated.calibration.classifier.model.rows == 120
    updated.save(tmp_path / "updated.json")
    loaded = [Consensus.from_file(tmp_path / "updated.json", one) for one in (program(), program("crypto"))]
    for one in (*loaded, load_run(tmp_path / "run").ensemble(program())):
        assert one.calibration and one.dump_state() == loaded[0].dump_state()
        assert accuracy(one, desk.examples(1000, 40, tuple(desk.TOPICS))) > 0.9
    assert accuracy(deployed, NEW) == 0


def test_an_earlier_ensemble_that_is_better_is_served_with_its_own_classifier(deployed, tmp_path):
    without_classifier = optimizer(strategy=Racing(classifier=False), log_dir=tmp_path)
    served = without_classifier.compile(deployed, trainset=TRAIN, testset=TEST, corrections=NEW[:1])
    assert (served.run.verdict.headline, served.run.verdict.seed.score) == ("Keep the earlier ensemble", 1)
    for one in (served, load_run(tmp_path).ensemble(program())):
        assert {**one.dump_state(), "seen": ""} == {**deployed.dump_state(), "seen": ""}
    assert "crypto" not in get_args(served.members[0].signature.output_fields["label"].annotation)


def test_corrections_overrule_labels_and_mend_demos_before_any_call():
    wrong = [one.copy(label="account").with_inputs("text") for one in (TRAIN[0], TRAIN[1], TEST[0])]
    member, bare = program(), program()
    member.demos = [wrong[0], wrong[1].copy(reasoning="It is about an account."), TRAIN[2]]
    train, test, corrections = [*wrong[:2], *TRAIN[2:]], [wrong[2], *TEST[1:]], [*TRAIN[:2], TEST[0], *NEW]
    setup = preflight(optimizer()._options(), Consensus([member, bare]), train, None, None, test, corrections)
    mended, other = map(setup.template.build, setup.template.initial_group)
    assert ([demo.label for demo in mended.demos], other.demos) == (["billing", "account", "crypto"], [])
    data = setup.data
    rows = {one.text: one.label for one in (*data.feedback, *data.metric, *data.test)}
    assert rows == {one.text: one.label for one in (*TRAIN, *TEST, *NEW)}
    assert mended.demos[-1].text in [one.text for one in data.feedback]
    assert (data.metric_classes.count("crypto"), member.demos[0].label) == (16, "account")
    assert not dspy.settings.lm.engine.requests


@pytest.mark.parametrize(
    ("loss", "share", "found", "is_served"),
    [
        (0.0, 0.0, 0.0, True),
        (0.01, 0.2, 0.0, False),
        (0.08, 0.01, 0.5, True),  # it could be chance
        (0.12, 0.01, 0.5, False),
        (0.15, 0.1, 0.8, False),
        (0.15, 0.2, 0.8, True),
    ],
)
def test_new_classes_make_up_for_a_loss_that_could_be_chance_or_that_they_outweigh(loss, share, found, is_served):
    verdict = Verdict(
        "seed", "test", 60, 60, "mean", Measured(0.9), gain=-loss, gain_interval=(-loss - 0.1, 0.1 - loss)
    )
    assert is_no_worse(verdict, share, found) == is_served


def test_without_test_rows_the_verdict_leaves_out_the_corrections_that_validated(deployed):
    run = optimizer().compile(deployed, trainset=TRAIN, corrections=NEW).run
    corrected = sum(case.expected.endswith("crypto") for case in run.cases)
    assert corrected >= 5 and run.verdict.examples == len(run.cases) - corrected


def test_rows_that_the_classifier_was_fitted_on_and_new_labels_can_be_added(deployed, caplog):
    ensemble = deployed.deepcopy().calibrate([*TRAIN[:20], *NEW[:3]], desk.right, add=True, num_threads=1)
    before, after = deployed.calibration, ensemble.calibration
    assert (after.examples, after.tokens, bool(after.classifier)) == (before.examples, before.tokens, True)
    assert accuracy(ensemble, TEST[:12]) == 1 and "3 of the added rows have a label that" in caplog.text
