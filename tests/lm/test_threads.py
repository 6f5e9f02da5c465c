"""Requests on threads that the user's code starts, which Python gives no context."""

import threading
from concurrent.futures import ThreadPoolExecutor

import dspy
import pytest

from dspy_cevolve import Budget
from dspy_cevolve._util.threads import passed_on, passing_on
from tests.support import quiz

pytestmark = pytest.mark.quick


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as threads:
        threads.submit(int).result()  # one of them is older than the run
        yield threads


def on_a_new_thread(function, *arguments):
    results = []
    thread = threading.Thread(target=lambda: results.append(function(*arguments)))
    thread.start()
    thread.join()
    return results[0]


@pytest.mark.parametrize("where", ["pool", "thread"])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_judge_on_the_users_own_thread_is_counted_and_capped(where, pool):
    def metric(*arguments):
        return pool.submit(judge, *arguments).result() if where == "pool" else on_a_new_thread(judge, *arguments)

    with quiz.serve() as server:
        judge = quiz.judge_with(server.lm("judge"))
        run = quiz.run(server.lm(), Budget(calls=60), metric=metric).run
    assert run.spend_by_role["judge"].calls == server.stats().by_model["judge"]
    assert run.spend.calls == server.requests <= 60


def test_other_work_on_a_pool_that_the_metric_started_is_not_the_runs():
    asked, answered = threading.Event(), threading.Event()

    def application():
        asked.wait(30)
        pool.submit(other.lm(), "q1?").result()
        answered.set()

    def metric(example, prediction):
        pool.submit(asked.set).result()
        return answered.wait(30) and example.answer == prediction.answer

    with quiz.serve() as server, quiz.serve() as other, ThreadPoolExecutor(1) as pool:
        threading.Thread(target=application).start()
        run = quiz.run(server.lm(), Budget(calls=20), metric=metric).run
    assert (run.spend.calls, other.requests) == (server.requests, 1)


def test_a_thread_that_outlives_the_run_is_free_of_it():
    ended, threads = threading.Event(), []

    def metric(example, prediction):
        if not threads:
            threads.append(threading.Thread(target=lambda: ended.wait(30) and other.lm()("q1?")))
            threads[0].start()
        return example.answer == prediction.answer

    def later(example, prediction):
        ended.set()
        threads[0].join()
        return example.answer == prediction.answer

    with quiz.serve() as server, quiz.serve() as other:
        runs = [quiz.run(server.lm(), Budget(calls=20), metric=one, num_threads=1).run for one in (metric, later)]
    assert (sum(run.spend.calls for run in runs), other.requests) == (server.requests, 1)


def test_an_engine_that_calls_another_lm_on_a_thread_is_one_call(pool):
    class Relay:
        def complete(self, request):
            return pool.submit(inner, request).result()

    with quiz.serve() as server:
        inner, student = server.lm(), quiz.program()
        student.set_lm(dspy.LM("openai/task", engine=Relay(), cache=False))
        run = quiz.run(server.lm(), Budget(calls=20), student=student).run
    assert run.spend.calls == server.requests


def install_tracer(monkeypatch):
    """It wraps `Thread.start` as Sentry does, and so calls the thread's `run` unbound. Returns the threads it saw."""
    start, seen = threading.Thread.start, []

    def traced_start(thread):
        run = getattr(thread.run, "__func__", thread.run)
        thread.run = lambda: run(thread)
        seen.append(thread)
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", traced_start)
    return seen


def test_threads_run_under_a_tracer_that_wraps_them_too(monkeypatch):
    seen = install_tracer(monkeypatch)
    with passing_on("the run's"):
        assert on_a_new_thread(passed_on) == "the run's"
    assert seen


def test_a_tracer_that_starts_during_a_run_outlasts_it_and_can_be_removed():
    with pytest.MonkeyPatch.context() as tracer:
        with passing_on("first"):
            seen = install_tracer(tracer)
        assert on_a_new_thread(passed_on) is None and seen
    with passing_on("second"):
        assert on_a_new_thread(passed_on) == "second"
