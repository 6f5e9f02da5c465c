"""Real signals and a full disk, mostly in child processes."""

import os
import signal
import threading

import dspy
import pytest

from dspy_cevolve import Budget, ProgressCallback, StoreError, compare, load_run
from tests.support import quiz
from tests.support.children import compiling
from tests.support.clean import clean, paid_twice


class Trap:
    """A fault for the server: from request `first` on, every request hangs until `first` is set to None."""

    def __init__(self, first):
        self.first, self.sprung = first, threading.Event()

    def __call__(self, n, body):
        if self.first is not None and n >= self.first:
            self.sprung.set()
            return "hang"


@pytest.mark.parametrize("strategy", ["racing", "paper"])
def test_after_kills_the_run_pays_again_only_for_what_was_in_flight(strategy, tmp_path):
    total, threads = clean(strategy).requests.total(), 3
    moments = [2, total // 3, 2 * total // 3, total - 5]
    arrived = threading.Semaphore(0)

    def kill(n, body):
        if n in moments:
            child.kill()
            arrived.release()

    with quiz.serve(fault=kill) as server:
        for _ in moments:
            with compiling(server.url, strategy=strategy, num_threads=threads, log_dir=tmp_path) as (child, report):
                assert report() == {"error": "died"}
                child.join()
                assert child.exitcode == -signal.SIGKILL
            assert load_run(tmp_path).spend.calls >= server.requests
        ensemble = quiz.run(server.lm(), strategy=strategy, num_threads=64, log_dir=tmp_path)
    assert quiz.outcome(ensemble) == clean(strategy).outcome
    assert len(moments) <= paid_twice(server, strategy) <= threads * len(moments)
    assert server.requests <= ensemble.run.spend.calls <= total + threads * len(moments)


def test_requests_in_flight_at_a_kill_still_count_against_the_cap(tmp_path):
    trap = Trap(10)
    options = {"budget": Budget(calls=100), "num_threads": 64, "log_dir": tmp_path}
    with quiz.serve(fault=trap) as server:
        with compiling(server.url, **options):
            assert trap.sprung.wait(120)
        trap.first = None
        run = quiz.run(server.lm(), **options).run
    assert server.requests <= run.spend.calls <= 100


@pytest.mark.parametrize(
    ("strategy", "stop"), [("racing", signal.SIGINT), ("paper", signal.SIGINT), ("racing", signal.SIGTERM)]
)
def test_ctrl_c_gives_the_best_so_far_without_waiting_for_hung_requests(strategy, stop, tmp_path):
    trap = Trap(clean(strategy).requests.total() - 10)
    with quiz.serve(fault=trap) as server:
        with compiling(server.url, strategy=strategy, log_dir=tmp_path) as (child, report):
            assert trap.sprung.wait(120)
            os.kill(child.pid, stop)
            result = report()
            child.join(60)
            assert child.exitcode == 0
        prompts, scores, stop_reason, *_ = result["outcome"]
        assert (result["error"], stop_reason) == ("Interrupted", "interrupted")
        assert "same call resumes" in result["message"]
        assert scores.vote > scores.seed
        assert quiz.outcome(load_run(tmp_path).ensemble(quiz.program()))[:3] == (prompts, scores, "interrupted")
        trap.first = None
        assert quiz.outcome(quiz.run(server.lm(), strategy=strategy, log_dir=tmp_path)) == clean(strategy).outcome
    assert paid_twice(server, strategy) <= 4


def test_ctrl_c_before_any_reply_gives_the_seed():
    trap = Trap(0)
    with quiz.serve(fault=trap) as server, compiling(server.url) as (child, report):
        assert trap.sprung.wait(120)
        os.kill(child.pid, signal.SIGINT)
        assert report()["outcome"][:3] == ([("Answer with a letter.", [])], None, "interrupted")


class Finalized:
    """Its signal arrives while a finalizer runs, where Python discards any exception."""

    def __init__(self, number):
        self.number = number

    def __del__(self):
        signal.raise_signal(self.number)


class SignalInFinalizer(ProgressCallback):
    def __init__(self, number):
        self.number = number

    def on_child(self, child):
        if self.number == signal.SIGTERM:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # as in a shell's background job
        if self.number:
            Finalized(self.number)
            self.number = None


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_lands_in_a_finalizer_still_stops_the_run(stop):
    trap = Trap(clean().requests.total() - 10)
    with quiz.serve(fault=trap) as server, compiling(server.url, callbacks=[SignalInFinalizer(stop)]) as (_, report):
        assert report()["error"] == "Interrupted"


def test_a_ctrl_c_that_lands_in_a_finalizer_stops_a_comparison_that_waits_for_a_reply():
    stopped, waited_out = threading.Event(), []

    def hold(n, body):
        if n == 0:
            stopped.wait(0.2)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            waited_out.append(not stopped.wait(30))

    before = signal.signal(signal.SIGUSR1, lambda *_: Finalized(signal.SIGINT))  # runs on the main thread
    try:
        with quiz.serve(fault=hold) as server, dspy.context(lm=server.lm()):
            with pytest.raises(KeyboardInterrupt):
                compare({"seed": quiz.program()}, quiz.examples(0, 8), quiz.metric, num_threads=1)
            stopped.set()
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert server.requests == 1 and not any(waited_out)


def test_a_full_disk_stops_the_run_and_loses_only_what_was_in_flight(tmp_path):
    limits = [2_000, 60_000, 700_000, 1_500_000]  # bytes: while the file is made, at the first writes, and later
    with quiz.serve() as server:
        for limit in limits:
            with compiling(server.url, file_limit=limit, log_dir=tmp_path) as (_, report):
                result = report()
            assert result["error"] == "StoreError"
            assert "free some space" in result["message"]
        assert server.requests > 16
        assert quiz.outcome(quiz.run(server.lm(), log_dir=tmp_path)) == clean().outcome
    assert paid_twice(server) <= 4 * (len(limits) - 1)


def test_a_live_run_can_be_read_but_not_joined(tmp_path):
    trap = Trap(clean("paper").requests.total() - 10)
    with quiz.serve(fault=trap) as server, compiling(server.url, strategy="paper", log_dir=tmp_path):
        seen = []
        while not (trap.sprung.is_set() and seen and len(seen[-1].members) > 1):
            assert len(seen) < 1200, "the best group so far was never stored"
            threading.Event().wait(0.05)
            if (tmp_path / "run.sqlite").exists():
                seen.append(load_run(tmp_path))
        with pytest.raises(StoreError, match="in use by another run"):
            quiz.run(server.lm(), strategy="paper", log_dir=tmp_path)
    assert [run.spend.calls for run in seen] == sorted(run.spend.calls for run in seen)
    assert seen[-1].stop_reason is None
    assert len(seen[-1].ensemble(quiz.program()).members) == len(seen[-1].scores.members)
