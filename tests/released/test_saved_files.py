"""Pickles and JSON files that the released version wrote still load."""

import gzip
import json
import pickle
import pickletools
import re

import dspy
import pytest

import dspy_cevolve
from dspy_cevolve import Ballot, Consensus
from dspy_cevolve.local import LocalLM

from . import task

pytestmark = pytest.mark.quick
PICKLES = task.SAMPLES / "pickles"
EXPECTED = json.loads((PICKLES / "expected.json").read_text())
RULE_OPTIONS = {"Majority": {"ties": "lot", "seed": 3}, "Select": {"seed": 3}, "SetVote": {"union": True}}
ABSOLUTE_PATH = re.compile(
    rb"/(?:home|Users|root|tmp|work|usr|opt|var|mnt|private)/|site-packages|\.venv|[A-Z]:\\+Users|/[\w-]+\.py\b"
)


def load(name):
    return dspy.load(str(PICKLES / name), allow_pickle=True)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_pickled_ensemble_answers_and_saves_again(name, tmp_path):
    ensemble = load(name)
    assert type(ensemble) is Consensus
    assert ensemble.run is None
    assert task.prompts(ensemble) == EXPECTED[name]["prompts"]
    assert task.answers(ensemble) == EXPECTED[name]["answers"]
    ensemble.save(tmp_path / "again.json")
    assert task.prompts(Consensus.from_file(tmp_path / "again.json", task.Sorter())) == EXPECTED[name]["prompts"]


@pytest.mark.parametrize("name", ["Majority", "Median", "Medoid", "Select", "SetVote", "Summary"])
def test_a_pickled_ensemble_keeps_its_rule_and_settings(name):
    ensemble = load(name)
    assert type(ensemble.aggregator) is getattr(dspy_cevolve, name)
    assert list(ensemble.aggregator.fields) == ["label"]
    for option, value in RULE_OPTIONS.get(name, {}).items():
        assert getattr(ensemble.aggregator, option) == value
    assert (ensemble.lazy, ensemble.timeout, ensemble.min_votes) == (False, 30, 2)


@pytest.mark.parametrize("sample", ["compiled.json", "Majority.json", "Weighted.json", "Majority", "Weighted"])
def test_a_calibrated_ensemble_answers_with_the_same_confidence_also_once_saved_again(sample, tmp_path):
    folder, (name, _, is_json) = task.VERSIONS[2], sample.partition(".")
    if is_json:
        ensemble = Consensus.from_file(folder / sample, task.Sorter())
    else:
        ensemble = dspy.load(str(folder / "pickles" / name), allow_pickle=True)
    ensemble.save(tmp_path / "again.json")
    expected = json.loads((folder / "expected.json").read_text())[name]
    expected["confidences"] = pytest.approx(expected["confidences"], abs=0.002)
    for one in (ensemble, Consensus.from_file(tmp_path / "again.json", task.Sorter())):
        assert task.behaviour(one) == expected
        assert (one.lazy, one.timeout) == ((False, None) if name == "compiled" else (True, 30))


@pytest.mark.parametrize("version", task.VERSIONS)
def test_a_pickled_prediction_keeps_its_ballot(version):
    prediction = pickle.loads((task.VERSIONS[version] / "pickles" / "prediction.pkl").read_bytes())
    assert prediction.label == "red"
    assert type(prediction.ballot) is Ballot
    assert prediction.ballot.agreement == 1
    assert {vote.prediction.label for vote in prediction.ballot.votes if vote.status == "voted"} == {"red"}


def test_pickled_errors_keep_their_class_and_message():
    errors = pickle.loads((PICKLES / "errors.pkl").read_bytes())
    assert len(errors) == 9
    for name, error in errors.items():
        assert type(error) is getattr(dspy_cevolve, name)
        assert str(error) == "A message."


def test_an_ensembles_json_loads():
    ensemble = Consensus.from_file(task.SAMPLES / "ensemble.json", task.Sorter())
    assert task.prompts(ensemble) == EXPECTED["compiled"]["prompts"]
    assert task.answers(ensemble) == EXPECTED["compiled"]["answers"]


@pytest.mark.parametrize("form", ["json", "pickle"])
def test_a_program_keeps_its_local_model(form):
    path = task.SAMPLES / "local-program.json"
    if form == "json":
        program = task.Sorter()
        program.load(path, allow_unsafe_lm_state=True)
    else:
        program = load("local-program")
    assert type(program.sort.lm) is LocalLM
    state = program.sort.lm.dump_state()
    assert (state["context"], state["max_tokens"], state["prefers_rewrites"]) == (2048, 64, False)
    assert state["model"] == json.loads(path.read_text())["sort"]["lm"]["model"]


def unpacked(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def test_no_sample_holds_an_absolute_path():
    files = [path for path in task.SAMPLES.rglob("*") if path.is_file()]
    assert files
    for path in files:
        assert ABSOLUTE_PATH.findall(unpacked(path)) == [], path


def test_no_pickle_holds_bytecode():
    """Bytecode would tie a sample to one version of Python."""
    for path in task.SAMPLES.rglob("*.pkl*"):
        texts = {value for _, value, _ in pickletools.genops(unpacked(path)) if isinstance(value, str)}
        assert not texts & {"CodeType", "_make_function"}, path
