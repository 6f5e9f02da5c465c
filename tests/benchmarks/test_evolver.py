"""The evolver benchmark, on a scripted model."""

import argparse
import re

import dspy

from benchmarks.classify import tasks
from benchmarks.evolver.__main__ import measure
from benchmarks.evolver.tables import render
from tests.support.scripted import scripted_lm


def test_both_requests_are_scored_and_a_second_reply_is_not_counted_as_a_first(tmp_path, monkeypatch):
    texts = [f"which of the many things is number {n}" for n in range(30)]
    rows = [dspy.Example(text=text, label="ab"[n % 2]).with_inputs("text") for n, text in enumerate(texts)]
    monkeypatch.setattr(
        tasks, "load", lambda *_, **__: tasks.Task("Sort.", ("a", "b"), rows[:16], rows[16:20], rows[20:])
    )
    asked = []

    def reply(system, messages):
        if "<instruction predictor=" in messages[-1]:
            asked.append(messages[-1])
            return "Hm." if len(asked) == 1 else f"<new_instruction>Odd is b. Draft {len(asked)}.</new_instruction>"
        if "new instruction" in system:
            return f"New instruction: Say a, as for {texts[0]}."
        return "b" if "Odd is b." in system and re.search("[13579]$", messages[-1]) else "a"

    settings = {"task": "trec", "data": None, "seed": 0, "blocks": False, "tuning": False}
    args = argparse.Namespace(replies=tmp_path / "replies.sqlite", children=3, test_size=10, **settings)
    result = measure(args, scripted_lm(reply))
    tables = render([result])
    assert "| trec | Whole instruction | 2 of 3 | 3 of 3 |" in tables
    assert "| trec | 50 | Ours | 100, 100, 100 |" in tables and "| GEPA's | 50, 50, 50 |" in tables
    assert "| trec | +50.0 (" in tables
    assert all("quotes the data" in child["instructions"] for child in result["gepa"])
    assert result["ours"][0]["instructions"][0].startswith("Odd is b.")
