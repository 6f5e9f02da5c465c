"""Every Python block of the README and the docs runs, on a scripted model, and every link leads somewhere."""

import inspect
import random
import re
from pathlib import Path

import dspy
import pytest

import dspy_cevolve
import dspy_cevolve.local
from dspy_cevolve.cli.arguments import build_parser
from tests.support.scripted import scripted_lm
from tests.support.topics import block

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
LABELS = ("billing", "bug", "other")
MINI, LARGE = "openai/gpt-4.1-mini", "openai/gpt-4.1"


def reply(system, messages):
    rng = random.Random(system + messages[-1])
    if "<instruction predictor=" in messages[-1]:
        return block("", f"Rule {rng.randrange(999)}.")
    found = re.search(r"Ticket (\d+)", messages[-1])
    label = LABELS[int(found[1]) % 3] if found and rng.random() < 0.5 + 0.1 * system.count("Rule") else "other"
    if "'delivery'" in system:  # the demo's task, which has other labels
        label = rng.choice(["billing", "delivery"])
    outputs = re.findall(r"\d\. `(\w+)`", system.partition("Your output fields are")[2])
    return "".join(f"<{name}>{label}</{name}>" for name in outputs) or label


def tickets(start, count):
    numbers = range(start, start + count)
    return [dspy.Example(text=f"Ticket {n}", label=LABELS[n % 3]).with_inputs("text") for n in numbers]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_examples_run(page, tmp_path, monkeypatch):
    text = page.read_text()
    if page.name == "serving.md":
        return  # test_serving_page.py runs its examples on real LMs
    real_lm = dspy.LM
    lms = {name: scripted_lm(reply, model=name, max_tokens=200) for name in (MINI, LARGE)}

    class Scripted(dspy.LM):
        def __new__(cls, model=MINI, **options):
            return real_lm(model, **options) if "engine" in options else lms[model]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setattr(dspy, "LM", Scripted)
    monkeypatch.setattr(dspy_cevolve.local, "LocalLM", Scripted)
    monkeypatch.setattr(dspy, "configure", lambda **settings: None)
    names = {
        "dspy": dspy,
        "program": dspy.Predict("text -> label"),
        "train": tickets(0, 30),
        "val": tickets(30, 30),
        "test": tickets(60, 30),
        "metric": lambda gold, pred: gold.label == pred.label,
    }
    if page == ROOT / "README.md":
        names = {}  # its example runs as pasted
    with dspy.context(lm=lms[MINI]):
        for code in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            exec(compile(code, str(page), "exec"), names)


def test_every_export_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in dspy_cevolve.__all__ if not re.search(rf"`{name}\b", manual)] == []
    assert all(getattr(dspy_cevolve, name).__doc__ for name in dspy_cevolve.__all__)


def test_the_reference_has_every_argument_of_the_optimizer_and_the_ensemble():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "reference.md").read_text()))
    optimizer, ensemble = dspy_cevolve.CEvolve, dspy_cevolve.Consensus
    functions = (optimizer.__init__, optimizer.compile, ensemble.__init__, ensemble.calibrate, ensemble.from_file)
    assert {name for function in functions for name in inspect.signature(function).parameters} - words == {"self"}


def test_the_reference_has_every_flag_of_the_command_and_no_other():
    commands = next(action.choices for action in build_parser()._actions if isinstance(action.choices, dict))
    flags = {action.option_strings[-1] for one in commands.values() for action in one._actions if action.option_strings}
    documented = set(re.findall(r"--[a-z][a-z-]+", (ROOT / "docs" / "command-reference.md").read_text()))
    assert documented - {"--thinking"} == flags - {"--no-thinking"}
