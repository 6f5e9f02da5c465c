import copy
import json
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import dspy
import pytest

from dspy_cevolve import ConfigError, Consensus, Majority, Run, Select, StoreError
from tests.support.voters import obedient_lm, saying

pytestmark = pytest.mark.quick
SAMPLE = Path(__file__).parent / "samples" / "ensemble-v1.json"
KEY = "sk-not-for-files"


class Pipeline(dspy.Module):
    def __init__(self, step):
        self.step = step

    def forward(self, question):
        return self.step(question=question)


def ensemble_of(answers, **options):
    return Consensus([saying(answer) for answer in answers], **options)


def answers_of(program):
    with dspy.context(lm=obedient_lm()):
        return "".join(vote.prediction.answer for vote in program(question="?").ballot.votes if vote.prediction)


def behaviour(ensemble):
    """The requests that it sends and the answers that it gives. A new process runs this too."""
    with dspy.context(lm=(lm := obedient_lm())):
        answers = [ensemble(question=f"number {n}").answer for n in range(8)]
    return json.dumps([answers, sorted(lm.engine.requests), repr(ensemble)])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ensemble.json"


def test_a_new_process_sends_the_same_requests_and_draws_the_same_lots(path):
    ensemble = ensemble_of("ABC", aggregator=Majority("answer", ties="lot", seed=3))
    first, second, third = ensemble.members
    image = dspy.Image("data:image/png;base64,QUJD")
    first.demos = [dspy.Example(question=image, answer=("é", 1.0), augmented=True).with_inputs("question")]
    second.demos = [{"question": {2: None}, "answer": dspy.Reasoning(content="so")}]
    second.signature = second.signature.with_instructions("\nSay B.\n  - indented\n  - twice")
    third.signature = third.signature.with_updated_fields("answer", desc="one letter")
    ensemble.save(path)
    script = (
        "import sys; from tests.test_saved import Consensus, behaviour, saying;"
        "print(behaviour(Consensus.from_file(sys.argv[1], saying('nothing'))))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "7", "DSPY_CACHEDIR": str(path.parent)}
    output = subprocess.check_output([sys.executable, "-c", script, path], cwd=SAMPLE.parents[2], env=environment)
    assert output.decode().strip() == behaviour(ensemble)
    assert len(set(json.loads(output)[0])) > 1


def test_the_version_1_sample_loads():
    program = saying("nothing")
    ensemble = Consensus.from_file(SAMPLE, program)
    assert (ensemble.lazy, ensemble.timeout, ensemble.min_votes, ensemble.run) == (True, 30, 2, None)
    assert (ensemble.aggregator.fields, ensemble.aggregator.ties, ensemble.aggregator.seed) == (("answer",), "lot", 5)
    assert ensemble.members[0].demos == [dspy.Example(question="First letter?", answer=dspy.Reasoning(content="A"))]
    assert ensemble.members[2].config == {"temperature": 0.5}
    assert answers_of(ensemble) == "AA"
    assert answers_of(Consensus.from_file(SAMPLE, program, lazy=False)) == "AAB"
    assert (program.signature.instructions, program.demos, program.config) == ("Say nothing.", [], {})


@pytest.mark.parametrize("suffix", [".json", ".pkl"])
@pytest.mark.parametrize("before", ["X", "VWXYZ"])
def test_load_takes_the_saved_number_of_members(tmp_path, suffix, before):
    ensemble_of("ABC", aggregator="medoid").save(tmp_path / f"e{suffix}")
    ensemble = ensemble_of(before)
    ensemble.run = Run()
    ensemble.load(tmp_path / f"e{suffix}", allow_pickle=True)
    assert (answers_of(ensemble), ensemble.aggregator.name, ensemble.run) == ("ABC", "medoid", None)


def test_frozen_nested_and_unlike_members_are_saved_whole(path):
    frozen = Pipeline(Pipeline(saying("A")))
    frozen._compiled = frozen.step._compiled = True
    Consensus([frozen, saying("B"), Pipeline(ensemble_of("DCC"))]).save(path)
    programs = [Pipeline(Pipeline(saying("X"))), saying("X"), Pipeline(ensemble_of("X"))]
    assert answers_of(Consensus.from_file(path, programs)) == "ABC"


def test_it_survives_a_parents_save_load_and_reset(path):
    ensemble = ensemble_of("ABC", aggregator="medoid")
    ensemble._compiled = True
    Pipeline(ensemble).save(path)
    parent = Pipeline(ensemble_of("X"))
    parent.step.members[0].lock = threading.Lock()
    parent.load(path)
    assert (answers_of(parent.reset_copy()), parent.step.aggregator.name) == ("ABC", "medoid")
    assert parent.named_predictors() == []


def test_a_parents_set_lm_reaches_the_members_and_the_rule():
    lm, judge = obedient_lm(), obedient_lm()
    parent = Pipeline(ensemble_of("AB", aggregator="select"))
    parent.step.members[0]._compiled = True
    untouched = parent.deepcopy()
    parent.set_lm(lm)
    assert [member.lm for member in parent.step.members] == [lm, lm]
    assert parent.get_lm() is parent.step.aggregator.lm is lm
    assert untouched.get_lm() is untouched.step.aggregator.lm is None
    ensemble = ensemble_of("AB", aggregator=Select(lm=judge))
    ensemble.set_lm(lm)
    assert ensemble.aggregator.lm is judge and copy.deepcopy(ensemble).get_lm() is lm


def test_no_file_holds_a_key_or_the_run(tmp_path):
    lm = dspy.LM("openai/model", api_key=KEY, extra_headers={"Authorization": KEY})
    ensemble = Consensus([Pipeline(saying(answer)) for answer in "AAB"], Select(lm=lm))
    ensemble.set_lm(lm)
    ensemble.members[0].spare = [lm]
    ensemble.members[1].step.config.update(api_key=KEY, aws_secret_access_key=KEY)
    ensemble.run = Run(notes=(KEY,))
    for name, program in {"alone": ensemble, "nested": Pipeline(ensemble)}.items():
        program.save(tmp_path / f"{name}.json")
        program.save(tmp_path / f"{name}.pkl")
        program.save(tmp_path / name, save_program=True)
        assert answers_of(dspy.load(tmp_path / name, allow_pickle=True)) == "AAB"
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert len(files) == 8 and not [file for file in files if KEY.encode() in file.read_bytes()]
    assert ensemble.get_lm() is ensemble.aggregator.lm is lm and ensemble.run is not None
    ensemble.load(tmp_path / "alone.json")
    assert ensemble.get_lm() is ensemble.aggregator.lm is lm


def test_an_unpickled_ensemble_has_no_run():
    ensemble = Consensus([Pipeline(None)])
    ensemble.run = Run()
    assert pickle.loads(pickle.dumps(ensemble)).run is None


def test_a_custom_rule_is_asked_for(path):
    def weakest(inputs, predictions):
        return predictions[-1]

    ensemble_of("AB", aggregator=weakest).save(path)
    with pytest.raises(ConfigError, match=r"ensemble\.json.*aggregator=weakest"):
        Consensus.from_file(path, saying("X"))
    assert Consensus.from_file(path, saying("X"), aggregator=weakest).aggregator is weakest
    ensemble = ensemble_of("X", aggregator=weakest)
    ensemble.load(path)
    assert (ensemble.aggregator, len(ensemble.members)) == (weakest, 2)


@pytest.mark.parametrize(
    "program, message",
    [(dspy.Predict("question -> label"), "'question -> answer'.*'question -> label'"), (Pipeline(saying("X")), "step")],
)
def test_another_program_is_refused(program, message):
    with pytest.raises(StoreError, match=f"ensemble-v1.json.*{message}"):
        Consensus.from_file(SAMPLE, program)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ('"version": 1', '"version": 4', "Upgrade"),
        ('"version": 1', '"version": "one"', "damaged"),
        ('"format"', '"other"', "not a saved ensemble"),
        ('"members": [', '"members": ', "not JSON"),
        ('"members"', '"others"', "damaged"),
        ('"Say B."', "7", "damaged"),
        ('"min_votes": 2', '"min_votes": 9', "damaged"),
        ('"majority"', '"borda"', "borda"),
        (":Reasoning", ":Unheard", "Unheard"),
    ],
)
def test_a_bad_file_is_refused_by_name_and_changes_nothing(path, old, new, message):
    path.write_text(SAMPLE.read_text().replace(old, new))
    ensemble = ensemble_of("XY")
    with pytest.raises(StoreError, match=f"ensemble.json.*{message}"):
        ensemble.load(path)
    assert answers_of(ensemble) == "XY" and path.read_text() == SAMPLE.read_text().replace(old, new)


def test_a_missing_file_and_a_wrong_suffix(path):
    with pytest.raises(StoreError, match=r"ensemble\.json"):
        Consensus.from_file(path, saying("X"))
    with pytest.raises(ConfigError, match=r"\.json"):
        ensemble_of("A").save(path.with_suffix(".txt"))


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    ensemble_of("AB").save(path)
    ensemble = ensemble_of("C")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreError, match="No space"):
        ensemble.save(path)
    ensemble.members[0].demos = [{"question": threading.Lock()}]
    with pytest.raises(StoreError, match="demos"):
        ensemble.save(path)
    assert list(path.parent.iterdir()) == [path] and answers_of(Consensus.from_file(path, saying("X"))) == "AB"
