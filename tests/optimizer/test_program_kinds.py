"""Programs that need more than a plain call: label spellings, async tools, retrieved demos and token scores."""

import asyncio
import json
import re
from types import SimpleNamespace
from typing import Literal

import dspy
import numpy as np
import pytest

from dspy_cevolve import Budget, Consensus, compare
from dspy_cevolve.evaluation.error_summary import ErrorSummary
from dspy_cevolve.evaluation.worker import Rollout
from dspy_cevolve.program.template import ProgramTemplate
from tests.support.scripted import scripted_lm
from tests.support.tokens import token_lm
from tests.support.topics import QUESTION, Bench, accuracy, answer, exact, examples, gold, seed_program

pytestmark = pytest.mark.quick
SMALL = Budget(rollouts=150)


def typed_program():
    labels = Literal[tuple(sorted({one.answer for one in examples(8)}))]
    return dspy.Predict(dspy.Signature({"question": dspy.InputField(), "answer": (labels, dspy.OutputField())}))


def shouting(system, messages):
    return f"<answer>{gold(*QUESTION.findall(messages[-1])[-1]).upper()}</answer>"


def test_labels_in_capitals_are_right_in_the_search_and_in_a_comparison_with_no_second_request():
    bench = Bench(shouting)
    assert bench.compile(typed_program(), budget=SMALL).run.scores.seed == 1
    assert not any("JSON object" in messages[-1] for _, messages in bench.task.engine.requests)
    lm = scripted_lm(shouting)
    with dspy.context(lm=lm):
        result = compare({"seed": typed_program()}, examples(8), exact)
    assert (result.rows[0].score, len(lm.engine.requests)) == (1, 8)


async def look_up(topic: str, number: int) -> str:
    """The answer to a question."""
    await asyncio.sleep(0)
    return f"FOUND {gold(topic, number)}"


def agent_turn(system, messages):
    text = "\n".join(messages)
    topic, number = QUESTION.findall(text)[-1]
    if found := re.search(r"FOUND ([\w-]+)", text):
        call = {"name": "submit", "args": {"answer": found[1]}}
    else:
        call = {"name": "look_up", "args": {"topic": topic, "number": int(number)}}
    return json.dumps({"next_thought": "Go on.", "tool_calls": {"tool_calls": [call]}})


def test_an_async_tool_runs_in_the_search_and_when_served_inside_a_loop():
    bench = Bench(agent_turn)

    async def in_a_notebook():
        return ensemble(question=examples(1)[0].question).answer

    with dspy.context(adapter=dspy.JSONAdapter(use_native_function_calling=False), lm=bench.task):
        ensemble = bench.compile(dspy.ReAct("question -> answer", tools=[look_up], max_iters=2), budget=SMALL)
        assert ensemble.run.scores.seed == 1
        assert asyncio.run(in_a_notebook()) == examples(1)[0].answer


def nearest_demos_program():
    embed = dspy.Embedder(lambda texts: np.array([[len(text), 1.0] for text in texts]), caching=False)
    picker = dspy.KNNFewShot(k=2, trainset=examples(8, start=500), vectorizer=embed, max_bootstrapped_demos=0)
    return picker.compile(seed_program())


def test_a_knn_few_shot_program_evolves_and_keeps_its_neighbours_after_loading(tmp_path):
    bench, program = Bench(), nearest_demos_program()
    ensemble = bench.compile(program)
    ensemble.save(tmp_path / "ensemble.json")
    loaded = Consensus.from_file(tmp_path / "ensemble.json", nearest_demos_program())
    assert accuracy(loaded, bench.task, 8) == accuracy(ensemble, bench.task, 8) == 1
    assert {len(messages) for _, messages in bench.task.engine.requests} == {5}  # two demos and the question
    assert accuracy(program, bench.task, 8) == 0.25


def test_token_scores_reach_neither_the_evolver_nor_the_stored_rollouts(tmp_path, monkeypatch):
    stored, dump = [], Rollout.dump
    monkeypatch.setattr(Rollout, "dump", lambda self: stored.append(dump(self)) or stored[-1])
    bench = Bench()
    bench.task = token_lm(lambda *prompt: [{answer(*prompt): 0.9, "RUNNER-UP": 0.1}], logprobs=True, top_logprobs=2)
    bench.compile(budget=SMALL, log_dir=tmp_path)
    assert bench.requests and stored
    assert not re.search("RUNNER-UP|logprob", " ".join(bench.requests))
    assert not re.search("RUNNER-UP|TokenLogprob", json.dumps(stored))
    assert {tuple(one["encoded"]) for one in stored} == {("answer",)}


def test_rollouts_store_the_labels_probabilities_and_a_resumed_run_asks_for_none_again(tmp_path, monkeypatch):
    def unsure(system, messages):
        topic, _ = QUESTION.findall(messages[-1])[-1]
        return ["<answer>", topic, "-", {"0": 0.6, "1": 0.4}, "</answer>"]

    stored, dump = [], Rollout.dump
    monkeypatch.setattr(Rollout, "dump", lambda self: stored.append(dump(self)) or stored[-1])
    bench = Bench()
    bench.task = token_lm(unsure)
    first = bench.compile(typed_program(), budget=SMALL, log_dir=tmp_path)
    assert {tuple(np.exp(sorted(one["logprobs"])[-2:]).round(3)) for one in stored} == {(0.4, 0.6)}
    calls = bench.calls
    again = bench.compile(typed_program(), budget=SMALL, log_dir=tmp_path)
    assert (bench.calls, again.dump_state()) == (calls, first.dump_state())


def summary_of(answers, metric_size):
    """The evolver's summary, where the validation rows all have the label 3.1 and get these answers."""
    signature = dspy.Signature({"text": dspy.InputField(), "label": (Literal["3.1", "3.10", "4"], dspy.OutputField())})
    rows = [dspy.Example(text="x", label="3.1").with_inputs("text")] * len(answers)
    task = SimpleNamespace(template=ProgramTemplate(dspy.Predict(signature)), examples={"metric": rows, "test": rows})
    entries = {row: SimpleNamespace(score=float(given == "3.1")) for row, given in enumerate(answers)}
    scores = SimpleNamespace(
        entries=lambda individual, split: {} if split == "feedback" else entries,
        rollout=lambda job: Rollout(prediction=dspy.Prediction(label=answers[job.example])),
    )
    return ErrorSummary(task, scores, ["3.1", "3.10", "4"], metric_size).text(task.template.seed)


def test_the_error_summary_tells_labels_apart_and_leaves_out_the_rows_that_confirm():
    assert summary_of(["3.1", "3.10", "4", "4"], metric_size=2).splitlines() == [
        "The program scores 0.50 on 2 validation examples.",
        "It lost points on 1 of the 2 examples that it has been run on.",
        "Commonest confusions: 3.1 taken for 3.10 (1).",
    ]
