"""A real search on scripted models for each kind of verdict. Each leaves its report in the current folder's `run`."""

import gzip
import json
import random
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import dspy
import pytest

from benchmarks.server import messages_of
from dspy_cevolve import Budget, CEvolve, Consensus, Interrupted, Paper, ProgressCallback, Racing
from dspy_cevolve.cli.main import main
from dspy_cevolve.cli.task.models import Model
from dspy_cevolve.cli.task.predict_config import PredictConfig, save_ensemble
from dspy_cevolve.cli.task.programs import choose_fields
from dspy_cevolve.report import write_report
from tests.released import task as released
from tests.support.scripted import scripted_lm
from tests.support.tokens import token_lm

LABELS = ("red", "green", "blue")
TRUTHS = random.Random(0).choices(LABELS, k=1000)
TEST = range(900, 936)
PRICES = {"openai/large": (20.0, 20.0), "openai/mini": (1.0, 1.0)}


def rows(numbers, hinted=False):
    """In a hinted one, a word gives away the label of two rows in three."""
    texts = {n: f"parcel {n}" + f" of {TRUTHS[n]}dish things" * (hinted and n % 3 > 0) for n in numbers}
    return [dspy.Example(text=text, label=TRUTHS[n]).with_inputs("text") for n, text in texts.items()]


def is_right(example, prediction):
    return example.label == prediction.label


def labeller(instructions=None):
    return dspy.Predict(
        dspy.Signature({"text": dspy.InputField(), "label": (Literal[LABELS], dspy.OutputField())}, instructions)
    )


def says(model, texts):
    """The model's name says how it errs. Every rule in the instruction gives it other errors."""
    whole = "\n".join(texts)
    if "<instruction predictor=" in whole:
        names = re.findall(r'<instruction predictor="([^"]+)">', whole)
        return f"{names[-1]}\n<<<<<<< SEARCH\n=======\nRule {int(released.digest(whole), 16) % 1000}.\n>>>>>>> REPLACE"
    number, rules = int(re.findall(r"parcel (\d+)", texts[-1])[-1]), re.findall(r"Rule \d+", whole)
    draw, truth = random.Random(f"{number} {rules}"), TRUTHS[number]
    right = {
        "voter": draw.random() < (0.75 if rules else 0.5),
        "shifted": draw.random() < (0.7 if not rules else 0.3 if number in TEST else 0.98),
        "mini": truth != "green",
        "large": True,
        "pupil": draw.random() < (0.7 if len(texts) > 2 else 0.35),
    }[model]
    label = truth if right else "red" if model == "mini" else draw.choice([one for one in LABELS if one != truth])
    fields = re.findall(r"<(note|label)>", texts[0])
    return "".join(
        f"<{name}>{label if name == 'label' else f'parcel {number}'}</{name}>" for name in dict.fromkeys(fields)
    )


def reply(body):
    """For the loopback server. The released samples were made on the model "task"."""
    texts = [text for _, text in messages_of(body)]
    return released.Model().reply("task", texts) if body["model"] == "task" else says(body["model"], texts)


def lm(model):
    return scripted_lm(lambda system, messages: says(model, [system, *messages]), model=f"openai/{model}")


@dataclass
class Kind:
    """`names` are what the user has at hand when pasting. `examples` are mostly among those that calibrate."""

    examples: list[dspy.Example]
    lm: Any = None
    names: dict[str, Any] = field(default_factory=dict)
    has_command: bool = True
    metric: Any = is_right


def search(
    model, program=None, *, calls=700, tested=True, hinted=False, train=24, validated=30, metric=is_right, **options
):
    options = {"strategy": Racing(max_demos=0), "num_threads": 1, "progress": False, "log_dir": "run", **options}
    sets = {"trainset": rows(range(train), hinted), "valset": rows(range(200, 200 + validated), hinted)}
    with dspy.context(lm=model):
        optimizer = CEvolve(metric, budget=Budget(calls=calls, prices=PRICES), **options)
        return optimizer.compile(program or labeller(), **sets, testset=rows(TEST, hinted) if tested else None)


def as_command(ensemble, url, name, also=()):
    """The folder as `cevolve optimize` leaves it, without the time that a search over HTTP takes."""
    model = Model(name, url, also=also)
    config = PredictConfig(choose_fields(None, labeller()), model, route=f"hosted_vllm/{name}")
    save_ensemble(ensemble, config, Path("run/ensemble.json"))
    assert main(["report", "run", "--quiet"]) == 0


def in_python(ensemble, model, program, examples, **more):
    write_report(ensemble.run, "run/report.html")
    return Kind(examples, model, {"ensemble": ensemble, "program": program, "run": ensemble.run}, False, **more)


def vote(url):
    as_command(search(lm("voter"), calls=600), url, "voter")
    return Kind(rows(TEST[:24]))


def fitted_rule(url):
    as_command(search(lm("voter"), calls=200, hinted=True, train=60, strategy=Racing(), num_islands=1), url, "voter")
    return Kind(rows(TEST, hinted=True))


def cascade(url):
    large, mini = lm("large"), lm("mini")
    as_command(search(large, calls=330, task_lms=[mini, large], max_answer_cost=0.9), url, "large", ("mini",))
    return Kind(rows(TEST))


def seed(url):
    ensemble = search(lm("shifted"), calls=260, num_islands=1)
    as_command(ensemble, url, "shifted")
    return Kind(rows(TEST), names={"run": ensemble.run})


def earlier(url):
    """An update that loses to a lazy ensemble, which therefore stays."""
    model, members = lm("shifted"), [labeller(f"Name its colour{mark}") for mark in ".!?"]
    with dspy.context(lm=model):
        start = Consensus(members, "weighted", lazy=True).calibrate(rows(range(920, 944)), is_right)
    return in_python(search(model, start, calls=330, strategy=Paper(1, 0), validated=12), model, labeller(), rows(TEST))


def no_testset(url):
    """Demos help, a word gives most labels away, and most wrong answers have the right one as runner-up."""

    def steps(system, messages):
        text = says("pupil", [system, *messages])
        if not text.startswith("<label>"):
            return [text]
        number = int(re.findall(r"parcel (\d+)", messages[-1])[-1])
        said, truth = text[7:-8], TRUTHS[number]
        chances = {said: 0.9} if said == truth or number % 3 == 1 else {said: 0.5, truth: 0.45}
        return ["<label>", chances | {one: 0.05 for one in LABELS if one not in chances}, "</label>"]

    model = token_lm(steps)
    options = {"tested": False, "hinted": True, "train": 60, "strategy": Racing(), "objective": "macro_f1"}
    return in_python(search(model, calls=220, num_islands=1, **options), model, labeller(), rows(TEST, hinted=True))


class Pipeline(dspy.Module):
    def __init__(self):
        self.read, self.answer = dspy.Predict("text -> note"), dspy.Predict("note -> label")

    def forward(self, text):
        note = self.read(text=text).note
        return dspy.Prediction(summary=f"{note} is {self.answer(note=note).label}")


def compound(url):
    """Two steps, and an answer that is no label."""

    def metric(example, prediction):
        return prediction.summary == f"{example.text} is {example.label}"

    model = lm("voter")
    ensemble = search(
        model, Pipeline(), calls=900, validated=24, metric=metric, strategy=Paper(1, 1, groups=2), aggregator="majority"
    )
    return in_python(ensemble, model, Pipeline(), rows(TEST), metric=metric)


def stopped(url):
    """Ctrl-C in the voting stage."""

    class Impatient(ProgressCallback):
        def on_iteration(self, progress):
            if progress.stage == "voting":
                raise KeyboardInterrupt

    model = lm("voter")
    with pytest.raises(Interrupted):
        search(model, calls=200, tested=False, callbacks=[Impatient()])
    assert main(["report", "run", "--quiet"]) == 0
    return Kind(rows(range(200, 230)), model, {"program": labeller()}, has_command=False)


def sample(name, version, seed_wins=False):
    """A released folder. Its file holds what the search found, even where the seed wins."""

    def make(url):
        shutil.copytree(released.VERSIONS[version] / name, "run")
        for path in list(Path("run").rglob("*.gz")):
            path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        if (file := Path("run/ensemble.json")).exists():
            state = json.loads(file.read_text())
            state["command"]["model"]["endpoint"] = url
            file.write_text(json.dumps(state))
        if seed_wins:
            holdout = json.loads(Path("run/holdout.json").read_text())
            seed, _, vote = holdout["rows"]
            for key in ("score", "scores", "interval"):
                seed[key], vote[key] = vote[key], seed[key]
            vote["difference_interval"] = [-end for end in reversed(vote["difference_interval"])]
            Path("run/holdout.json").write_text(json.dumps(holdout))
        assert main(["report", "run", "--quiet"]) == 0
        return Kind(
            released.examples(), released.Model().lm(), {"program": released.Sorter()}, file.exists() and not seed_wins
        )

    return make


KINDS = {make.__name__: make for make in (vote, fitted_rule, cascade, seed, earlier, no_testset, compound, stopped)}
KINDS["command-seed-1"] = sample("command-finished", 1, seed_wins=True)
for _version in (1, 2):
    for _name in ("command-finished", "racing-finished"):
        KINDS[f"{_name}-{_version}"] = sample(_name, _version)
