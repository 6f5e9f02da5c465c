from collections import Counter

import dspy
import pytest

from dspy_cevolve.demo import task

pytestmark = pytest.mark.quick


def test_splits_are_disjoint_balanced_and_fixed():
    parts = task.splits()
    assert len({example.text.casefold() for part in parts for example in part}) == 320
    for part, each in zip(parts, (12, 18, 50), strict=True):
        assert Counter(example.label for example in part) == dict.fromkeys(
            ("account", "billing", "delivery", "product"), each
        )
        assert all(list(example.inputs().keys()) == ["text"] for example in part)
    assert task.splits() == parts


def test_metric_names_the_right_team():
    gold = dspy.Example(text="Where is my parcel?", label="delivery")
    assert task.metric(gold, dspy.Prediction(label="delivery")).score == 1
    wrong = task.metric(gold, dspy.Prediction(label="billing"))
    assert (wrong.score, wrong.feedback) == (0, "This message is for delivery, not billing.")
