"""A task for the Ray tests, in a module of its own so that the workers can import it.

An item is of one of twelve kinds. The model knows four, and any other that its instruction names.
"""

import os
import re
import signal
import threading
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from zlib import crc32

import dspy
import pytest

from benchmarks.server import messages_of
from dspy_cevolve import Budget, CEvolve

KINDS = 12
EXAMPLES = [dspy.Example(text=f"item {n}", label="abc"[n % 3]).with_inputs("text") for n in range(48)]


def reply(body):
    messages = [text for _, text in messages_of(body)]
    if "<instruction predictor=" in (request := messages[-1]):
        name = re.search(r'<instruction predictor="([^"]+)">', request)[1]
        return f"{name}\n<<<<<<< SEARCH\n=======\nMind kind {crc32(request.encode()) % KINDS}.\n>>>>>>> REPLACE"
    number = int(re.search(r"item (\d+)", request)[1])
    knows = number % KINDS < 4 or f"Mind kind {number % KINDS}." in messages[0]
    label = "abc"[(number + (not knows)) % 3]
    return f"[[ ## label ## ]]\n{label}" if "[[ ## label ## ]]" in messages[0] else f"<label>{label}</label>"


def metric(example, prediction):
    return example.label == prediction.label


class Sorter(dspy.Module):
    """Leaves a file named after each process that runs it in the folder `marks`."""

    def __init__(self, marks=None):
        super().__init__()
        self.sort = dspy.Predict("text -> label")
        self.marks = marks

    def forward(self, text):
        if self.marks:
            (self.marks / str(os.getpid())).touch()
        return self.sort(text=text)


class Index:
    def __init__(self):
        self.lock = threading.Lock()


def make_locked(marks):
    (Path(marks) / f"built-{os.getpid()}-{uuid.uuid4().hex}").touch()
    program = Sorter()
    program.index = Index()
    return program


def optimize(program, executor=None, *, metric=metric, budget=None, **options):
    optimizer = CEvolve(metric, budget=budget or Budget(rollouts=300), executor=executor, progress=False, **options)
    return optimizer.compile(program, trainset=EXAMPLES[:24], valset=EXAMPLES[24:])


def outcome(ensemble):
    """All that the search decided."""
    run = ensemble.run
    return run.members, run.lineage, run.history, run.scores, run.stop_reason, run.spend.rollouts


@contextmanager
def private_ray(folder):
    """Ray's files and its token are the test's own, and its handler of SIGTERM, which exits, ends with the test."""
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        patch.setenv("RAY_TMPDIR", str(folder))
        patch.setenv("RAY_AUTH_TOKEN", uuid.uuid4().hex)
        patch.setenv("DSPY_CACHEDIR", str(Path(folder) / "cache"))
        patch.delenv("RAY_ADDRESS", raising=False)
        yield
