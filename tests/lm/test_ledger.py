"""Whatever the order of requests, replies, faults and crashes, what is sent stays under the caps."""

import tempfile

import dspy
import pytest
from dspy._vendor.lm15.serde import request_to_dict
from dspy.clients.requests import build_request
from hypothesis import given, settings
from hypothesis import strategies as st

from dspy_cevolve.lm.faults import Fault
from dspy_cevolve.lm.ledger import Halt, Ledger, Reservation
from dspy_cevolve.lm.pricing import Pricing, most_input_tokens
from dspy_cevolve.spend import Spend
from dspy_cevolve.store.folder import working_in

pytestmark = pytest.mark.quick
RATE = 2**-10  # dollars a token; exact in binary
caps = st.fixed_dictionaries(
    {},
    optional={"calls": st.integers(1, 12), "tokens": st.integers(1, 600), "dollars": st.floats(0.01, 0.6)},
)
steps = st.lists(
    st.tuples(
        st.sampled_from(["open", "open", "open", "charge", "charge", "refuse", "lose", "abandon", "crash"]),
        st.integers(0, 15),
        st.integers(1, 100),
    ),
    min_size=15,
    max_size=60,
)


def priced(tokens):
    return Spend(calls=1, tokens=tokens, dollars=tokens * RATE)


class Provider:
    """Keeps the true account, in which a request in flight may yet cost its whole ceiling."""

    def __init__(self, database, caps):
        self.database, self.caps, self.ledger = database, caps, Ledger(database, caps)
        self.flying, self.answered, self.calls, self.tokens, self.lost = [], {}, 0, 0, 0

    def open(self, number, size):
        reservation = Reservation(
            str(number), ("task", "judge")[number % 2], f"model {self.calls}", priced(size), shared=False
        )
        answer = self.ledger.try_open(reservation)
        if answer is None:
            assert reservation.key not in {*self.answered, *(other.key for other in self.flying)}, "paid twice"
            self.flying.append(reservation)
            self.calls, self.tokens = self.calls + 1, self.tokens + size
        elif isinstance(answer, str):
            assert answer == self.answered[reservation.key]
        else:
            assert self.flying, "it waits for nothing"

    def crash(self, number, size):
        self.lost += len(self.flying)
        self.ledger, self.flying = Ledger(self.database, self.caps), []

    def end(self, step, number, size):
        reservation = self.flying.pop(number % len(self.flying))
        if step == "charge":
            used = min(size, reservation.ceiling.tokens)
            self.tokens -= reservation.ceiling.tokens - used
            self.answered[reservation.key] = str(self.calls)
            return self.ledger.charge(reservation, priced(used), self.answered[reservation.key])
        self.lost += 1
        if step == "abandon":
            return self.ledger.abandon(reservation)
        self.tokens -= reservation.ceiling.tokens if step == "refuse" else 0
        return self.ledger.fail(reservation, Fault("passing", "", maybe_billed=step == "lose"))


@settings(max_examples=60)
@given(caps, steps)
def test_the_ledger_matches_the_provider_and_never_passes_a_cap(caps, steps):
    with tempfile.TemporaryDirectory() as folder, working_in(folder) as database:
        provider = Provider(database, caps)
        for step, number, size in steps:
            try:
                if step in ("open", "crash"):
                    getattr(provider, step)(number, size)
                elif provider.flying:
                    provider.end(step, number, size)
            except Halt:
                assert provider.ledger.cap in caps
            true = {"calls": provider.calls, "tokens": provider.tokens, "dollars": provider.tokens * RATE}
            assert {name: getattr(provider.ledger.total(), name) for name in true} == true
            assert all(true[name] <= cap for name, cap in caps.items())
            assert provider.ledger.lost().calls == provider.lost


@given(st.text(), st.integers(1, 4000), st.floats(0, 100), st.floats(0, 100), st.floats(0, 1))
def test_a_reservation_covers_a_token_for_every_byte_and_any_reply(text, longest, rate_in, rate_out, share):
    lm = dspy.LM("openai/task", max_tokens=longest)
    pricing = Pricing({"dollars": 1}, {"task": (rate_in, rate_out)})
    ceiling = pricing.ceiling(lm, most_input_tokens(request_to_dict(build_request(lm, text + "?"))), longest)
    inputs, outputs = len(text.encode()) + 20, int(share * longest)
    assert ceiling.tokens >= inputs + outputs
    assert ceiling.dollars >= (inputs * rate_in + outputs * rate_out) / 1e6 * (1 - 1e-12) - 1e-300
