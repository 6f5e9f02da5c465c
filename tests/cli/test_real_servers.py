"""The documented `--endpoint` commands against Ollama and llama.cpp's server, each with SmolLM2-135M.

A test is skipped unless its server is on the PATH: `micromamba install -c conda-forge ollama llama.cpp`.
"""

import csv
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path

import dspy
import pytest

from dspy_cevolve import Consensus
from dspy_cevolve.local.weights import gguf_path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 2048
CAP = 24_000
pytestmark = pytest.mark.usefixtures("without_report")


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on the PATH")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def serving(command, address, folder, environment=None):
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        while process.poll() is None:
            with suppress(OSError), urllib.request.urlopen(f"http://{address}/v1/models", timeout=5):
                break
            time.sleep(0.2)
        assert process.poll() is None, (folder / "server.log").read_text()
        yield f"http://{address}/v1"
    finally:
        process.terminate()
        process.wait(60)


@contextmanager
def ollama(folder):
    binary, address = program("ollama"), free_address()
    settings = {"HOST": address, "MODELS": str(folder), "NO_CLOUD": "1", "CONTEXT_LENGTH": str(CONTEXT)}
    environment = {**os.environ, "HOME": str(folder), **{f"OLLAMA_{name}": value for name, value in settings.items()}}
    (folder / "Modelfile").write_text(f"FROM {gguf_path(MODEL)}\nPARAMETER num_thread 1\n")
    with serving([binary, "serve"], address, folder, environment) as url:
        subprocess.run([binary, "create", "smol", "-f", folder / "Modelfile"], env=environment, check=True)
        yield "smol", url


@contextmanager
def llama_cpp(folder):
    binary, address, name = program("llama-server"), free_address(), "openai/gpt-oss-20b"
    options = ["--host", "127.0.0.1", "--port", address.partition(":")[2], "--alias", name, "--threads", "1"]
    with serving([binary, "-m", gguf_path(MODEL), "-c", str(CONTEXT), "-np", "1", *options], address, folder) as url:
        yield name, url


@pytest.fixture(scope="module", params=[ollama, llama_cpp], ids=lambda start: start.__name__)
def model(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("server")) as (name, url):
        yield "--model", name, "--endpoint", url, "--adapter", "plain", "--reply-tokens", 8, "--temperature", 0


def write(name, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def test_optimize_and_predict_under_a_token_cap(model, cevolve):
    header, *rows = csv.reader((files("dspy_cevolve.demo") / "messages.csv").read_text().splitlines())
    write("messages.csv", [header, *rows[::7]])
    write("new.csv", [["text"], *(row[:1] for row in rows[1::50])])
    options = ("--signature", "text -> label", "--tokens", CAP, "--calls", 60, "--json")
    done = cevolve("optimize", "messages.csv", *model, *options)
    assert done.code == 0, done.err
    assert 1_000 < done.json["spend"]["tokens"] <= CAP
    assert "writes more than its max_tokens" not in done.err and "no token usage" not in done.err
    labelled = cevolve("predict", "messages-run", "new.csv", "--tokens", 10_000, "--json")
    assert labelled.code == 0, labelled.err
    assert 0 < labelled.json["spend"]["tokens"] <= 10_000


def test_a_row_that_does_not_fit_the_context_is_not_passed_over_in_silence(model, cevolve):
    """Ollama cuts the prompt and answers. llama.cpp refuses it."""
    Consensus([dspy.Predict("text -> label")]).save("ensemble.json")
    write("new.csv", [["text"], ["Where is my parcel? " * 900], ["Where is my invoice?"]])
    done = cevolve("predict", "ensemble.json", "new.csv", "--signature", "text -> label", *model, "--threads", 1)
    with Path("new-labelled.csv").open(encoding="utf-8-sig") as file:
        long, short = csv.DictReader(file)
    assert "far fewer prompt tokens" in done.err or "exceeds the available context size" in long["error"]
    assert short["label"] and not short["error"]
