"""Rules that a cluster on one small machine cannot show."""

import pickle

import dspy
import pytest

from benchmarks.server import connect
from dspy_cevolve import Consensus
from dspy_cevolve.evaluation.ray.pickling import Packer
from dspy_cevolve.evaluation.ray.pool import Layout

pytestmark = pytest.mark.quick
NODE = {"CPU": 32, "GPU": 4, "memory": 64e9}


@pytest.mark.parametrize(
    ("needs", "per_node", "heavy", "alone", "workers"),
    [
        ({"CPU": 1}, None, False, False, 1),
        ({"CPU": 1}, None, False, True, 8),
        ({"CPU": 1}, None, True, True, 1),
        ({"CPU": 1}, "max", True, False, 32),
        ({"CPU": 10}, 5, False, False, 3),
        ({"CPU": 1, "GPU": 0.5}, None, False, False, 8),
        ({"CPU": 1, "memory": 30e9}, "max", False, False, 2),
        ({"CPU": 1, "disk": 1}, 2, False, False, 0),
    ],
)
def test_workers_on_a_node(needs, per_node, heavy, alone, workers):
    assert Layout(needs, per_node, 16, 120, heavy).workers_for(NODE, alone=alone) == workers


def test_a_nested_ensemble_keeps_its_lms_but_not_their_past_prompts():
    member = dspy.Predict("text -> label")
    member.lm = connect("http://127.0.0.1:9/v1", api_key="the key")  # never called
    member.lm.history.append({"prompt": "a private prompt"})
    packer = Packer()
    packer.dump(Consensus([member]))
    assert b"a private prompt" not in packer.file.getvalue()
    assert pickle.loads(packer.file.getvalue()).members[0].lm.kwargs["api_key"] == "the key"
    assert member.lm.history == [{"prompt": "a private prompt"}]
