import math

import numpy as np
import pytest

from dspy_cevolve.comparison.intervals import mean_interval, paired_interval

pytestmark = pytest.mark.quick


def test_pass_fail_scores_get_wilsons_interval():
    assert mean_interval([1] * 8 + [0] * 2) == pytest.approx((0.8, 0.4902, 0.9433), abs=1e-4)
    assert mean_interval([True] * 10) == pytest.approx((1, 10 / (10 + 1.96**2), 1), abs=1e-4)


def test_a_paired_difference_counts_only_the_disagreements():
    wins, losses = 13 / 102, 5 / 102  # 12 and 4 of 100, and one more of each
    half = 1.96 * math.sqrt((wins + losses - (wins - losses) ** 2) / 102)
    result = paired_interval([1] * 12 + [0] * 4 + [1, 0] * 42, [0] * 12 + [1] * 4 + [1, 0] * 42)
    assert result == pytest.approx((0.08, wins - losses - half, wins - losses + half), abs=1e-4)


def test_a_few_alike_scores_are_not_certainty():
    assert paired_interval([1, 1, 1], [0, 0, 0])[1] < 0
    assert mean_interval([0.9, 0.9])[1] < 0.5


@pytest.mark.parametrize("n", [5, 30, 300])
def test_the_intervals_cover_the_truth(n):
    random, hits = np.random.default_rng(0), []
    for _ in range(600):
        passes, partial = random.random(n) < 0.85, random.beta(4, 1, n)
        others = np.where(random.random(n) < 0.2, random.random(n) < 0.35, passes)
        found = mean_interval(passes), mean_interval(partial), paired_interval(passes, others)
        hits.append([low <= truth <= high for (_, low, high), truth in zip(found, (0.85, 0.8, 0.1), strict=True)])
    assert np.mean(hits, axis=0).min() > 0.92


@pytest.mark.parametrize("scores", [[1, 1, 1, 0], [0.9, 0.7, 1, 0.2]])
def test_copies_of_an_input_do_not_narrow_an_interval(scores):
    baseline, groups = [0, 1, 0, 0], list("abcd") * 15
    assert mean_interval(scores * 15, groups) == pytest.approx(mean_interval(scores))
    assert paired_interval(scores * 15, baseline * 15, groups) == pytest.approx(paired_interval(scores, baseline))


def test_an_input_that_fills_most_rows_keeps_its_weight_and_widens_the_interval():
    mean, low, _ = mean_interval([1] * 95 + [0] * 5, ["same"] * 90 + list(range(10)))
    assert (mean, low < 0.3) == (0.95, True)
