"""What is refused before Ray starts, and before any request."""

import socket
import subprocess
import sys
import threading

import dspy
import pytest

from benchmarks.server import Server
from dspy_cevolve import ConfigError, RayExecutor
from tests.evaluation.ray_task import Index, Sorter, metric, optimize, reply


@pytest.fixture
def server():
    with Server(reply) as running, dspy.context(lm=running.lm()):
        yield running
    assert running.requests == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"address": 6379}, "address must be"),
        ({"address": ""}, "address must be"),
        ({"threads": 0}, "threads must be a whole number"),
        ({"workers_per_node": "all"}, 'workers_per_node, unless it is "max", must be a whole number'),
        ({"num_gpus": -1}, "num_gpus must be a number"),
        ({"timeout": float("nan")}, "timeout must be a number"),
        ({"resources": {"GPU": 1}}, "arguments of their own"),
        ({"resources": {"disk": "1"}}, r"resources\['disk'\] must be a number"),
        ({"factory": Sorter()}, "factory must be a function"),
    ],
)
def test_a_bad_argument_is_named(options, words):
    with pytest.raises(ConfigError, match=words):
        RayExecutor(**options)


def test_an_unpicklable_attribute_is_named_with_the_way_out(server):
    program = Sorter()
    program.helper = program.forward  # leads back to the program, but is not at fault
    program.tools = {"search": Index()}
    with pytest.raises(ConfigError, match=r"program\.tools\['search'\]\.lock, a lock .*RayExecutor\(factory="):
        optimize(program, RayExecutor())


def test_an_unpicklable_metric_is_named(server):
    guard = threading.Lock()

    def guarded(example, prediction):
        with guard:
            return metric(example, prediction)

    with pytest.raises(ConfigError, match=r"metric, a function .*lock"):
        optimize(Sorter(), RayExecutor(), metric=guarded)


def test_an_unpicklable_lm_is_named(server):
    lm = server.lm()
    lm.session = Index()
    with dspy.context(lm=lm), pytest.raises(ConfigError, match=r"dspy\.settings\.lm\.session\.lock.*dspy\.configure"):
        optimize(Sorter(), RayExecutor())


def test_an_unpicklable_setting_of_the_users_own_is_named(server):
    with dspy.context(index=Index()), pytest.raises(ConfigError, match=r"dspy\.settings\.index\.lock"):
        optimize(Sorter(), RayExecutor())


def test_a_wrong_address_is_refused(server):
    pytest.importorskip("ray")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ConfigError, match=f"No Ray cluster answers at {address}"):
            optimize(Sorter(), RayExecutor(address))
    with pytest.raises(ConfigError, match="HOST:PORT"):
        optimize(Sorter(), RayExecutor("head"))


def test_a_ray_that_cannot_be_kept_on_loopback_is_not_started(server, monkeypatch):
    ray = pytest.importorskip("ray")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    monkeypatch.setattr(ray, "init", pytest.fail)
    with pytest.raises(ConfigError, match="cannot be kept to this machine"):
        optimize(Sorter(), RayExecutor())


def test_without_ray_the_extra_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ConfigError, match="Install the 'ray' extra"):
        optimize(Sorter(), RayExecutor())


def test_ray_is_not_imported_until_a_run_starts():
    code = "import sys, dspy_cevolve; dspy_cevolve.RayExecutor(); sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
