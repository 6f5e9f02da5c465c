"""Writes `samples/`. It is the record of how they were made: never run it on newer code to make a test pass.

Copy this folder into an export of commit 061f1b9, and there run `python -m tests.released.make_samples`.
"""

import gzip
import json
import os
import pickle
import shutil
import signal
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import dspy

import dspy_cevolve
from dspy_cevolve import Consensus, Interrupted, Majority, Median, Medoid, Select, SetVote, Summary, load_run
from dspy_cevolve.cli.main import main
from dspy_cevolve.local import LocalLM

from . import interface, signatures, task

SAMPLES = task.SAMPLES.resolve()
CALLS_BEFORE_INTERRUPT = 70
# These look public, but no page of the docs offers them to users.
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
            ensemble = task.compile_run(kind, folder, model)
    run = load_run(folder)
    assert (run.stop_reason == "interrupted") != finished
    program = dspy.Predict("text -> label") if kind == "command" else task.Sorter()
    best = run.ensemble(program)
    expected = {"run": asdict(run), "calls": model.calls, "answered": answered}
    write_json(f"{folder}/expected.json", {**expected, "prompts": task.prompts(best), "answers": task.answers(best)})
    shutil.copytree(folder, f"samples/{folder}", ignore=shutil.ignore_patterns("run.lock"))
    return ensemble


def make_pickles(compiled):
    for member, signature in zip(compiled.members, signatures.MEMBERS, strict=True):
        assert member.sort.signature.instructions == signature.instructions
        member.sort.signature = signature
    fields = ["label"]
    rules = [Majority(fields, ties="lot", seed=3), Median(fields), Medoid(fields), Select(fields, seed=3)]
    rules += [SetVote(fields, union=True), Summary(fields)]
    ensembles = {
        type(rule).__name__: Consensus(compiled.members[:1] * 3, rule, timeout=30, min_votes=2) for rule in rules
    }
    local = task.Sorter()
    local.sort.signature = signatures.Seed
    local.set_lm(LocalLM(threads=1, context=2048, max_tokens=64, prefers_rewrites=False))
    ensembles.update(compiled=compiled, local=Consensus([local]))
    expected = {}
    for name, ensemble in ensembles.items():
        ensemble.save(f"samples/pickles/{name}", save_program=True)
        loaded = dspy.load(f"samples/pickles/{name}", allow_pickle=True)
        expected[name] = {"prompts": task.prompts(loaded), "answers": task.answers(loaded)}
    write_json("samples/pickles/expected.json", expected)
    compiled.save("samples/ensemble.json")
    local.save("samples/local-program.json")
    local.save("samples/pickles/local-program", save_program=True)
    with task.Model().configured():
        prediction = compiled(text="parcel 0")
    errors = [name for name in dspy_cevolve.__all__ if name.endswith("Error") or name == "Interrupted"]
    errors = {name: getattr(dspy_cevolve, name)("A message.") for name in errors}
    Path("samples/pickles/prediction.pkl").write_bytes(pickle.dumps(prediction))
    Path("samples/pickles/errors.pkl").write_bytes(pickle.dumps(errors))


def make_interface():
    names, objects = interface.describe_names(), interface.describe_objects()
    for rule in interface.RULES:
        for attributes in (names[f"dspy_cevolve.{rule}"]["attributes"], objects[rule]):
            for name in RULE_INTERNALS:
                attributes.pop(name, None)
    del objects["run.spend"]["row"]
    del names["dspy_cevolve.RayExecutor"]["attributes"]["start"]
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
        make_pickles(finished["paper"])
        make_interface()
        for path in [*Path("samples").rglob("*.sqlite"), *Path("samples").glob("*finished/expected.json")]:
            Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
            path.unlink()
        shutil.rmtree(SAMPLES, ignore_errors=True)
        shutil.copytree("samples", SAMPLES)


if __name__ == "__main__":
    make_samples()
