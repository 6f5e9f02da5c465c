"""Does `objective="macro_f1"` beat the default on macro F1, where some intents of Banking77 are rare?

    python -m benchmarks.objective --data-dir DATA --port PORT

The model that benchmarks.torch_lm serves answers each message once, under the seed prompt. Every prompt of a search
then gets that recorded answer, so this measures the vote and the validation rows, and not what children would add.
"""

import argparse
import json
import random
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import dspy
from dspy import lm15
from sklearn.metrics import accuracy_score, f1_score

from dspy_cevolve import Budget, CEvolve
from dspy_cevolve.local import PlainAdapter

from .classify import tasks
from .classify.meter import Meter
from .search.tables import points, table
from .torch_lm.client import served_lm

RARE_INTENTS = 10  # of 25
COMMON_ROWS, RARE_ROWS = 28, 5  # of an intent's 40, for the search: a rare one is 1.06% of those 470 rows
CALLS = 400
OBJECTIVES = ("mean", "macro_f1")


class SeedAnswers:
    """An engine that answers as the first prompt that it was sent does."""

    def __init__(self, meter: Meter) -> None:
        self._meter, self.supported_params = meter, meter.supported_params
        self._first: lm15.Request | None = None

    def __deepcopy__(self, memo: Any) -> "SeedAnswers":
        return self

    def complete(self, request: lm15.Request) -> lm15.Response:
        if not (request.config.extensions or {}).get("form"):  # the evolver's
            message, usage = lm15.Message.assistant("None."), lm15.Usage(input_tokens=1, output_tokens=1)
            return lm15.Response(id=None, model=request.model, message=message, finish_reason="stop", usage=usage)
        self._first = first = self._first or request
        return self._meter.complete(replace(first, messages=request.messages[-len(first.messages) :]))


def run(by_intent: dict[str, list[str]], seed: int) -> dict[str, dict[str, float]]:
    """The test rows are the other 12 of each intent, weighted to the shares that the search had."""
    rng, train, test, weights = random.Random(seed), [], [], []
    rare = rng.sample(list(by_intent), RARE_INTENTS)
    for intent, texts in by_intent.items():
        rows = [dspy.Example(text=text, label=intent).with_inputs("text") for text in rng.sample(texts, len(texts))]
        size = RARE_ROWS if intent in rare else COMMON_ROWS
        train += rows[:size]
        test += rows[COMMON_ROWS:]
        weights += [size] * len(rows[COMMON_ROWS:])
    program = tasks.Task(tasks.BANKING_INSTRUCTION, tuple(by_intent), [], [], []).program()
    expected, scores = [row.label for row in test], {}
    for objective in OBJECTIVES:
        optimizer = CEvolve(tasks.metric, objective=objective, budget=Budget(calls=CALLS), seed=seed, progress=False)
        ensemble = optimizer.compile(program, trainset=train)
        answers = [ensemble(text=row.text).label for row in test]
        scores[objective] = {
            "macro F1": round(f1_score(expected, answers, average="macro", sample_weight=weights), 4),
            "accuracy": round(accuracy_score(expected, answers, sample_weight=weights), 4),
        }
    return scores


def render(runs: list[dict[str, dict[str, float]]]) -> str:
    names = list(runs[0]["mean"])
    rows = [[f"`{one}`", *(points([run[one][name] for run in runs]) for name in names)] for one in OBJECTIVES]
    gains = [points([run["macro_f1"][name] - run["mean"][name] for run in runs], "+") for name in names]
    return table(["Objective", *names], [*rows, ["Difference", *gains]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--port", type=int, required=True, help="of benchmarks.torch_lm")
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(10)), help="tune from 1000 up")
    parser.add_argument("--replies", type=Path, default=Path("runs/replies.sqlite"), help="where answers are kept")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results" / "objective.json")
    args = parser.parse_args()
    args.replies.parent.mkdir(parents=True, exist_ok=True)
    model, by_intent = served_lm(args.port, max_tokens=100), tasks.banking(args.data_dir)
    with closing(Meter(model.engine, args.replies)) as meter:
        lm = model.copy(engine=SeedAnswers(meter))
        with dspy.context(lm=lm, adapter=PlainAdapter(), disable_history=True):
            runs = [run(by_intent, seed) for seed in args.seeds]
    args.output.write_text(json.dumps({"model": model.model, "seeds": args.seeds, "runs": runs}) + "\n")
    print(render(runs))


if __name__ == "__main__":
    main()
