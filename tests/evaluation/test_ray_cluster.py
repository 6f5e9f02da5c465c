"""A real cluster on loopback: a head with no CPUs, and two worker nodes with one each."""

import _thread
import dataclasses
import json
import os
import re
import socket
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from functools import partial
from pathlib import Path

import dspy
import numpy as np
import pytest

from benchmarks.paper import command as paper
from benchmarks.server import Server, error, messages_of, text_of
from dspy_cevolve import (
    Budget,
    CEvolveError,
    ConfigError,
    Interrupted,
    MetricError,
    ProgramError,
    ProviderError,
    RayExecutor,
    load_run,
)
from dspy_cevolve.evaluation.ray.connection import LOOPBACK, Connection, loopback_only
from tests.evaluation import ray_labels
from tests.evaluation.ray_task import Index, Sorter, make_locked, metric, optimize, outcome, private_ray, reply
from tests.stages import chain

ray = pytest.importorskip("ray")
from ray.cluster_utils import Cluster  # noqa: E402

NODE = {"node_ip_address": LOOPBACK, "num_gpus": 0, "object_store_memory": 80 << 20, "include_log_monitor": False}
FIRST, SECOND = {"first": 1}, {"second": 1}  # resources that only one node has


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory() as folder, private_ray(folder):  # a socket's path must be short
        nodes = Cluster()
        try:
            with loopback_only():
                nodes.add_node(num_cpus=0, include_dashboard=False, no_monitor=True, resources={"TPU": 0}, **NODE)
                nodes.first, nodes.second = [
                    nodes.add_node(num_cpus=1, resources={"TPU": 0, **own}, **NODE) for own in (FIRST, SECOND)
                ]
            nodes.folder = Path(folder)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


@pytest.fixture(scope="module")
def on_threads():
    with Server(reply) as server, dspy.context(lm=server.lm()):
        ensemble = optimize(Sorter())
    assert ensemble.run.scores.vote > ensemble.run.scores.seed
    return ensemble


class Together:
    """A server's `fault` that holds the first requests until the program has run in two processes."""

    def __init__(self, marks):
        self.marks, self.deadline = marks, time.monotonic() + 120
        marks.mkdir()

    def __call__(self, number, body):
        while len(self.processes()) < 2 and time.monotonic() < self.deadline:
            time.sleep(0.05)

    def processes(self):
        return {int(mark.name) for mark in self.marks.iterdir()}


def object_stores(cluster):
    """The content of each node's shared memory, which is what Ray would spill to disk."""
    for node in cluster.list_all_nodes():
        for descriptor in Path(f"/proc/{node.all_processes['raylet'][0].process.pid}/fd").iterdir():
            if descriptor.is_file() and "/plasma" in os.readlink(descriptor):
                yield descriptor.read_bytes()


def test_the_ensemble_is_that_of_threads_and_no_key_is_written(cluster, on_threads, tmp_path, monkeypatch):
    keys = [f"key-{uuid.uuid4().hex}" for _ in range(3)]
    monkeypatch.setenv("OPENAI_API_KEY", keys[0])  # after the cluster's start, so only the driver has it
    monkeypatch.setenv("PAYROLL_PASSWORD", "not for the cluster")
    together = Together(tmp_path / "marks")
    program = Sorter(together.marks)
    program.client = {"key": keys[1], "notes": "x" * 5_000_000}  # Ray would store so large an argument
    program.vectors = np.frombuffer(b"a shared array. " * 100_000, np.uint8).copy()

    def watchful(example, prediction):
        assert (os.environ["OPENAI_API_KEY"], dspy.settings.lm.kwargs["api_key"]) == (keys[0], keys[2])
        assert "PAYROLL_PASSWORD" not in os.environ
        assert not program.vectors.flags.writeable and len(program.client["notes"]) == 5_000_000
        return metric(example, prediction)

    with (
        Server(reply, fault=together) as server,
        dspy.context(lm=server.lm(api_key=keys[2])),
        dspy.track_usage() as usage,
    ):
        executor = RayExecutor(cluster.address, threads=4)
        ensemble = optimize(program, executor, metric=watchful, log_dir=tmp_path / "run")
    assert len(together.processes() - {os.getpid()}) == 2
    assert outcome(ensemble) == outcome(on_threads)
    assert ensemble.run.spend.calls == server.requests == on_threads.run.spend.calls
    assert usage.get_total_tokens()["openai/task"]["total_tokens"] == server.stats().tokens
    assert not ray.is_initialized()
    files = [path for folder in (cluster.folder, tmp_path) for path in folder.rglob("*") if path.is_file()]
    assert any(path.name.startswith("worker-") for path in files)
    stores = list(object_stores(cluster)) if sys.platform == "linux" else [b"a shared array. "]
    assert any(b"a shared array. " in store for store in stores)
    for content in [*stores, *(path.read_bytes() for path in files)]:
        assert not any(key.encode() in content for key in keys)


def test_probabilities_a_classifier_retrieved_demos_and_a_testset_are_as_on_threads(cluster):
    threads = ray_labels.optimize()
    assert threads.calibration.reads_probabilities and threads.calibration.classifier
    assert any(birth.nearest and birth.examples for birth in threads.run.lineage)
    assert threads.run.verdict.basis == "test"
    on_ray = ray_labels.optimize(RayExecutor(cluster.address, resources=FIRST))
    assert outcome(on_ray) == outcome(threads)
    assert (on_ray.run.verdict, on_ray.run.calibration) == (threads.run.verdict, threads.run.calibration)


def test_a_pipelines_stages_are_paid_for_once_across_workers_as_on_threads(cluster):
    def search(executor):
        sent = Counter()

        def stage(body):
            messages = tuple(text for _, text in messages_of(body))
            sent[messages] += 1
            return chain.reply(chain.by_chance, messages[0], messages)

        with Server(stage) as server:
            ensemble = chain.search(server.lm(temperature=0.0), budget=Budget(calls=500), executor=executor)
        assert max(sent.values()) == 1 and sent.total() < 4 * ensemble.run.spend.rollouts
        return outcome(ensemble), ensemble.run.spend.calls, sent

    assert search(RayExecutor(cluster.address, threads=4)) == search(None)


def test_a_run_begun_on_threads_resumes_on_ray_with_a_factory(cluster, on_threads, tmp_path):
    def refuse_once(number, body):
        return error(401, "invalid_api_key") if number == 100 else None

    factory = partial(make_locked, tmp_path)
    with Server(reply, fault=refuse_once) as server, dspy.context(lm=server.lm()):
        with pytest.raises(CEvolveError, match="refused"):
            optimize(factory(), log_dir=tmp_path / "run", num_threads=1)
        assert 0 < load_run(tmp_path / "run").spend.calls < on_threads.run.spend.calls
        executor = RayExecutor(cluster.address, factory=factory, resources=FIRST)
        ensemble = optimize(factory(), executor, log_dir=tmp_path / "run")
    assert outcome(ensemble) == outcome(on_threads)
    assert server.stats().served == on_threads.run.spend.calls  # nothing was paid for twice
    builds = Counter(mark.name.split("-")[1] for mark in tmp_path.glob("built-*"))
    assert builds.pop(str(os.getpid())) == 2 and list(builds.values()) == [1]


def test_the_cap_holds_across_workers_in_the_callers_adapter(cluster, tmp_path):
    together = Together(tmp_path / "marks")

    class Insistent(Sorter):
        def forward(self, text):
            while (prediction := Sorter.forward(self, text)).label == "unsure":
                pass
            return prediction

    def tiring(body):  # once the run is planned, no rollout ever ends
        return reply(body) if server.requests <= 8 else "[[ ## label ## ]]\nunsure"

    def flaky(number, body):
        together(number, body)
        return error(500, "server_error") if number % 10 == 9 else None

    with (
        Server(tiring, fault=flaky, log="bodies") as server,
        dspy.context(lm=server.lm(), adapter=dspy.ChatAdapter()),
    ):
        executor = RayExecutor(cluster.address, threads=4)
        ensemble = optimize(Insistent(together.marks), executor, budget=Budget(calls=100))
    assert len(together.processes()) == 2
    assert (ensemble.run.stop_reason, ensemble.run.spend.calls, server.requests) == ("budget", 100, 100)
    assert "[[ ## label ## ]]" in str(server.log[0])


def test_a_scripts_own_classes_come_back_and_so_do_errors(cluster):
    @dataclasses.dataclass
    class Note:
        text: str

    class Handle:  # has no JSON form
        def owner(self):
            return "the driver"

    class Annotator(Sorter):
        def forward(self, text):
            extra = Note(text) if int(text.split()[1]) % 2 else Handle()
            return dspy.Prediction(label=self.sort(text=text).label, extra=extra)

    seen, method = set(), Handle.owner

    def first(inputs, predictions):
        seen.update(type(prediction.extra) for prediction in predictions)
        return predictions[0]

    def breaks_late(example, prediction):
        calls.append(example)
        return metric(example, prediction) if len(calls) < 200 else "high"

    calls = []
    with Server(reply) as server, dspy.context(lm=server.lm()), pytest.raises(MetricError, match="returned 'high'"):
        executor = RayExecutor(cluster.address, resources=FIRST)
        optimize(
            Annotator(), executor, metric=breaks_late, aggregator=first, strategy="paper", budget=Budget(calls=900)
        )
    assert seen == {Note, Handle} and Handle.owner is method


def test_a_worker_tells_a_refused_example_from_a_refused_run_and_its_warnings_arrive(cluster, tmp_path):
    class Dated(Sorter):
        def forward(self, text):
            return self.sort(text=f"{text}, on {time.strftime('%Y-%m-%d')}")

    def fault(number, body):
        nonlocal refused
        if number == 2:
            refused = re.search(r"item \d+,", text_of(body))[0]
        return error(403, "flagged") if refused in messages_of(body)[-1][1] else None

    options = {"executor": RayExecutor(cluster.address, resources=FIRST, threads=1), "budget": Budget(rollouts=60)}
    with Server(reply, fault=fault) as server, dspy.context(lm=server.lm()):
        refused = "nothing yet"
        run = optimize(Dated(), log_dir=tmp_path, **options).run
        assert run.spend.calls == server.requests
        assert refused.rstrip(",") in run.summary() and "current date or time" in run.summary()
        refused = ""
        with pytest.raises(ProviderError, match=r"flagged.*Other requests fail too"):
            optimize(Dated(), **options)


def test_a_rollout_that_kills_its_workers_is_named(cluster):
    class Crasher(Sorter):
        def forward(self, text):
            if text == "item 26":
                os._exit(1)
            return self.sort(text=text)

    with Server(reply) as server, dspy.context(lm=server.lm()), pytest.raises(ProgramError) as raised:
        optimize(Crasher(), RayExecutor(cluster.address, resources=FIRST))
    assert "3 Ray workers died" in str(raised.value) and "item 26" in str(raised.value)


def test_a_worker_that_cannot_build_the_program_says_why(cluster):
    def factory():
        import a_module_that_no_node_has  # noqa: F401

    with Server(reply) as server, dspy.context(lm=server.lm()), pytest.raises(ConfigError) as raised:
        optimize(Sorter(), RayExecutor(cluster.address, resources=FIRST, factory=factory))
    assert "a_module_that_no_node_has" in str(raised.value) and "every node" in str(raised.value)
    assert server.requests == 0


def test_a_factory_must_set_what_cannot_be_pickled_and_nothing_else(cluster):
    def factory():
        dspy.configure(index=Index())
        return Sorter()

    adapter, program = dspy.ChatAdapter(), Sorter()
    with Server(reply) as server, dspy.context(lm=server.lm(), adapter=adapter, index=Index()):
        program.sort.lm = server.lm("own")
        adapter.session = program.sort.lm.session = Index()
        with pytest.raises(ConfigError, match=r"workers: dspy\.configure\(adapter=\.\.\.\), sort\.lm\.$"):
            optimize(program, RayExecutor(cluster.address, resources=FIRST, factory=factory))
    assert server.requests == 0


def test_a_run_is_not_sent_to_another_cluster_than_the_one_named(cluster):
    with loopback_only():
        ray.init(cluster.address)
    try:
        Connection(cluster.address.replace(LOOPBACK, "localhost")).close()
        with socket.create_server((LOOPBACK, 0)) as other, pytest.raises(ConfigError, match="already joined"):
            Connection(f"{LOOPBACK}:{other.getsockname()[1]}")
    finally:
        ray.shutdown()


def test_resources_that_no_node_has_are_refused(cluster):
    with Server(reply) as server, dspy.context(lm=server.lm()), pytest.raises(ConfigError) as raised:
        optimize(Sorter(), RayExecutor(cluster.address, num_gpus=1))
    assert "fits a worker that needs CPU=1, GPU=1" in str(raised.value)
    assert server.requests == 0 and not ray.is_initialized()


def test_ctrl_c_does_not_wait_for_requests_and_leaves_the_users_ray_running(cluster):
    def hang(number, body):
        if number == 40:
            _thread.interrupt_main()
        return "hang" if number >= 40 else None

    with loopback_only():
        ray.init(cluster.address)
    try:
        with Server(reply, fault=hang) as server, dspy.context(lm=server.lm()):
            with pytest.raises(Interrupted) as raised:
                optimize(Sorter(), RayExecutor(resources=FIRST))
            assert server.stats().active > 0
        assert raised.value.ensemble.run.stop_reason == "interrupted"
        assert ray.is_initialized() and len(ray.nodes()) == 3
    finally:
        ray.shutdown()


def test_the_paper_runner_takes_a_cluster(cluster, tmp_path):
    (tmp_path / "math").mkdir()
    for name, numbers in {"train": range(20), "test": range(20, 40)}.items():
        rows = [{"problem": f"{n} + 1?", "level": "Level 1", "solution": rf"\boxed{{{n + 1}}}"} for n in numbers]
        (tmp_path / "math" / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    on_ray = []

    def answer(body):
        on_ray.append(ray.is_initialized())
        return r"<reasoning>Add.</reasoning><answer>\boxed{3}</answer>"

    with Server(answer) as server:
        words = f"--tasks math --methods paper --sizes 4 6 6 --level-size 0 --rollouts 40 --yes --ray {cluster.address}"
        places = ["--data-dir", str(tmp_path), "--out", str(tmp_path / "out"), "--endpoint", server.url]
        assert paper.main([*words.split(), *places, "--model", "openai/task"]) == 0
    search = json.loads((tmp_path / "out" / "results.json").read_text())["summary"]["math"]["paper"]["search"]
    assert search["rollouts"] >= 6 and any(on_ray)


# These two use up the cluster's nodes, so they come last.


def test_a_killed_node_costs_only_its_requests_in_flight(cluster, on_threads, tmp_path, caplog):
    together, killed = Together(tmp_path / "marks"), threading.Event()

    def kill(number, body):
        together(number, body)
        if number == 16:  # the seed's turn on the metric set: both workers have all their four threads waiting
            while server.stats().active < 8:
                time.sleep(0.05)
            cluster.remove_node(cluster.second, allow_graceful=False)
            deadline = time.monotonic() + 100  # a worker outlives its node for a moment, and could still take replies
            while "A Ray worker was lost" not in caplog.text and time.monotonic() < deadline:
                time.sleep(0.05)
            killed.set()
        elif number > 16:
            killed.wait(120)

    with Server(reply, fault=kill) as server, dspy.context(lm=server.lm()):
        ensemble = optimize(Sorter(together.marks), RayExecutor(cluster.address, threads=4), log_dir=tmp_path / "run")
    assert "A Ray worker was lost" in caplog.text
    assert outcome(ensemble) == outcome(on_threads)
    assert 1 <= server.requests - on_threads.run.spend.calls <= 4
    assert server.requests <= ensemble.run.spend.calls <= on_threads.run.spend.calls + 4


def test_a_cluster_with_no_workers_left_ends_the_run(cluster, tmp_path):
    def kill(number, body):
        if number == 30:
            cluster.remove_node(cluster.first, allow_graceful=False)

    class Impatient:
        """Waits for the first worker as long as usual, and for no other."""

        def start(self, task, ledger):
            runner = RayExecutor(cluster.address, resources=FIRST).start(task, ledger)
            runner._pool.layout = dataclasses.replace(runner._pool.layout, timeout=1)
            return runner

    with Server(reply, fault=kill) as server, dspy.context(lm=server.lm()), pytest.raises(CEvolveError) as raised:
        optimize(Sorter(), Impatient(), log_dir=tmp_path)
    assert "has had no worker with CPU=1, first=1" in str(raised.value)
    assert load_run(tmp_path).spend.calls >= server.requests > 30
