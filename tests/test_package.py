"""What users install."""

import ast
import re
import subprocess
import sys
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).resolve().parents[1]
HEAVY = ("ray", "matplotlib", "sklearn", "mlflow", "xllamacpp", "datasets", "openpyxl", "pyarrow")
USER = f"""
import sys
sys.path.insert(0, "site")
import dspy
from dspy.utils import DummyLM
from dspy_cevolve import *
import dspy_cevolve

dspy.configure(lm=DummyLM([{{"label": "yes"}}] * 9))
train = [dspy.Example(text=str(n), label="yes").with_inputs("text") for n in range(9)]
ensemble = CEvolve(lambda gold, pred: gold.label == pred.label).compile(dspy.Predict("text -> label"), trainset=train)
print(ensemble(text="9").label, "site" in dspy_cevolve.__file__, [name for name in {HEAVY} if name in sys.modules])
"""
PROGRAMS = """
import sys
sys.path.insert(0, "site")
import dspy
from dspy_cevolve.programs import arc, gpqa, hotpotqa, hover, ifbench, math

example = math.to_example({"problem": "?", "solution": r"\\boxed{2}"})
print("site" in hotpotqa.__file__, float(math.metric(example, dspy.Prediction(answer="2"))), "programs" in sys.modules)
"""


def test_the_wheel_holds_one_package_and_runs_outside_the_checkout_without_extras(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = wheel.namelist()
        wheel.extractall(tmp_path / "site")
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"dspy_cevolve"}
    assert "dspy_cevolve/py.typed" in names
    done = subprocess.run([sys.executable, "-c", USER], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == "yes True []", done.stderr
    assert not [name for name in names if "__pycache__" in name]
    done = subprocess.run([sys.executable, "-c", PROGRAMS], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == "True 1.0 False", done.stderr


def test_the_programs_import_under_both_names_in_a_checkout():
    from dspy_cevolve.programs import hotpotqa as installed
    from programs import hotpotqa

    assert Path(installed.__file__).samefile(hotpotqa.__file__)


def imported_by(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module
            elif isinstance(node, ast.Call) and ast.unparse(node.func) == "require":
                yield from (name.value for name in node.args[:1] if isinstance(name, ast.Constant))


def package_name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def test_every_package_that_is_imported_is_declared():
    project = WheelBuilder(str(ROOT)).metadata.core_raw_metadata
    extras = [requirement for group in project["optional-dependencies"].values() for requirement in group]
    declared = {package_name(requirement) for requirement in project["dependencies"] + extras}
    ours = ("dspy_cevolve", "programs", "benchmarks")
    modules = {name.partition(".")[0] for folder in ours for name in imported_by(folder)}
    modules -= {*ours, *sys.stdlib_module_names}
    providers = {"sklearn": ["scikit-learn"], **packages_distributions()}  # Python 3.10 does not find that one
    assert {"dspy", "ray", "openpyxl"} <= modules
    assert [name for name in modules if declared.isdisjoint(map(package_name, providers.get(name, [name])))] == []
