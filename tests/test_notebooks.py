"""The notebooks, run in a real kernel against a scripted loopback server."""

from pathlib import Path

import pytest

from benchmarks.server import Server, messages_of
from programs import hotpotqa
from tests.report import pupil

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")
FOLDER = Path(__file__).resolve().parents[1] / "notebooks"


def reply(body):
    messages = messages_of(body)
    system = "".join(text for role, text in messages if role in ("system", "developer"))
    return pupil.reply(system, [text for _, text in messages])


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Runs a notebook and then `check` in its kernel, and returns everything that its cells displayed."""

    def execute(name, scale, check, reply=reply):
        notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
        notebook.cells.append(nbformat.v4.new_code_cell(check))
        with Server(reply) as server:
            environment = {
                "CEVOLVE_MODEL": "openai/pupil",
                "CEVOLVE_API_BASE": server.url,
                "CEVOLVE_SCALE": str(scale),
                "OPENAI_API_KEY": "loopback",
                "DSPY_CACHEDIR": str(tmp_path / "cache"),
                "IPYTHONDIR": str(tmp_path / "ipython"),
            }
            for variable, value in environment.items():
                monkeypatch.setenv(variable, value)
            nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
        return [output.data for cell in notebook.cells for output in cell.get("outputs", []) if "data" in output]

    return execute


def reports(shown):
    return [data for data in shown if "Ways to serve" in data.get("text/html", "")]


def test_notebooks_are_valid_and_stored_without_outputs():
    paths = sorted(FOLDER.glob("*.ipynb"))
    assert [path.stem for path in paths] == ["01-first-ensemble", "02-multi-hop", "03-paper-analyses", "04-extraction"]
    for path in paths:
        notebook = nbformat.read(path, as_version=4)
        nbformat.validate(notebook)
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


def test_first_ensemble(execute, tmp_path):
    check = "assert holdout['vote'].difference > 0 and served(text=message).label == prediction.label"
    assert len(reports(execute("01-first-ensemble", 0.6, check))) == 1
    assert "120 held-out examples" in (tmp_path / "first-ensemble.html").read_text(encoding="utf-8")


def test_multi_hop(execute):
    check = """
assert ensemble.run.failures == 0 and ensemble.run.scores.vote > ensemble.run.scores.seed > 0
assert all(example.answer in corpus[example.town] for example in questions)
assert not {example.town for example in test} & {example.town for example in train + val}
votes = [dspy.Prediction(answer=answer, found=["Eskerby"]) for answer in ("Tarn", "Tarn", "the Wend")]
assert grounded_majority({}, votes).answer == "the Wend"
"""
    assert len(reports(execute("02-multi-hop", 0.6, check))) == 1


def test_multi_hop_goes_on_to_hotpotqa_where_its_data_is(execute, shared_data, tmp_path, monkeypatch):
    """The model knows every answer, and gives it once the last stage has demos."""
    monkeypatch.setenv("CEVOLVE_HOTPOTQA", str(shared_data))
    monkeypatch.setenv("CEVOLVE_INDEX_DIR", str(tmp_path / "index"))
    examples = [example for part in hotpotqa.load(shared_data, sizes=(60, 30, 90)) for example in part]

    def reply_with_hotpotqa(body):
        turns = [text for role, text in messages_of(body) if role == "user"]
        asked = next((one for one in examples if one.question.strip() in turns[-1]), None)
        if asked is None or "<instruction predictor=" in turns[-1]:
            return reply(body)
        if "<first_summary>" in turns[-1]:
            return f"<answer>{asked.answer if len(turns) > 1 else 'unknown'}</answer>"
        return "<summary>Nothing.</summary>" if "<passages>" in turns[-1] else "<query>Nothing.</query>"

    check = "assert tested['evolved'].difference > 0.5 and evolved.run.spend.calls <= 360"
    assert len(reports(execute("02-multi-hop", 0.6, check, reply_with_hotpotqa))) == 2


def test_paper_analyses(execute):
    check = """
stages = {name: {step.stage for step in one.run.history} for name, one in {"full": full, **ensembles}.items()}
assert stages["full"] == {"warmup", "voting"}
assert (stages["warm-up-only"], stages["no-warm-up"]) == ({"warmup"}, {"voting"})
assert len(results.rows) == 9 and not any(row.failures for row in results)
"""
    assert sum("image/png" in data for data in execute("03-paper-analyses", 0.25, check)) == 8


def test_extraction(execute, tmp_path):
    check = """
assert rule({}, answers).toDict() == {"item": "lamps", "quantity": 12, "town": "Leeds"}
assert holdout["vote"].difference > 0 and ensemble.run.failures == 0
assert threshold is not None and fmean(accepted) >= 0.8
"""
    execute("04-extraction", 1, check)
    assert "<h2>Fields</h2>" in (tmp_path / "extraction.html").read_text(encoding="utf-8")
