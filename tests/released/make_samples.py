"""Writes `samples/format-2/`. It is the record of how they were made: never run it on newer code to make a test pass.

Copy this folder into an export of commit fd9b54b, and there run `python -m tests.released.make_samples`.
The other samples are of format 1. That commit's own copy of this file made them, on commit 061f1b9.
"""

import gzip
import json
import os
import pickle
import re
import shutil
import signal
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import dspy

from dspy_cevolve import Consensus, Interrupted, Majority, Weighted, load_run
from dspy_cevolve.cli.main import main

from . import interface, signatures, task

SAMPLES = task.VERSIONS[2].resolve()
ROOT = Path(__file__).resolve().parents[2]
CALLS_BEFORE_INTERRUPT = 70
# The docs use these words, but not for a rule's attributes.
RULE_INTERNALS = {"answer", "choose", "decide", "form", "merge", "names", "options", "settled", "uses_model"}


def write_json(path, value):
    Path(path).write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")


def make_run(kind, finished):
    folder, answered = f"{kind}-{'finished' if finished else 'unfinished'}", []

    def interrupt(model):
        if model.calls == CALLS_BEFORE_INTERRUPT:
            answered.extend(model.task_requests)
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.3)

    model, ensemble = task.Model(None if finished else interrupt), None
    if kind == "command":
        with model.served() as endpoint:
            assert main(task.optimize_command(folder, endpoint)) == (0 if finished else 130)
        Path(folder, "report.html").unlink(missing_ok=True)
    else:
        with suppress(Interrupted):
            ensemble = task.compile_run(kind, folder, model, version=2)
    run = load_run(folder)
    assert (run.stop_reason == "interrupted") != finished
    program = dspy.Predict("text -> label") if kind == "command" else task.Sorter()
    best = run.ensemble(program)
    expected = {"run": asdict(run), "calls": model.calls, "answered": answered}
    write_json(f"{folder}/expected.json", {**expected, "prompts": task.prompts(best), "answers": task.answers(best)})
    shutil.copytree(folder, f"samples/{folder}", ignore=shutil.ignore_patterns("run.lock"))
    return ensemble


def make_ensembles(compiled):
    """Calibrated ensembles as JSON and as pickles, with what each answered once it was loaded again."""
    members = [task.Sorter() for _ in signatures.MEMBERS]
    for member, signature in zip(members, signatures.MEMBERS, strict=True):
        member.sort.signature = signature
    compiled.save("samples/compiled.json")
    expected = {"compiled": task.behaviour(Consensus.from_file("samples/compiled.json", task.Sorter()))}
    for rule in (Majority(["label"]), Weighted(["label"])):
        name, ensemble = type(rule).__name__, Consensus(members, rule, lazy=True, timeout=30)
        with task.Model().configured():
            ensemble.calibrate(task.examples(), task.metric)
            prediction = ensemble(text="parcel 0")
        ensemble.save(f"samples/{name}.json")
        ensemble.save(f"samples/pickles/{name}", save_program=True)
        expected[name] = task.behaviour(dspy.load(f"samples/pickles/{name}", allow_pickle=True))
        assert expected[name] == task.behaviour(Consensus.from_file(f"samples/{name}.json", task.Sorter()))
    Path("samples/pickles/prediction.pkl").write_bytes(pickle.dumps(prediction))
    write_json("samples/expected.json", expected)


def make_interface():
    """Only what the user docs show in code: a name after a dot or alone in backticks, and the arguments of a call."""
    text = "\n".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    code = "\n".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
    words, called = set(re.findall(r"\w+", code)), set(re.findall(r"(\w+)\(", code))
    attributes = set(re.findall(r"[.`](\w+)", code))

    def shown(name, entry):
        kept = {key: value for key, value in entry.items() if key != "arguments"}
        if "arguments" in entry and name in called:
            kept["arguments"] = {k: v for k, v in entry["arguments"].items() if k in words or "required" in v}
        if "attributes" in entry:
            kept["attributes"] = members(entry["attributes"], is_rule="decide" in entry["attributes"])
        return kept

    def members(entries, is_rule):
        hidden = RULE_INTERNALS if is_rule else set()
        return {name: shown(name, entry) for name, entry in entries.items() if name in attributes - hidden}

    names = {path: (path.rpartition(".")[2], entry) for path, entry in interface.describe_names().items()}
    names = {path: shown(name, entry) for path, (name, entry) in names.items() if name in words}
    objects = {name: members(one, name in interface.RULES) for name, one in interface.describe_objects().items()}
    write_json("samples/interface.json", {"names": names, "objects": objects, "command": interface.describe_command()})


def make_samples():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    dspy.configure_cache(enable_disk_cache=False)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("samples/pickles").mkdir(parents=True)
        finished = {kind: make_run(kind, finished=True) for kind in ("racing", "paper", "command")}
        for kind in finished:
            make_run(kind, finished=False)
        make_ensembles(finished["racing"])
        make_interface()
        for path in [*Path("samples").rglob("*.sqlite"), *Path("samples").glob("*finished/expected.json")]:
            Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
            path.unlink()
        shutil.rmtree(SAMPLES, ignore_errors=True)
        shutil.copytree("samples", SAMPLES)


if __name__ == "__main__":
    make_samples()
