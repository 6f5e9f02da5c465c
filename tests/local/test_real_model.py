"""Against SmolLM2-135M, which the first run downloads (270 MB)."""

import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import dspy
import pydantic
import pytest
from dspy.lm15 import Config, Message, Request

import dspy_cevolve
from dspy_cevolve.demo import task
from dspy_cevolve.local import LocalLM, PlainAdapter
from dspy_cevolve.local.server import Server
from dspy_cevolve.local.weights import gguf_path
from dspy_cevolve.program.invoke import call_program
from dspy_cevolve.program.probabilities import LabelReader, label_logprobs


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "dog"]
    tame: bool | None
    flags: tuple[bool, bool]


@pytest.fixture(scope="module")
def lm():
    return LocalLM("HuggingFaceTB/SmolLM2-135M-Instruct", threads=1, context=2048, max_tokens=40, cache=False).load()


@pytest.fixture(autouse=True)
def configured(lm):
    with dspy.context(lm=lm, adapter=PlainAdapter()):
        yield


def test_compiles_an_ensemble(lm):
    train, val, test = task.splits()
    optimizer = dspy_cevolve.CEvolve(task.metric, budget=dspy_cevolve.Budget(calls=90), num_threads=4, progress=False)
    ensemble = optimizer.compile(task.program(), trainset=train[:12], valset=val[:12])

    def correct(program):
        return sum(program(text=example.text).label == example.label for example in val[:12])

    assert 12 < ensemble.run.spend.calls <= 90
    assert correct(ensemble) >= correct(task.program())
    assert ensemble(text=test[0].text).label in {"account", "billing", "delivery", "product"}


def test_the_answer_is_the_likeliest_label_and_asking_does_not_change_it():
    reader = LabelReader("label", ("account", "billing", "delivery", "product"))
    inputs = {"text": "My parcel has not been delivered."}
    prediction = call_program(task.program(), inputs, reader=reader)
    logprobs = label_logprobs(prediction)
    assert dict(prediction) == dict(task.program()(**inputs))
    assert reader.labels[logprobs.index(max(logprobs))] == prediction.label
    assert len(set(logprobs)) == 4


def test_converted_weights_know_a_fact():
    assert "Paris" in dspy.settings.lm("What is the capital of France?", max_tokens=12)[0]


def test_only_the_continuation_of_a_prefill_is_returned(lm):
    messages = (Message.user("Count to six."), Message.assistant("1\n2\n3\n"))
    response = lm(Request(model=lm.model, messages=messages, config=Config(temperature=0, max_tokens=9, stop="6")))
    assert response.text == "4\n5\n"


def test_the_process_ends_cleanly_during_a_request(lm):
    script = f"""
import threading, time
from dspy_cevolve.local import LocalLM
lm = LocalLM({lm.engine.source!r}, threads=1, cache=False).load()
for _ in range(3):
    threading.Thread(target=lambda: lm("Go", max_tokens=4000, ignore_eos=True), daemon=True).start()
time.sleep(1)
raise SystemExit(7)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120).returncode == 7


def test_interleaved_prompts_keep_their_prefixes_and_their_answers(lm):
    train, _, test = task.splits()
    programs = [task.program() for _ in range(3)]
    for index, program in enumerate(programs):
        program.demos = [*train[20:22], *train[22 + 2 * index : 24 + 2 * index]]
        program(text="Hello")
    jobs = [(program, example.text) for example in test[:3] for program in programs]

    def answer(job):
        with dspy.context(lm=lm, adapter=PlainAdapter()):
            return job[0](text=job[1]).label

    server = lm.engine.load()
    before = server.tokens_read
    with ThreadPoolExecutor(9) as pool:
        answers = list(pool.map(answer, jobs))
    # A message and its template are under 24 tokens; the two demos that differ would add over 40.
    assert server.tokens_read - before < 24 * len(jobs)
    server._remembered.cache_clear()
    assert [answer(job) for job in jobs] == answers


def test_structured_fields_are_constrained():
    fields = {
        "text": dspy.InputField(),
        "pet": (Pet, dspy.OutputField()),
        "size": (Literal["é", "☃"], dspy.OutputField()),
    }
    prediction = dspy.Predict(dspy.Signature(fields, "Describe."), max_tokens=90)(text="A small cat.")
    assert isinstance(prediction.pet, Pet)
    assert prediction.size in ("é", "☃")


def test_the_models_own_control_tokens_are_told_from_other_tags(lm):
    tags = {"<file_sep>": True, "<|im_end|>": True, "<label>": False, "[INST]": False}
    assert {tag: lm.engine.load().is_control(tag) for tag in tags} == tags


def test_the_states_that_a_killed_process_left_are_removed_and_no_others(lm, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (abandoned := tmp_path / "cevolve-prefixes-killed").mkdir()
    (abandoned / "lock").touch()
    servers = [Server(gguf_path(lm.engine.source), 1, 256) for _ in range(2)]
    assert not abandoned.exists() and len(list(tmp_path.iterdir())) == 2
    for server in servers:
        server.close()
    assert list(tmp_path.iterdir()) == []


def test_seeds_repeat_and_overflow_is_reported(lm):
    first, again, other = (lm("Invent a word.", temperature=1.5, seed=seed, max_tokens=8) for seed in (1, 1, 2))
    assert first == again != other
    with pytest.raises(dspy.ContextWindowExceededError):
        lm("word " * 2100)


def test_the_loopback_port_needs_the_key(lm):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="401"):
        direct.open(f"{lm.engine.load()._llama.listening_address}/completion", data=b'{"prompt": "a", "n_predict": 1}')
