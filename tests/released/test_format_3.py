"""Results with retrieved demos, a verdict or a classifier, in format 3. The samples are never made again."""

import gzip
import json
from pathlib import Path

import dspy
import pytest

from dspy_cevolve import Consensus, load_run
from tests.optimizer import test_classifier as shop
from tests.optimizer.test_retrieved_demos import PROGRAM, copier, rows

pytestmark = pytest.mark.quick
SAMPLES = Path(__file__).parent / "samples" / "format-3"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
OPEN = {
    "saved ensemble": lambda folder: Consensus.from_file(folder / "ensemble.json", PROGRAM),
    "run folder": lambda folder: load_run(folder / "run").ensemble(PROGRAM),
    "pickle": lambda folder: dspy.load(folder / "pickled", allow_pickle=True),
}


@pytest.fixture
def folder(tmp_path):
    for packed in SAMPLES.rglob("*.gz"):
        path = tmp_path / packed.relative_to(SAMPLES).with_suffix("")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.decompress(packed.read_bytes()))
    return tmp_path


@pytest.mark.parametrize("form", OPEN)
def test_it_answers_as_it_did(folder, form):
    with dspy.context(lm=copier()):
        ensemble = OPEN[form](folder)
        results = [ensemble(text=row.text) for row in rows(5, 2000, kinds=40)]
    assert [[one.label, one.ballot.confidence] for one in results] == EXPECTED["answers"]


def test_a_classifier_votes_as_it_did(folder):
    messages = shop.messages(5, start=280)
    ensemble = Consensus.from_file(folder / "classifier.json", shop.PROGRAM)
    results = shop.answers(ensemble, shop.model(messages, 0.3), messages)
    assert [[one.label, one.ballot.confidence] for one in results] == EXPECTED["with the classifier"]


def test_the_run_has_its_spend_and_its_verdict(folder):
    run = load_run(folder / "run")
    assert run.spend.calls == EXPECTED["calls"]
    assert [run.verdict.deploy, run.verdict.basis, run.verdict.gain] == EXPECTED["verdict"]
