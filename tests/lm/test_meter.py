"""Every way in which a request can leave a run is counted, capped and retried in one place."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import dspy
import pytest

from benchmarks.server import error, text_of
from dspy_cevolve import Budget, BudgetError, ProviderError
from dspy_cevolve.aggregators import Select
from tests.support import quiz
from tests.support.clean import clean

CAP = 150
BUSY = error(429, "rate_limit_exceeded")


class Wrapped(dspy.Module):
    def __init__(self):
        self.predict = quiz.program()


class Async(Wrapped):
    async def aforward(self, question):
        first, _ = await asyncio.gather(*(self.predict.acall(question=question) for _ in range(2)))
        return first


class Threaded(Wrapped):
    def forward(self, question):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self.predict, question=question).result()


class Parallel(Wrapped):
    def forward(self, question):
        pairs = [(self.predict, {"question": question})] * 2
        return dspy.Parallel(num_threads=2, disable_progress_bar=True)(pairs)[0]


class Sampled(Wrapped):
    def forward(self, question):
        return self.predict(question=question, config={"n": 2, "temperature": 1.0})


class Wordy(Wrapped):
    def forward(self, question):
        return self.predict(question="Read on. " * 3_000 + question)


class Forgiving(Wrapped):
    def forward(self, question):
        try:
            return self.predict(question=question)
        except BaseException:
            return dspy.Prediction(answer="no answer")


def with_lm(student, lm):
    student.set_lm(lm)
    return student


def failing_xml(body):
    """A third of the replies miss the format, so that DSPy asks again in JSON."""
    if body["model"] == "task" and "JSON" in text_of(body):
        return json.dumps({"answer": quiz.answer(body)})
    return "Hm." if body["model"] == "task" and quiz.number_of(body) % 3 == 0 else quiz.reply(body)


WAYS = {
    "judge in a closure": lambda s: {"metric": quiz.judge_with(s.lm("judge"))},
    "predictor.lm": lambda s: {"student": with_lm(quiz.program(), s.lm("own"))},
    "select": lambda s: {"aggregator": Select(lm=s.lm("chooser"))},
    "compressor": lambda s: {"student": Wordy()},
    "async": lambda s: {"student": Async()},
    "n=2": lambda s: {"student": Sampled()},
    "plain threads": lambda s: {"student": with_lm(Threaded(), s.lm())},
    "dspy.Parallel": lambda s: {"student": Parallel()},
    "adapter fallback": lambda s: {},
    "litellm": lambda s: {"student": with_lm(quiz.program(), s.lm(extra_headers={"X-Team": "a"}))},
}
ROLES = {"judge in a closure": "judge", "select": "aggregator", "compressor": "compressor"}


@pytest.mark.parametrize("threads", [1, 64])
@pytest.mark.parametrize("way", WAYS)
def test_requests_and_their_retries_are_all_counted(way, threads):
    reply = failing_xml if way == "adapter fallback" else quiz.reply
    with quiz.serve(reply=reply, fault=lambda n, body: BUSY if n % 25 == 5 else None) as server:
        options = {"strategy": "paper", "num_islands": 2, "num_threads": threads, **WAYS[way](server)}
        run = quiz.run(server.lm(), Budget(calls=CAP), **options).run
    assert CAP / 5 < server.requests == run.spend.calls <= CAP
    assert run.spend.tokens == server.stats().tokens
    assert run.spend_by_role[ROLES.get(way, "task")].calls > 0
    assert run.failures == 0
    assert run.scores is not None


@pytest.mark.parametrize("way", ["judge in a closure", "async", "n=2", "plain threads", "dspy.Parallel", "litellm"])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_the_cap_stops_them(way):
    with quiz.serve(fault=lambda n, body: BUSY if n % 6 else None) as server:
        run = quiz.run(server.lm(), Budget(calls=40), num_threads=64, **WAYS[way](server)).run
    assert server.requests == run.spend.calls == 40
    assert (run.stop_reason, run.failures) == ("budget", 0)


def test_a_judge_is_charged_under_its_own_role_and_sees_an_answer_once():
    with quiz.serve() as server:
        run = quiz.run(server.lm(), Budget(rollouts=120), metric=quiz.judge_with(server.lm("judge"))).run
    answers = {(quiz.number_of(body), quiz.answer(body)) for body in server.log if body["model"] == "task"}
    assert {role: spend.calls for role, spend in run.spend_by_role.items()} == server.stats().by_model
    assert run.spend_by_role["judge"].calls == len(answers) < run.spend.rollouts


def test_a_judge_whose_cost_cannot_be_capped_is_refused_before_its_first_call():
    with quiz.serve() as server, pytest.raises(BudgetError, match=r"openai/judge has no max_tokens"):
        quiz.run(server.lm(max_tokens=60), Budget(tokens=50_000), metric=quiz.judge_with(server.lm("judge")))
    assert "judge" not in server.stats().by_model
    assert server.requests <= 8


def test_the_cache_saves_calls_and_changes_nothing():
    dspy.cache.reset_memory_cache()
    with quiz.serve() as server:
        first = quiz.run(server.lm(cache=True), Budget(calls=150))
        paid = server.requests
        second = quiz.run(server.lm(cache=True), Budget(calls=150))
    dspy.cache.reset_memory_cache()
    assert 75 < paid == first.run.spend.calls == server.requests <= 150
    assert second.run.spend.calls == 0
    assert quiz.outcome(first) == quiz.outcome(second)


def test_a_program_that_catches_everything_never_turns_a_fault_into_an_answer(tmp_path):
    refusing = True

    def fault(n, body):
        return error(401, "invalid_api_key") if refusing and n >= 40 else BUSY if n % 10 == 0 else None

    with quiz.serve(fault=fault) as server:
        with pytest.raises(ProviderError, match="API key"):
            quiz.run(server.lm(), student=Forgiving(), log_dir=tmp_path)
        refusing = False
        resumed = quiz.run(server.lm(), student=Forgiving(), log_dir=tmp_path)
    with quiz.serve() as server:
        assert quiz.outcome(resumed) == quiz.outcome(quiz.run(server.lm(), student=Forgiving()))


def test_a_reply_is_kept_though_another_request_of_its_rollout_was_refused(tmp_path):
    refused = threading.Event()

    class Pair(Wrapped):
        async def aforward(self, question):
            calls = (self.predict.acall(question=f"{part} {question}") for part in ("slow", "quick"))
            return (await asyncio.gather(*calls))[0]

    def fault(n, body):
        if "quick q" in text_of(body) and not refused.is_set():
            slow_arrived.wait(30)
            refused.set()
            return error(401, "invalid_api_key")
        if "slow q" in text_of(body) and not slow_arrived.is_set():
            slow_arrived.set()
            refused.wait(30)
            threading.Event().wait(0.1)

    slow_arrived = threading.Event()
    with quiz.serve(fault=fault) as server:
        with pytest.raises(ProviderError):
            quiz.run(server.lm(), student=Pair(), log_dir=tmp_path, num_threads=1)
        estimate = quiz.run(server.lm(), student=Pair(), log_dir=tmp_path, action="estimate")
    assert estimate.spent.calls == 2 * 8 - 1


def test_an_engine_that_calls_another_lm_is_one_call():
    class Relay:
        def complete(self, request):
            return inner(request)

    with quiz.serve() as server:
        inner = server.lm()
        run_tasks = dspy.LM("openai/task", engine=Relay(), cache=False)
        ensemble = quiz.run(server.lm(), student=with_lm(quiz.program(), run_tasks), num_threads=64)
    assert ensemble.run.spend.calls == server.requests
    assert quiz.outcome(ensemble) == clean().outcome


def test_outside_a_run_an_lm_is_as_it_was():
    with quiz.serve(fault=lambda n, body: error(429, "busy", headers={"Retry-After": "0"}) if busy else None) as server:
        busy = False
        lm = server.lm(num_retries=2)
        quiz.run(lm, Budget(calls=40))
        assert (lm.num_retries, lm.history) == (2, [])
        busy, before = True, server.requests
        with pytest.raises(dspy.LMRateLimitError):
            lm("q1?")
    assert server.requests - before == 3


def test_two_runs_at_once_keep_their_own_accounts():
    with quiz.serve() as one, quiz.serve() as other, ThreadPoolExecutor(2) as pool:
        runs = list(
            pool.map(lambda server, calls: quiz.run(server.lm(), Budget(calls=calls)).run, (one, other), (20, 150))
        )
    assert [run.spend.calls for run in runs] == [one.requests, other.requests]
    assert one.requests <= 20 < other.requests <= 150
