"""The examples of docs/serving.md, as one script in a process of its own, with real LMs on a loopback server."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.server import Server, messages_of
from tests.test_docs import reply

ROOT = Path(__file__).resolve().parents[1]
BEFORE = """
import json, dspy
from tests.test_docs import tickets
dspy.configure(lm=dspy.LM("openai/gpt-4.1-mini"))
program, train, val = dspy.Predict("text -> label"), tickets(0, 30), tickets(30, 30)
metric = lambda gold, pred: gold.label == pred.label
"""
AFTER = """
from fastapi.testclient import TestClient
client, found = TestClient(app), {}
for cutoff in (0.0, None):
    found[str(cutoff)] = client.post("/triage", json={"text": "Ticket 7"}).json()
found["models"] = [member.lm.model for member in cascade.members]
found["pair"] = [vote.status for vote in pair(text="Ticket 7").ballot.votes]
found["down"] = client.post("/triage", json={"text": "Unanswerable"}).status_code
dspy.configure(lm=None)
found["mlflow"] = mlflow.pyfunc.load_model(logged.model_uri).predict({"text": "Ticket 7"})
print(json.dumps(found))
"""


def chat(body):
    messages = [text for _, text in messages_of(body)]
    if "Unanswerable" in messages[-1]:
        raise ValueError("refused")
    return reply(messages[0], messages)


def test_the_recipes_predict_with_a_confidence(tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / "serving.md").read_text(), re.DOTALL | re.MULTILINE)
    (tmp_path / "app.py").write_text("\n".join([BEFORE, *blocks, AFTER]))
    with Server(chat) as server:
        settings = {"OPENAI_API_BASE": server.url, "OPENAI_API_KEY": "loopback-key", "MLFLOW_DISABLE_TELEMETRY": "true"}
        settings.update(PYTHONPATH=str(ROOT), DSPY_CACHEDIR=str(tmp_path / "cache"))
        command = [sys.executable, "app.py"]
        done = subprocess.run(command, cwd=tmp_path, env={**os.environ, **settings}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    sure, doubted = found["0.0"], found["None"]
    assert (sure["review"], doubted["review"], found["down"]) == (False, True, 503)
    assert "openai/gpt-4.1-mini" in found["models"] and found["pair"] == ["voted", "skipped"]
    assert found["mlflow"] == {"label": sure["label"], "confidence": sure["confidence"]}
    assert 0 < sure["confidence"] <= 1
    assert not [path for path in tmp_path.rglob("*.pkl") if b"loopback-key" in path.read_bytes()]
