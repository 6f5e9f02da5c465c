"""The review threshold keeps its promise, and is found where the answers can show it."""

import dspy
import numpy as np
import pytest

from dspy_cevolve import Consensus
from dspy_cevolve.voting.threshold import find_threshold
from tests.support.voters import Listed, is_right, numbered

DRAWS, ROWS, PRECISION = 600, 200, 0.8
LEVELS = np.linspace(0.99, 0.6, 40)
TRUE_MEANS = {
    "just short everywhere": np.full(len(LEVELS), PRECISION - 0.001),
    "as the confidences say": LEVELS - 0.03,
    "good only at the top": np.where(LEVELS > 0.9, 0.97, 0.7),
}


def pass_or_fail(rng, means):
    return (rng.random(len(means)) < means).astype(float), None


def partial(rng, means):
    return rng.beta(8 * means, 8 * (1 - means)), None


def rare_disasters(rng, means):
    """A sample with no 0 in it looks as if it hardly varied."""
    usual = means + 0.02
    return usual * (rng.random(len(means)) < means / usual), None


def weighted(rng, means):
    """Half of the rows stand for a tenth of the inputs, and are always right."""
    rare = rng.random(len(means)) < 0.5
    return pass_or_fail(rng, np.where(rare, 1, (means - 0.1) / 0.9))[0], np.where(rare, 0.2, 1.8)


def thresholds(scored, means):
    rng = np.random.default_rng(0)
    for _ in range(DRAWS):
        levels = rng.integers(len(LEVELS), size=ROWS)
        rights, weights = scored(rng, means[levels])
        yield find_threshold(LEVELS[levels], rights, PRECISION, weights)


@pytest.mark.parametrize("truth", TRUE_MEANS)
@pytest.mark.parametrize("scored", [pass_or_fail, partial, rare_disasters, weighted])
def test_the_promise_fails_in_at_most_one_draw_of_twenty(scored, truth):
    means = TRUE_MEANS[truth]
    found = [threshold for threshold in thresholds(scored, means) if threshold is not None]
    assert sum(means[threshold <= LEVELS].mean() < PRECISION for threshold in found) <= 0.05 * DRAWS
    if truth != "just short everywhere":
        assert len(found) > DRAWS / 4


@pytest.mark.parametrize("scored", [pass_or_fail, partial, weighted])
def test_a_higher_precision_never_gives_a_lower_threshold(scored):
    rng = np.random.default_rng(0)
    for _ in range(30):
        confidences = rng.choice(LEVELS, size=100)
        rights, weights = scored(rng, confidences)
        found = [find_threshold(confidences, rights, precision, weights) for precision in np.linspace(0, 1, 51)]
        assert found[0] == confidences.min() and found[-1] is None
        ranks = [2 if threshold is None else threshold for threshold in found]
        assert ranks == sorted(ranks)


def test_the_threshold_lies_above_answers_that_are_wrong_or_failed():
    confidences, rights = np.repeat([0.95, 0.6, 0.0], 40), np.repeat([1.0, 0.0, 0.0], 40)
    assert find_threshold(confidences, rights, 0.9) == 0.95
    assert find_threshold(confidences[80:], rights[80:], 0.1) is None


@pytest.mark.parametrize(("count", "shown"), [(29, True), (28, False)])
def test_it_takes_29_right_answers_to_show_nine_in_ten(count, shown):
    truths = [1 + place % 2 for place in range(count)]
    ensemble = Consensus([Listed(truths) for _ in range(3)]).calibrate(numbered(truths), is_right, num_threads=1)
    assert (ensemble.threshold(0.9) is not None) == shown


class Extractor(dspy.Module):
    """Gets the fifth field of every other record wrong, and in one record of four in a way of its own."""

    def __init__(self, name):
        super().__init__()
        self.name = name

    def forward(self, number):
        return dspy.Prediction(record={**record(number), **[{}, {"e": "?"}, {}, {"e": self.name}][number % 4]})


def record(number):
    return {name: f"{name}{number}" for name in "abcde"}


def test_records_that_each_score_the_precision_or_more_all_pass():
    def fields_right(example, prediction):
        return sum(prediction.record[name] == value for name, value in example.record.items()) / 5

    examples = [dspy.Example(number=number, record=record(number)).with_inputs("number") for number in range(76)]
    ensemble = Consensus([Extractor(name) for name in "xyz"]).calibrate(examples, fields_right, num_threads=1)
    threshold = ensemble.threshold(0.8)
    assert all(ensemble(number=number).ballot.confidence >= threshold for number in range(76))
    assert ensemble.threshold(0.95) is None or ensemble.threshold(0.95) > threshold
