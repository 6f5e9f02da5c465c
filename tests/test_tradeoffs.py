"""Which rows `tradeoffs()` lists, and that each can be served with a confidence."""

from dataclasses import replace

import pytest

from dspy_cevolve import Consensus
from tests.support.two_models import PRICES, cheap, dear, is_right, model, on, questions


def calibrated(*members):
    members = [on(model(name, says, probabilities=False)) for name, says in members]
    return Consensus(members, "majority").calibrate(questions(0, 60), is_right, prices=PRICES, num_threads=1)


@pytest.fixture(scope="module")
def outvoted():
    """Two weak members agree, and outvote the first."""
    return calibrated(("mini", dear), ("mini", cheap), ("mini", cheap))


@pytest.mark.parametrize("reports_tokens", [True, False])
def test_a_beaten_full_vote_is_listed_only_while_it_is_in_use(outvoted, reports_tokens):
    calibration = outvoted.calibration if reports_tokens else replace(outvoted.calibration, tokens=[0.0] * 4)
    first, full = calibration.tradeoffs()
    assert (first.name, full.name) == ("stop_at=0", "full vote")
    assert first.score > full.score and first.calls < full.calls
    assert list(calibration.tradeoffs(in_use=0.0)) == [first]
    assert [row.stop_at for row in calibration.tradeoffs(in_use=1.0)] == [0.0, 1.0]


def test_every_row_is_served_with_its_threshold(outvoted):
    pair = calibrated(("large", dear), ("mini", cheap))
    for ensemble in (outvoted, pair, calibrated(("mini", dear))):
        table = ensemble.tradeoffs()
        assert len(table) and "members[0] alone" in str(table)
        for row in table:
            ensemble.stop_at = row.stop_at
            assert row.threshold(0.6) == ensemble.threshold(0.6) is not None
            assert ensemble(question="Question 500").ballot.confidence > 0
