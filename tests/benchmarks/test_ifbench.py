"""The IFBench benchmark, on a scripted model."""

import itertools

import dspy
import pytest

from benchmarks import ifbench as benchmark
from programs import constraints, ifbench
from tests.support.scripted import scripted_lm


@pytest.mark.parametrize("edits_help", [True, False])
def test_a_vote_of_three_is_scored_whatever_compile_returns(tmp_path, monkeypatch, edits_help):
    rule = [constraints.parse("punctuation:no_comma", {})]
    rows = [dspy.Example(prompt=f"Request {n}", constraints=rule).with_inputs("prompt") for n in range(24)]
    monkeypatch.setattr(ifbench, "load", lambda *_, **__: (rows[:4], rows[4:12], rows[12:]))
    edits = itertools.count()

    def reply(system, messages):
        if "<instruction predictor=" in messages[-1]:
            return f"<new_instruction>Edit {next(edits)}. {benchmark.BE_BRIEF}</new_instruction>"
        text = "Yes" if edits_help and ("Edit" in system or ">\nYes\n<" in messages[-1]) else "Well, yes"
        return f"<answer>{text}</answer>" if "`answer`" in system else f"<draft>{text}</draft>"

    args = benchmark.parse(["--data-dir", ".", "--port", "0", "--work-dir", str(tmp_path)])
    result = benchmark.measure(args, scripted_lm(reply))
    assert result["voters"] == 3
    scores = {name: row["score"] for name, row in result["test"].items()}
    assert scores == {"seed": 0, "best member": edits_help, "vote": edits_help}
