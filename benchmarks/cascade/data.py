"""Recorded answers of several models, as answer tables."""

import gzip
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import dspy
import numpy as np

from dspy_cevolve.aggregators import resolve_rule
from dspy_cevolve.spend import Spend
from dspy_cevolve.voting.calibration import Calibration, PartialVote
from dspy_cevolve.voting.cascade import ticket
from dspy_cevolve.voting.labels import Labels
from dspy_cevolve.voting.plan import decide, features_of, is_settled, model_for
from dspy_cevolve.voting.table import AnswerTable

LETTERS = ("A", "B", "C", "D")
# Dollars per million input and output tokens when the answers were recorded. They give MMLU's recorded dollars.
PRICES = {
    "llama3.2-1b": (0.1, 0.1),
    "llama3.2-3b": (0.1, 0.1),
    "llama3.1-8b": (0.2, 0.2),
    "llama3.1-70b": (0.9, 0.9),
    "llama3.1-405b": (3.0, 3.0),
    "qwen2.5-32b-coder-instruct": (0.9, 0.9),
    "qwen2.5-72b-instruct": (0.9, 0.9),
    "gpt-4o-mini": (0.15, 0.6),
    "gpt-4o": (2.5, 10.0),
}
GPT4_TIMES = 20  # the price of GPT-3.5; the `faithful` sets have no token counts
BILLIONS = {"local/SmolLM2-360M-Instruct-int8": 0.362, "local/SmolLM3-3B-int8": 3.08}  # of parameters


@dataclass
class Recording:
    """The arrays are by row and member."""

    names: list[str]
    golds: list[str | None]
    answers: list[list[str | None]]
    rights: np.ndarray
    dollars: np.ndarray
    labels: tuple[str, ...] = ()
    logprobs: np.ndarray | None = None  # and by label

    @cached_property
    def rule(self) -> Any:
        types: Any = {"answer": Literal[self.labels] if self.labels else str}
        return resolve_rule("weighted", fields=["answer"], types=types)

    @cached_property
    def _forms(self) -> dict[str | None, Any]:
        texts = {*self.golds, *(answer for row in self.answers for answer in row)} - {None}
        return {None: None, **{text: self.rule.answer(dspy.Prediction(answer=text)) for text in texts}}

    def table(self, rows: np.ndarray, members: Sequence[int], labels: Labels | None = None) -> AnswerTable:
        if self.labels and labels is None:
            labels = Labels.find(self.rule, ["answer"], [dspy.Example(answer=self.golds[row]) for row in rows])
        cells, logprobs = np.ix_(rows, np.array(members)), None
        if labels and self.logprobs is not None:
            logprobs = self.logprobs[cells][:, :, [self.labels.index(value) for value in labels.values]]
        return AnswerTable(
            rule=self.rule,
            inputs=[{"question": str(row)} for row in rows],
            answers=[[self._forms[self.answers[row][member]] for member in members] for row in rows],
            scores=self.rights[cells].astype(float),
            expected=[self._forms[self.golds[row]] for row in rows],
            costs=[Spend(calls=1, dollars=dollars) for dollars in self.dollars[cells].mean(axis=0)],
            labels=labels,
            logprobs=logprobs,
            dollars=self.dollars[cells],
        )


def read(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def spread(answer: dict[str, Any]) -> list[float]:
    """Each letter's probability. Only the answer's was recorded, so the other three share the rest equally."""
    chance = math.exp(answer["logprob"])
    return [chance if letter == answer["answer"] else max(1 - chance, 1e-9) / 3 for letter in LETTERS]


def hosted(data: Path, task: str, names: Sequence[str]) -> Recording:
    """TriviaQA is priced from its tokens, and its probabilities, which took a second call, are left out."""
    rows = read(data / "hosted" / f"{task}.jsonl.gz")
    cells = [[row["answers"][name] for name in names] for row in rows]
    tokens = np.array([[cell["tokens"] for cell in row] for row in cells])
    recording = Recording(
        names=list(names),
        golds=[row["gold"] for row in rows],
        answers=[[cell["answer"] for cell in row] for row in cells],
        rights=np.array([[cell["right"] for cell in row] for row in cells]),
        dollars=(tokens * np.array([PRICES[name] for name in names])).sum(axis=2) / 1e6,
    )
    if task == "mmlu":
        recording.answers = [[answer if answer in LETTERS else None for answer in row] for row in recording.answers]
        recording.labels, recording.logprobs = LETTERS, np.log([list(map(spread, row)) for row in cells])
    return recording


def faithful(data: Path, task: str) -> Recording:
    """GPT-3.5 under two prompts, and GPT-4 under the one of them that its authors recommend."""
    cheap, dear = (read(data / "responses" / f"faithful_{task}_{model}.jsonl.gz") for model in ("gpt35", "gpt4"))
    dear_by_id = {row["id"]: row["predictions"] for row in dear}
    rows = [row for row in cheap if row["id"] in dear_by_id]
    answers = [[row["predictions"]["COT"], row["predictions"]["NL+SL"], dear_by_id[row["id"]]["NL+SL"]] for row in rows]
    golds = [row["gold"] for row in rows]
    rights = np.array([[answer == gold for answer in row] for row, gold in zip(answers, golds, strict=True)])
    names = ["GPT-3.5, chain of thought", "GPT-3.5, program", "GPT-4, program"]
    return Recording(names, golds, answers, rights, np.tile([1.0, 1.0, GPT4_TIMES], (len(rows), 1)))


def live(path: Path) -> Recording:
    """From `benchmarks.cascade.record`. A model's price is its size."""
    models = json.loads(path.read_text())
    names = list(BILLIONS)
    cells = list(zip(*(models[name]["rows"] for name in names), strict=True))
    return Recording(
        names=names,
        golds=[row[0]["gold"] for row in cells],
        answers=[[cell["answer"] for cell in row] for row in cells],
        rights=np.array([[cell["answer"] == cell["gold"] for cell in row] for row in cells]),
        dollars=np.tile([BILLIONS[name] * models[name]["tokens"] for name in names], (len(cells), 1)),
        labels=tuple(models[names[0]]["labels"]),
        logprobs=np.array([[cell["logprobs"] for cell in row] for row in cells], dtype=float),
    )


def replayed(plan: Calibration, table: AnswerTable) -> Calibration:
    """The same plan with these rows as its evidence, so that `served` and `cost` tell how it does on them."""
    assert table.dollars is not None
    dollars = table.dollars.tolist()
    rows, stages = range(len(table.answers)), []
    tickets = np.array(list(map(ticket, table.inputs)))
    if not plan.reads_probabilities:
        table = replace(table, logprobs=None)
    for asked in range(1, plan.size + 1):
        places = np.array([model_for(plan.vote_models, table, row, plan.order[:asked]) for row in rows])
        scores, confidences, answers = np.zeros(len(rows)), np.zeros(len(rows)), np.zeros(len(rows), dtype=np.int64)
        for place in np.unique(places):
            model, used = plan.vote_models[place], places == place
            results = decide(table, model.voters, plan.trust, plan.labels, model.pool)
            confidences[used] = model.confidence.predict(features_of(table, model.voters, plan.trust, results))[used]
            answers[used] = results.answers[used]
            right = results.answers == table.expected_codes
            scores[used] = (right if table.labels else table.scores_of(results.leaders, results.answers))[used]
        firmness = plan.gains[asked - 1].firmness(confidences, answers, tickets) if asked < plan.size else confidences
        has_answer = [any(row[member] is not None for member in plan.order[:asked]) for row in table.answers]
        firmness = np.where(has_answer, firmness, -1.0)
        stages.append(PartialVote(scores.tolist(), confidences.tolist(), scores.tolist(), [], firmness.tolist()))
    rule = table.rule.trusting(plan.trust)
    counts = () if plan.pool_decides else range(1, plan.size)
    in_order = ([row[member] for member in plan.order] for row in table.answers)
    settled = [next((n for n in counts if is_settled(rule, row[:n], plan.order)), plan.size) for row in in_order]
    return replace(plan, stages=stages, settled_after=settled, example_dollars=dollars, expected=[], weights=[])
