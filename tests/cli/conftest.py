import json
from dataclasses import dataclass

import pytest

from benchmarks.server import Server
from dspy_cevolve.cli.main import main
from tests.cli import shop


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cevolve(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        code = main([str(word) for word in words])
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture
def check(cevolve, tmp_path):
    """`check(name, content, ...)` saves a file, unless content is None, and gives what `cevolve check` found."""

    def run(name, content, *options, signature="text -> label"):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return cevolve("check", name, "--signature", signature, "--show", 100, "--json", *options).json

    return run


@pytest.fixture
def server():
    with Server(shop.reply, log="bodies") as running:
        yield running
