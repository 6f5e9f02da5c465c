"""With no address: a Ray of the run's own, here through the command."""

import ipaddress
import json
import signal
import tempfile

import pytest

from benchmarks.server import Server
from dspy_cevolve.cli.main import main
from tests.evaluation.ray_task import EXAMPLES, private_ray, reply

ray, psutil = pytest.importorskip("ray"), pytest.importorskip("psutil")


def on_loopback(ip):
    address = ipaddress.ip_address(ip)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_the_command_starts_a_ray_on_loopback_and_ends_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", "loopback")
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1, "GPU": 0}')
    (tmp_path / "items.csv").write_text("text,label\n" + "".join(f"{one.text},{one.label}\n" for one in EXAMPLES))
    before, on_term = set(psutil.Process().children(recursive=True)), signal.getsignal(signal.SIGTERM)
    commands, listeners = {}, []

    def look(number, body):
        for child in set(psutil.Process().children(recursive=True)) - before if number == 0 else ():
            try:
                listeners.extend(one.laddr.ip for one in child.net_connections() if one.status == "LISTEN")
                commands[child] = " ".join(child.cmdline())
            except psutil.Error:
                continue

    with tempfile.TemporaryDirectory() as folder, private_ray(folder), Server(reply, fault=look) as server:
        words = ["--model", "openai/task", "--endpoint", server.url, "--calls", "200", "--ray", "--json"]
        code = main(["optimize", "items.csv", "--signature", "text -> label", *words])
    printed = capsys.readouterr()
    assert code == 0, printed.err
    assert json.loads(printed.out) and 0 < server.requests <= 200
    assert any("RolloutWorker" in command for command in commands.values())
    assert not any("dashboard/dashboard.py" in command for command in commands.values())  # it asks metadata services
    assert listeners and all(map(on_loopback, listeners))
    assert not ray.is_initialized() and signal.getsignal(signal.SIGTERM) is on_term
    _, alive = psutil.wait_procs(commands, timeout=30)
    assert [child for child in alive if child.status() != "zombie"] == []
