"""Caps, checked against what the server counted."""

import pytest

from benchmarks.server import error
from dspy_cevolve import Budget, load_run
from tests.support import quiz

CAPS = {"calls": 200, "rollouts": 200, "tokens": 36_000, "dollars": 0.08}
BUSY = error(429, "rate_limit_exceeded")


def budget(cap, amount=None):
    return Budget(**{cap: amount or CAPS[cap]}, prices=quiz.PRICES)


def counted(server, cap):
    stats = server.stats()
    rollouts = len({request for request in quiz.requests(server) if '"model": "task"' in request})
    return {"calls": stats.requests, "rollouts": rollouts, "tokens": stats.tokens, "dollars": quiz.dollars(server)}[cap]


@pytest.mark.parametrize("strategy", ["racing", "paper"])
@pytest.mark.parametrize("cap", CAPS)
def test_a_small_budget_ends_in_the_same_voted_group_at_1_and_64_threads(cap, strategy):
    outcomes = []
    for threads in (1, 64):
        with quiz.serve() as server:
            ensemble = quiz.run(server.lm(max_tokens=60), budget(cap), strategy=strategy, num_threads=threads)
        assert CAPS[cap] / 3 < counted(server, cap) <= CAPS[cap]
        assert getattr(ensemble.run.spend, cap) == pytest.approx(counted(server, cap))
        assert len(ensemble.members) > 1
        assert not any("cut" in note for note in ensemble.run.notes)
        outcomes.append(quiz.outcome(ensemble))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("threads", [1, 64])
@pytest.mark.parametrize("cap", ["calls", "tokens", "dollars"])
def test_a_cap_holds_when_replies_outgrow_the_plan(cap, threads):
    """From the 40th request on, a reply takes all its max_tokens, and the adapter has to ask a second time."""

    def reply(body):
        return quiz.reply(body) if server.requests < 40 else "word " * 1000

    with quiz.serve(reply=reply, latency=lambda body: 0.002) as server:
        run = quiz.run(server.lm(max_tokens=600), budget(cap), num_threads=threads).run
    assert 0.5 * CAPS[cap] < counted(server, cap) <= CAPS[cap]
    assert getattr(run.spend, cap) == pytest.approx(counted(server, cap))


def test_a_cap_of_500_calls_holds_with_64_threads_and_retries():
    with quiz.serve(fault=lambda n, body: BUSY if n % 10 == 3 else None, latency=lambda body: 0.005) as server:
        ensemble = quiz.run(server.lm(num_retries=8), Budget(calls=500), num_threads=64, valset=quiz.examples(0, 40))
    assert 400 < server.requests == ensemble.run.spend.calls <= 500
    assert server.stats().peak_concurrency > 4
    assert ensemble.run.stop_reason == "budget"
    assert len(ensemble.members) > 1, "the plan makes room for the retries"


@pytest.mark.parametrize("threads", [1, 64])
def test_retries_alone_use_a_cap_to_the_last_call_and_no_further(threads, tmp_path):
    with quiz.serve(fault=lambda n, body: BUSY if n >= 8 and n % 6 else None) as server:
        options = {"budget": Budget(calls=60), "strategy": "paper", "log_dir": tmp_path}
        run = quiz.run(server.lm(), num_threads=threads, **options).run
        assert server.requests == run.spend.calls == 60
        assert run.stop_reason == load_run(tmp_path).stop_reason == "budget"
        assert "The cap on calls cut the plan short" in run.summary()
        quiz.run(server.lm(), **options)
        assert server.requests == 60


@pytest.mark.parametrize("cap", ["tokens", "dollars"])
def test_a_reply_that_is_lost_on_the_way_counts_as_paid(cap):
    def bill_and_drop(n, body):
        if n % 4 == 0:
            server.bill(body)
            return "drop"

    with quiz.serve(fault=bill_and_drop) as server:
        run = quiz.run(server.lm(max_tokens=60), budget(cap), num_threads=64).run
    assert 0 < counted(server, cap) <= getattr(run.spend, cap) <= CAPS[cap]


@pytest.mark.parametrize("threads", [1, 64])
def test_a_cap_on_seconds_ends_a_run_whose_requests_hang(threads):
    with quiz.serve(fault=lambda n, body: "hang" if n >= 3 else None) as server:
        run = quiz.run(server.lm(timeout=30), Budget(seconds=0.3), num_threads=threads).run
    assert max(quiz.requests(server).values(), default=1) == 1, "it did not wait for a timeout"
    assert run.stop_reason == "budget"
    assert "The cap on seconds" in run.summary()


@pytest.mark.parametrize("strategy", ["racing", "paper"])
def test_a_cap_on_seconds_is_planned_for(strategy, monkeypatch):
    """On a clock that moves by a second with each request, so that the machine's speed plays no part."""
    with quiz.serve() as server:
        monkeypatch.setattr("dspy_cevolve.lm.ledger.Ledger.seconds", lambda self: float(server.requests))
        ensemble = quiz.run(server.lm(), Budget(seconds=300), strategy=strategy, num_threads=1)
    assert 100 < server.requests <= 300
    assert len(ensemble.members) > 1
    assert not any("cut" in note for note in ensemble.run.notes)


@pytest.mark.parametrize("strategy", ["racing", "paper"])
@pytest.mark.parametrize("calls", [70, 100])
def test_a_very_small_budget_still_tries_children(calls, strategy):
    with quiz.serve() as server:
        run = quiz.run(server.lm(), Budget(calls=calls), strategy=strategy).run
    assert server.requests <= calls
    assert len(run.lineage) > 1


def test_an_evolver_that_reserves_most_of_the_cap_does_not_cut_the_run_short():
    with quiz.serve(latency=lambda body: 0.002) as server:
        evolver = server.lm("evolver", max_tokens=32_000)
        options = {"evolver_lm": evolver, "num_threads": 16, "valset": quiz.examples(0, 30)}
        run = quiz.run(server.lm(max_tokens=60), Budget(tokens=90_000), **options).run
    assert "cut the plan" not in run.summary()
    assert run.spend_by_role["evolver"].calls > 0
    assert 45_000 < server.stats().tokens <= 90_000
