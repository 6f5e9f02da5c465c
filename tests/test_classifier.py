import base64
import gzip
import json
import random

import numpy as np
import pytest

from dspy_cevolve.text import Classifier, fitting

pytestmark = pytest.mark.quick
TICKETS = ["Where is my card?", "My card has not come", "I want a refund", "Please refund the fee"]


@pytest.fixture(scope="module")
def classifier():
    return Classifier.fit(TICKETS, [0, 0, 2, 2], classes=3)


def answers(classifier, texts):
    return classifier.log_probabilities(texts).argmax(axis=1).tolist()


def keyword_rows(count, classes):
    """Each row has its class's word among three random ones."""
    rng = random.Random(count)
    labels = [rng.randrange(classes) for _ in range(count)]
    return [f"{rng.randrange(900)} topic{label}x {rng.randrange(900)} {rng.randrange(900)}" for label in labels], labels


def test_probabilities_are_finite_and_sum_to_one_with_an_unseen_class_last(classifier):
    logs = classifier.log_probabilities(["REFUNDS", "lost card", "", "\ud800 ☃", "card " * 50_000])
    assert logs.shape == (5, 3) and np.isfinite(logs).all()
    assert np.exp(logs).sum(axis=1) == pytest.approx(1)
    assert logs[:2].argmax(axis=1).tolist() == [2, 0]
    assert logs[2].argmin() == 1
    assert classifier.log_probabilities([]).shape == (0, 3)


@pytest.mark.parametrize(
    ("texts", "new"),
    [
        (["我的卡还没有到", "卡在哪里", "我要退款", "请退款给我"], ["新卡没到", "怎么退款"]),
        (["บัตรยังไม่มา", "บัตรอยู่ที่ไหน", "ขอเงินคืน", "อยากได้เงินคืน"], ["บัตรหาย", "เงินคืนเมื่อไร"]),
        (["कार्ड नहीं आया", "मेरा कार्ड कहाँ है", "पैसे वापस करो", "पैसे वापस चाहिए"], ["नया कार्ड", "वापस दो"]),
        (["👍", "👍 👍", "👎", "👎 👎"], ["well 👍", "well 👎"]),
    ],
)
def test_any_script(texts, new):
    assert answers(Classifier.fit(texts, [0, 0, 1, 1], 2), new) == [0, 1]


def test_rows_with_nothing_to_learn_give_the_commonest_class():
    assert answers(Classifier.fit(["", " ", ""], [1, 1, 0], 2), ["anything"]) == [1]
    assert answers(Classifier.fit(["same", "same", "same"], [1, 1, 0], 2), ["same"]) == [1]
    single = Classifier.load(Classifier.fit(["a b", "c d"], [1, 1], 3).dump())
    assert answers(single, ["a", "z"]) == [1, 1]


def test_the_same_numbers_after_saving_refitting_and_in_any_batch(classifier):
    texts = ["a refund for my card", "where?"]
    loaded = Classifier.load(json.loads(json.dumps(classifier.dump())))
    one_by_one = np.vstack([loaded.log_probabilities([text]) for text in texts])
    assert (one_by_one == classifier.log_probabilities(texts)).all()
    assert Classifier.fit(TICKETS, [0, 0, 2, 2], 3).dump() == loaded.dump()


def test_the_version_1_sample_answers_as_it_did(pytestconfig):
    sample = json.loads((pytestconfig.rootpath / "tests" / "samples" / "classifier-v1.json").read_text())
    logs = Classifier.load(sample["classifier"]).log_probabilities(sample["texts"])
    assert logs == pytest.approx(np.array(sample["log_probabilities"]), abs=1e-5)


def packed(values, kind):
    return base64.b64encode(np.array(values, kind).tobytes()).decode()


@pytest.mark.parametrize(
    "damage",
    [
        {"version": 2},
        {"classes": 2},
        {"rows": "4"},
        {"weights": "AAAA"},
        {"weights": None},
        {"idf": "not base64!"},
        {"scales": ""},
        {"seen": packed([2, 0], "<i4")},
        {"biases": packed([0, np.nan], "<f4")},
    ],
)
def test_damage_is_a_value_error(classifier, damage):
    with pytest.raises(ValueError, match="cannot be read"):
        Classifier.load({**classifier.dump(), **damage})


@pytest.mark.parametrize("state", [None, [], {"version": 1}])
def test_something_else_is_a_value_error(state):
    with pytest.raises(ValueError, match="cannot be read"):
        Classifier.load(state)


@pytest.mark.parametrize("classes", [2, 12])
def test_beyond_the_limits_it_samples_rows_and_features_and_keeps_a_rare_class(monkeypatch, classes):
    monkeypatch.setattr(fitting, "_MAX_BYTES", 50_000)
    monkeypatch.setattr(fitting, "_MAX_FEATURES", 300)
    texts, labels = keyword_rows(5000, classes - 1)
    texts, labels = [*texts, *["a rare fraud"] * 3], [*labels, *[classes - 1] * 3]
    classifier = Classifier.fit(texts, labels, classes)
    new, truths = keyword_rows(50, classes - 1)
    assert answers(classifier, [*new, "rare fraud"]) == [*truths, classes - 1]
    assert 2000 < classifier.rows < 3000 and len(json.dumps(classifier.dump())) < 300 * (classes + 13) * 1.5
    assert Classifier.fit(texts, labels, classes).dump() == classifier.dump()


@pytest.mark.parametrize(("name", "accuracy"), [("trec", 0.63), ("banking", 0.74), ("ag_news", 0.41)])
def test_accuracy_on_public_sets_from_200_rows(shared_data, name, accuracy):
    task = json.loads(gzip.decompress((shared_data / "probabilities" / f"{name}.json.gz").read_bytes()))
    labels = task["labels"]
    texts, truths = zip(*task["train"], strict=True)
    classifier = Classifier.fit(texts, list(map(labels.index, truths)), len(labels))
    texts, truths = zip(*task["rows"], strict=True)
    right = np.equal(answers(classifier, texts), list(map(labels.index, truths)))
    assert right.mean() == pytest.approx(accuracy, abs=0.02)
