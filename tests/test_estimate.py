"""The estimate, against what `compile` then spends."""

import time

import dspy
import pytest

from benchmarks.server import error
from dspy_cevolve import Budget, Paper, ProgramError, ProviderError
from tests.support import quiz

SHORT = Paper(warmup_iterations=2, voting_iterations=2, groups=3)
CASES = {
    "racing, under a cap on dollars": (Budget(dollars=0.12, prices=quiz.PRICES), {}),
    "racing, voting by select": (Budget(calls=300, prices=quiz.PRICES), {"aggregator": "select"}),
    "paper, cut to the budget": (Budget(rollouts=300, prices=quiz.PRICES), {"strategy": "paper"}),
    "paper, voting by select": (Budget(calls=9000, prices=quiz.PRICES), {"strategy": SHORT, "aggregator": "select"}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_estimate_is_near_what_compile_spends_and_is_not_paid_for_twice(case, tmp_path):
    budget, options = CASES[case]
    with quiz.serve() as server:
        lm = server.lm(max_tokens=60)
        estimate = quiz.run(lm, budget, log_dir=tmp_path, action="estimate", **options)
        assert (server.requests, estimate.spent.calls, estimate.spent.rollouts) == (8, 8, 8)
        run = quiz.run(lm, budget, log_dir=tmp_path, **options).run
    assert all(server.log.count(body) == 1 for body in server.log[:8])
    assert estimate.calls == pytest.approx(server.requests, rel=0.35)
    assert estimate.rollouts == pytest.approx(run.spend.rollouts, rel=0.35)
    assert 0.5 < estimate.tokens / server.stats().tokens < 2.5
    assert 0.5 < estimate.dollars / quiz.dollars(server) < 2.5
    assert estimate.dollars <= (budget.dollars or 1) + 1e-9
    assert estimate.calls == pytest.approx(sum(estimate.calls_by_role.values()), abs=2)
    asked = run.spend_by_role["aggregator"].calls if "aggregator" in run.spend_by_role else 0
    assert estimate.calls_by_role["aggregator"] >= max(asked, "aggregator" in options)


def test_a_judge_is_in_the_estimate_and_an_unknown_price_is_not_zero():
    with quiz.serve() as server:
        estimate = quiz.run(server.lm(), metric=quiz.judge_with(server.lm("judge")), action="estimate")
    assert estimate.calls_by_role["judge"] == estimate.calls_by_role["task"] == estimate.rollouts
    assert estimate.dollars is None
    assert "no known price" in str(estimate)


def test_the_time_follows_the_latency_and_the_threads():
    with quiz.serve(latency=lambda body: 0.05) as server:
        estimate = quiz.run(server.lm(), num_threads=8, action="estimate")
    assert estimate.seconds >= estimate.rollouts * 0.05 / 8


def test_a_wrong_key_is_reported():
    with quiz.serve(fault=lambda n, body: error(401, "invalid_api_key")) as server:
        with pytest.raises(ProviderError, match="API key"):
            quiz.run(server.lm(), action="estimate")
        assert server.requests <= 8


def test_there_is_no_estimate_from_rollouts_that_all_failed():
    with quiz.serve(reply=lambda body: "I cannot say.") as server, pytest.raises(ProgramError, match="no estimate"):
        quiz.run(server.lm(), action="estimate")


def test_what_is_loaded_once_is_left_out_of_the_time(monkeypatch):
    """The clock jumps by an hour while the first rollouts wait for something to load."""
    late = []
    for clock in (time.monotonic, time.perf_counter):
        monkeypatch.setattr(time, clock.__name__, lambda clock=clock: clock() + sum(late))

    class Loading(dspy.Module):
        def __init__(self):
            self.predict = quiz.program()

        def forward(self, question):
            late[:] = [3600]
            return self.predict(question=question)

    with quiz.serve() as server:
        estimate = quiz.run(server.lm(), student=Loading(), action="estimate")
    assert 0 < estimate.seconds < 3600
