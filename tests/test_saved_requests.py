"""What is saved and loaded sends the same requests, and no saved form holds a key."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import dspy
import pytest

from dspy_cevolve import ConfigError, Consensus, Select, StoreError, Weighted
from tests.support.scripted import scripted_lm
from tests.support.voters import Listed, is_right, numbered, obedient_lm, saying

SAMPLES = Path(__file__).parent / "samples"
KEY = "sk-0123456789-not-for-files"
SETTINGS = {
    "top_k": 7,
    "frequency_penalty": 0.5,
    "presence_penalty": 0.2,
    "logprobs": True,
    "max_completion_tokens": 77,
    "temperature": 0.3,
    "stop_token_ids": [2, 3],
    "thinking": {"type": "enabled", "budget_tokens": 1024},
    "extra_body": {"min_p": 0.1, "provider": {"order": ["one"]}},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ensemble.json"


def named(name, **settings):
    """An LM that answers with its name."""
    lm = scripted_lm(lambda *_: f"<answer>{name}</answer>", model=f"scripted/{name}")
    lm.kwargs.update(settings)
    return lm


def on(*lms, **options):
    members = [saying("A") for _ in lms]
    for member, lm in zip(members, lms, strict=True):
        member.lm = lm
    return Consensus(members, **options)


def answers_of(ensemble):
    return [vote.prediction.answer for vote in ensemble(question="?").ballot.votes]


def test_every_setting_that_shapes_a_request_is_loaded_and_no_private_one(path):
    ensemble = Consensus([saying("A"), saying("B")])
    private = {"api_key": KEY, "api_base": f"http://localhost/{KEY}", "extra_headers": {"X-Team": KEY}}
    ensemble.members[0].config = {**SETTINGS, **private, "extra_body": {**SETTINGS["extra_body"], "api_key": KEY}}
    ensemble.save(path)
    assert KEY not in path.read_text()
    assert [member.config for member in Consensus.from_file(path, saying("X")).members] == [SETTINGS, {}]

    program = saying("X")
    program.config = {"top_p": 0.5, "api_key": "mine"}
    loaded = Consensus.from_file(path, program)
    assert [member.config for member in loaded.members] == [{**SETTINGS, "api_key": "mine"}, {"api_key": "mine"}]


def test_a_file_cannot_send_requests_elsewhere(path):
    Consensus([saying("A")]).save(path)
    state = json.loads(path.read_text())
    state["members"][0]["self"]["config"] = {"api_base": "http://localhost:1", "model": "other", "ssl_verify": False}
    path.write_text(json.dumps(state))
    assert Consensus.from_file(path, saying("X")).members[0].config == {}


def test_a_setting_that_cannot_be_saved_is_named(path, caplog):
    ensemble = Consensus([saying("A")])
    ensemble.members[0].config = {"unheard_of": KEY}
    ensemble.save(path)
    assert "['unheard_of']" in caplog.text and KEY not in caplog.text + path.read_text()


def test_an_older_file_takes_the_settings_that_it_lacks_from_the_program():
    program = saying("X")
    program.config = {"top_k": 7}
    assert Consensus.from_file(SAMPLES / "ensemble-v1.json", program).members[2].config == {
        "temperature": 0.5,
        "top_k": 7,
    }


def test_members_get_their_models_back_by_name(path):
    mini, large = named("mini"), named("large")
    on(mini, large, mini).save(path)
    loaded = Consensus.from_file(path, saying("X"), lms=[large, mini])
    assert [member.lm for member in loaded.members] == [mini, large, mini]
    assert answers_of(loaded) == ["mini", "large", "mini"]

    ensemble = on(large, mini)
    ensemble.load(path)
    assert answers_of(ensemble) == ["mini", "large", "mini"]


def test_a_missing_model_is_named(path):
    on(named("mini"), named("large")).save(path)
    with pytest.raises(StoreError, match=r"ensemble\.json.*no LM for scripted/large\."):
        Consensus.from_file(path, saying("X"), lms=[named("mini")])
    with dspy.context(lm=named("other")), pytest.raises(StoreError, match="scripted/large, scripted/mini"):
        Consensus.from_file(path, saying("X"))
    with pytest.raises(ConfigError, match="lms must be"):
        Consensus.from_file(path, saying("X"), lms=["scripted/mini"])


def test_members_on_one_model_keep_their_own_settings(path):
    on(named("mini", temperature=0.2), named("mini", temperature=1.0), named("mini")).save(path)
    given = named("mini", temperature=0.2)
    loaded = Consensus.from_file(path, saying("X"), lms=[given])
    assert [member.lm.kwargs.get("temperature") for member in loaded.members] == [0.2, 1.0, None]
    assert given.kwargs["temperature"] == 0.2


def test_a_member_on_the_configured_model_and_the_rule_are_matched_too(path):
    lms = [named("mini"), named("large"), named("judge")]
    with dspy.context(lm=lms[0]):
        on(None, lms[1], aggregator=Select(lm=lms[2])).save(path)
    loaded = Consensus.from_file(path, saying("X"), lms=lms)
    assert [*(member.lm for member in loaded.members), loaded.aggregator.lm] == lms


def test_an_ensemble_on_one_model_loads_without_lms_and_says_if_it_differs(path, caplog):
    on(named("mini"), named("mini")).save(path)
    with dspy.context(lm=named("mini")):
        assert answers_of(Consensus.from_file(path, saying("X"))) == ["mini", "mini"]
    assert not caplog.text
    with dspy.context(lm=named("other")):
        assert answers_of(Consensus.from_file(path, saying("X"))) == ["other", "other"]
    assert "saved on scripted/mini" in caplog.text


def test_a_nested_ensemble_gets_its_models_too(path):
    lms = [named("mini"), named("large")]
    Consensus([on(*lms)]).save(path)
    assert answers_of(Consensus.from_file(path, on(None), lms=lms).members[0]) == ["mini", "large"]


def test_the_inputs_that_a_search_saw_are_kept(path):
    ensemble = on(None)
    ensemble.seen = ("0123456789ab", "ba9876543210")
    ensemble.deepcopy().save(path)
    assert Consensus.from_file(path, saying("X")).seen == ensemble.seen
    assert Consensus.from_file(SAMPLES / "ensemble-v1.json", saying("X")).seen == ()


def test_the_version_3_sample_loads():
    loaded = Consensus.from_file(SAMPLES / "ensemble-v3.json", saying("X"), lms=[named("mini"), named("large")])
    assert [member.config for member in loaded.members] == [{"top_k": 7}, {}]
    assert loaded.members[1].lm.kwargs["temperature"] == 0.5
    assert answers_of(loaded) == ["mini", "large"]


SCRIPT = """
import sys, dspy
from dspy_cevolve import Consensus

KEY = sys.argv[2]
judge = dspy.LM("openai/judge", api_key=KEY, api_base=f"http://localhost:1/{KEY}/v1", extra_headers={"X-Key": KEY})
judge.history.append({"prompt": "an earlier prompt"})

class Judged(dspy.Module):
    def forward(self, question):
        return dspy.Prediction(answer=judge.model, key=KEY, sent=judge.kwargs.get("api_key"), of=ensemble)

class Parent(dspy.Module):
    def __init__(self, step):
        self.step = step

ensemble = Consensus([Judged()])
ensemble.save(sys.argv[1] + "/alone", save_program=True)
Parent(ensemble).save(sys.argv[1] + "/nested", save_program=True)
dspy.load(sys.argv[1] + "/alone", allow_pickle=True)
assert ensemble(question="?").sent == KEY
"""


def test_a_global_lm_is_pickled_without_its_key(tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT, tmp_path, KEY], check=True, cwd=SAMPLES.parents[1])
    for name in ("alone", "nested"):
        content = (tmp_path / name / "program.pkl").read_bytes()
        assert KEY.encode() not in content and b"an earlier prompt" not in content
    loaded = dspy.load(tmp_path / "alone", allow_pickle=True)
    result = loaded(question="?")
    assert (result.answer, result.sent, result.of) == ("openai/judge", None, loaded)


def one_good_member(aggregator):
    truths = [number % 4 for number in range(80)]
    guesses = [number // 4 % 4 for number in range(80)]
    ensemble = Consensus([Listed(guesses), Listed(guesses), Listed(truths)], aggregator)
    return ensemble.calibrate(numbered(truths)[:64], is_right, num_threads=1), truths


def test_a_subclass_of_weighted_learns_as_weighted_does(path):
    class Tuned(Weighted):
        pass

    ensemble, truths = one_good_member(Tuned())
    ensemble.save(path)
    for one in (ensemble, Consensus.from_file(path, ensemble.members)):
        assert [one(question=number).answer for number in range(64, 80)] == truths[64:]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_change_to_a_calibrated_rule_takes_effect_and_spares_its_copies(duplicate):
    ensemble, truths = one_good_member("weighted")
    other = duplicate(ensemble)
    ensemble.aggregator.key = lambda answer: "the same"
    assert ensemble(question=65).ballot.agreement == 1
    assert ensemble.calibration is ensemble.aggregator.trust is None
    assert other.calibration and other(question=65).answer == truths[65]


def test_a_demo_that_is_edited_in_place_drops_the_calibration_and_a_new_key_does_not():
    member = saying("1")
    member.demos = [dspy.Example(question="First?", answer="1")]
    with dspy.context(lm=obedient_lm()):
        ensemble = Consensus([member]).calibrate(numbered(["1", "1"]), is_right, num_threads=1)
    member.config["api_key"] = KEY
    assert ensemble.calibration
    member.demos[0].answer = "2"
    assert ensemble.calibration is None
