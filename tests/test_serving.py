"""An ensemble under load, through real LMs. The servers hold their replies until the test's condition is met."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dspy
import pytest

from benchmarks.server import Server, error, text_of
from dspy_cevolve import Budget, Consensus, VoteError
from dspy_cevolve.session import wiring
from tests.support import quiz
from tests.support.providers import engines

WAIT = 60


class SyncOnly(dspy.Module):
    def __init__(self, predict):
        self.predict = predict

    def forward(self, question):
        return self.predict(question=question)


class AsyncOnly(dspy.Module):
    def __init__(self, predict):
        self.predict = predict

    async def aforward(self, question):
        return await self.predict.acall(question=question)


def ensemble_on(lm, wrap=lambda predict: predict, **options):
    members = [wrap(dspy.Predict(dspy.Signature("question -> answer", f"Member {n}."))) for n in range(3)]
    ensemble = Consensus(members, "majority", **options)
    ensemble.set_lm(lm)
    return ensemble


def serve(fault=None):
    return Server(lambda body: "<answer>A</answer>", fault=fault)


def last_member(fault):
    return lambda n, body: fault if "Member 2." in text_of(body) else None


def eventually(condition):
    deadline = time.monotonic() + WAIT
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def member_threads():
    return sum(thread.name == "cevolve-call" for thread in threading.enumerate())


def all_at_once(count):
    """A fault that lets requests through only when `count` of them are at the server together."""
    barrier = threading.Barrier(count, timeout=WAIT)

    def fault(n, body):
        if n < count:
            barrier.wait()

    return fault


def ask_from_threads(ensemble, callers, calls):
    with ThreadPoolExecutor(callers) as pool:
        return list(pool.map(lambda n: ensemble(question=f"q{n}?"), range(calls)))


def ask_from_tasks(ensemble, callers, calls):
    async def ask():
        return await asyncio.gather(*(ensemble.acall(question=f"q{n}?") for n in range(calls)))

    return asyncio.run(ask())


askers = pytest.mark.parametrize("ask", [ask_from_threads, ask_from_tasks])


@engines
def test_a_member_that_always_hangs_takes_neither_connections_nor_threads(engine):
    with serve(last_member("hang")) as server:
        ensemble, before = ensemble_on(server.lm(engine=engine), timeout=4), member_threads()
        Consensus(ensemble.members[:1], timeout=WAIT)(question="The first request sets up the engine.")
        predictions = ask_from_threads(ensemble, 20, 40)
        assert [prediction.answer for prediction in predictions] == ["A"] * 40
        assert {type(prediction.ballot.votes[2].error) for prediction in predictions} == {TimeoutError}
        assert eventually(lambda: server.stats().active == 0 and member_threads() <= before)


@askers
@pytest.mark.parametrize("wrap", [SyncOnly, AsyncOnly, lambda predict: Consensus([predict])], ids=lambda f: f.__name__)
def test_a_timeout_ends_a_reply_that_trickles_from_any_kind_of_member(wrap, ask):
    with serve(last_member("trickle")) as server:
        [prediction] = ask(ensemble_on(server.lm(), wrap, timeout=1.5), 1, 1)
        assert prediction.answer == "A"
        assert eventually(lambda: server.stats().active == 0)


def test_a_timeout_ends_a_reply_that_trickles_on_litellm():
    with serve(last_member("trickle")) as server:
        ensemble = ensemble_on(server.lm(engine="litellm"), timeout=3)
        Consensus(ensemble.members[:1], timeout=WAIT)(question="The first request sets up the engine.")
        assert ensemble(question="q1?").answer == "A"
        assert eventually(lambda: server.stats().active == 0)


@engines
@askers
def test_no_retry_follows_a_timeout(ask, engine):
    with serve(lambda n, body: error(503, "busy", headers={"Retry-After": "1"})) as server:
        with pytest.raises(dspy.LMServerError):
            server.lm(engine=engine, num_retries=0)("The first request imports the engine.")
        with pytest.raises(VoteError):
            ask(ensemble_on(server.lm(engine=engine), timeout=0.5), 1, 1)
        time.sleep(1.2)
    assert server.requests <= 1 + 3


@engines
@askers
@pytest.mark.parametrize("timeout", [None, WAIT])
def test_every_callers_requests_are_sent_at_once(timeout, ask, engine):
    with serve(all_at_once(120)) as server:
        predictions = ask(ensemble_on(server.lm(engine=engine), timeout=timeout), 40, 40)
    assert [prediction.ballot.agreement for prediction in predictions] == [1] * 40
    assert server.requests == server.stats().peak_concurrency == 120


@engines
def test_compile_has_as_many_requests_in_flight_as_threads(engine, monkeypatch):
    monkeypatch.setattr(wiring, "PROBE", 256)  # one batch, whatever the strategy
    with quiz.serve(fault=all_at_once(256)) as server:
        options = {"valset": quiz.examples(200, 256), "num_threads": 256}
        run = quiz.run(server.lm(engine=engine), Budget(rollouts=275), **options).run
    assert server.stats().peak_concurrency == 256
    assert run.failures == 0


def test_a_timeout_inside_a_run_ends_the_request_and_not_the_run():
    class Program(dspy.Module):
        def __init__(self, helper):
            self.predict, self.helpers = quiz.program(), lambda question: helper(question=question)

        def forward(self, question):
            self.helpers(question)
            return self.predict(question=question)

    with quiz.serve(fault=last_member("hang")) as server:
        student = Program(ensemble_on(server.lm(), timeout=1.5))
        options = {"student": student, "valset": quiz.examples(0, 8), "num_threads": 8}
        run = quiz.run(server.lm(), Budget(rollouts=9), **options).run
        assert eventually(lambda: server.stats().active == 0)
    assert (run.failures, run.spend.calls) == (0, server.requests)
