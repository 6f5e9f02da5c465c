"""Adding rows to a calibration, thresholds for a recall, unlike inputs and drift."""

import random
import tracemalloc
from dataclasses import asdict

import dspy
import numpy as np
import pytest

from dspy_cevolve import ConfigError, Consensus
from dspy_cevolve.voting.threshold import recall_threshold

CLASSES = ("billing", "bug", "fraud")
WORDS = "my card account payment the is why was not late twice charged help please app screen login money".split()  # noqa: SIM905


def ticket(number, words=WORDS):
    return f"{' '.join(random.Random(number).choices(words, k=8))} #{number}"


def rows(start, count):
    numbers = range(start, start + count)
    return [dspy.Example(text=ticket(n), label=CLASSES[n % 3]).with_inputs("text") for n in numbers]


class Member(dspy.Module):
    def __init__(self, name, accuracy):
        self.name, self.accuracy = name, accuracy

    def forward(self, text):
        rng, number = random.Random(self.name + text), int(text.rpartition("#")[2])
        return dspy.Prediction(label=CLASSES[(number + (rng.random() > self.accuracy) * rng.choice((1, 2))) % 3])


def right(example, prediction):
    return example.label == prediction.label


def uncalibrated(rule="weighted"):
    return Consensus([Member("a", 0.8), Member("b", 0.75), Member("c", 0.7)], rule)


@pytest.fixture(scope="module")
def saved():
    return uncalibrated().calibrate(rows(0, 240), right, num_threads=1).dump_state()


@pytest.fixture
def ensemble(saved):
    loaded = uncalibrated()
    loaded.load_state(saved)
    return loaded


def test_reviewed_rows_move_neither_the_score_nor_the_confidence_nor_the_threshold(ensemble):
    new = rows(1000, 400)
    answers = [ensemble(text=one.text) for one in new]
    mistakes = [one for one, answer in zip(new, answers, strict=True) if not right(one, answer)]
    score, threshold = ensemble.calibration.score(), ensemble.threshold(0.9)
    ensemble.calibrate(mistakes, right, add=True, num_threads=1)
    assert len(mistakes) > 40
    assert (ensemble.calibration.examples, ensemble.calibration.score()) == (240, pytest.approx(score, abs=0.02))
    assert ensemble.threshold(0.9) == pytest.approx(threshold, abs=0.1)
    confidences = [ensemble(text=one.text).ballot.confidence for one in new]
    assert np.mean(confidences) == pytest.approx(np.mean([one.ballot.confidence for one in answers]), abs=0.02)


def test_a_sample_that_is_added_counts_as_if_it_had_been_there_from_the_start(ensemble):
    ensemble.calibrate(rows(240, 60), right, add=True, sample=True, num_threads=1)
    at_once = uncalibrated().calibrate(rows(0, 300), right, num_threads=1)
    assert ensemble.calibration.examples == 300
    assert (asdict(ensemble.calibration.trust), ensemble.threshold(0.9)) == (
        asdict(at_once.calibration.trust),
        at_once.threshold(0.9),
    )


def test_a_correction_overrules_the_earlier_label(ensemble):
    wrong = [(one, ensemble(text=one.text).label) for one in rows(0, 240)]
    corrections = [one.copy(label=label).with_inputs("text") for one, label in wrong if label != one.label]
    ensemble.calibrate(corrections, right, add=True, num_threads=1)
    assert (ensemble.calibration.examples, ensemble.calibration.score() > 0.97) == (240, True)


def test_reviewed_rows_teach_the_vote():
    ensemble = Consensus([Member("a", 0.5), Member("b", 0.5), Member("c", 0.97)], "weighted")
    ensemble.calibrate(rows(0, 15), right, num_threads=1)  # too few to learn from

    def accuracy():
        return np.mean([right(one, ensemble(text=one.text)) for one in rows(2000, 100)])

    before, doubtful = accuracy(), [one for one in rows(1000, 100) if ensemble(text=one.text).ballot.agreement < 1]
    ensemble.calibrate(doubtful, right, add=True, num_threads=1)
    assert (ensemble.calibration.examples, accuracy() > before + 0.1) == (15, True)


def test_adding_is_refused_before_any_call_where_there_is_nothing_to_add_to():
    with pytest.raises(ConfigError, match="add=True needs a calibrated ensemble"):
        uncalibrated().calibrate(rows(0, 5), right, add=True)
    with pytest.raises(ConfigError, match="without add"):
        uncalibrated("medoid").calibrate(rows(0, 5), right).calibrate(rows(5, 5), None, add=True)


def test_the_recall_of_a_class_holds_on_new_rows(ensemble):
    threshold = ensemble.threshold(recall={"Fraud": 0.93})
    answers = [ensemble(text=one.text) for one in rows(1000, 900) if one.label == "fraud"]
    assert np.mean([one.label == "fraud" for one in answers]) < 0.9
    assert np.mean([one.label == "fraud" or one.ballot.confidence < threshold for one in answers]) >= 0.93
    assert ensemble.threshold(0.85, recall={"fraud": 0.93}) == max(threshold, ensemble.threshold(0.85))
    assert (ensemble.threshold(recall={"fraud": 0.5}), ensemble.threshold(recall={"fraud": 0.99})) == (0, None)
    for wrong, message in [({"spam": 0.9}, "billing, bug, fraud"), ({"fraud": 95}, "recall"), (0.9, "Say what")]:
        with pytest.raises(ConfigError, match=message):
            ensemble.threshold(recall=wrong)


def test_the_promise_of_a_recall_fails_in_at_most_one_calibration_of_twenty():
    rng, recalls = np.random.RandomState(0), []
    for _ in range(400):
        confidences = rng.uniform(0.3, 1, 100).round(3)
        threshold = recall_threshold(confidences, (rng.uniform(size=100) < confidences).astype(float), 0.9)
        recalls.append(1 - (1 - max(threshold, 0.3)) ** 2 / 2 / 0.7)
    assert (np.mean(np.array(recalls) < 0.9) <= 0.05, np.mean(recalls) < 0.96) == (True, True)


def test_an_input_unlike_any_in_the_calibration_has_a_low_confidence(ensemble):
    foreign = [ensemble(text=ticket(n, ["Wetter", "heute", "sonnig", "kühl"])).ballot for n in range(1000, 1020)]
    usual = [ensemble(text=one.text).ballot for one in rows(10**9, 100)]  # a longer number is nothing new
    assert max(one.confidence for one in foreign) < 0.5 and any(one.agreement == 1 for one in foreign)
    assert np.mean([one.confidence > 0.9 for one in usual if one.agreement == 1]) > 0.9


def shifts(ensemble, texts, confidence=None):
    drift = ensemble._drift()
    for text in texts:
        answer = ensemble(text=text)
        drift.add({"text": text}, answer, confidence or answer.ballot.confidence)
    return [shift.kind for shift in drift.shifts()]


def test_drift_names_what_has_moved_and_nothing_else(ensemble):
    usual = [ticket(n) for n in range(1000, 1150)]
    assert shifts(ensemble, usual) == []
    assert shifts(ensemble, [*usual, *usual[:1] * 100]) == []
    assert shifts(ensemble, [ticket(n) for n in range(1000, 1450, 3)]) == ["labels"]
    assert shifts(ensemble, usual, confidence=0.6) == ["confidence"]
    assert "inputs" in shifts(ensemble, [ticket(n, [*WORDS, "crypto", "wallet", "token"]) for n in range(1000, 1150)])


def test_drift_takes_no_more_memory_for_more_rows(ensemble, monkeypatch):
    monkeypatch.setattr("dspy_cevolve.voting.drift.SAMPLE", 100)
    drift, answer, sizes = ensemble._drift(), dspy.Prediction(label="bug"), []
    tracemalloc.start()
    for numbers in (range(500), range(500, 5000)):
        for number in numbers:
            drift.add({"text": f"{number} " * 200}, answer, 0.9)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] < 1.5 * sizes[0]
