"""What a user reads while a run goes on, and when it has ended."""

import pytest

from dspy_cevolve.lm.ledger import Ledger, Reservation
from dspy_cevolve.spend import Spend
from dspy_cevolve.store.folder import working_in
from dspy_cevolve.store.record import RunRecord, Scores

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("members", "vote", "said"),
    [
        ((0.8,), 0.8, "result 80.0%"),
        ((0.8,), 0.9, "result 90.0%, its prompt alone 80.0%"),
        ((0.7, 0.8), 0.9, "best member 80.0%, vote of 2 90.0%"),
    ],
)
def test_only_several_members_are_called_a_vote(members, vote, said):
    summary = RunRecord(scores=Scores(0.3, members, vote, examples=10)).summary()
    assert f"On 10 validation examples (optimistic): seed 30.0%, {said}.\n" in summary


def test_a_request_in_flight_is_not_yet_paid_for(tmp_path):
    request = Reservation("key", "task", "model", Spend(calls=1, tokens=1000, dollars=0.5), shared=False)
    with working_in(tmp_path / "run") as database:
        ledger = Ledger(database, {"dollars": 1})
        ledger.open(request)
        assert (ledger.paid().dollars, ledger.total().dollars) == (0, 0.5)
        ledger.charge(request, Spend(calls=1, tokens=20, dollars=0.01), "reply")
        assert ledger.paid().dollars == ledger.total().dollars == 0.01
