"""What do review, drift and an update do when five intents of Banking77 are new?

    python -m benchmarks.updating --data-dir DATA --port PORT

The model that benchmarks.torch_lm serves answers each message under two prompts: with the 20 old labels, and with all
25. No child is tried, so this measures the vote, the classifier and the calibration, and not what a search would add.
"""

import argparse
import json
import random
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import dspy
from dspy import lm15
from scipy import stats

from dspy_cevolve import Budget, CEvolve, Consensus, Racing
from dspy_cevolve.local import PlainAdapter

from .classify import tasks
from .classify.meter import Meter
from .torch_lm.client import served_lm

OLD_INTENTS = 20  # the first ones, in every seed, so that all seeds share the recorded answers
OLD_ROWS = {"train": 15, "test": 5, "month": 10, "final": 10}  # of each intent's 40
NEW_ROWS = {"month": 20, "final": 20}
CALLS, PRECISION = 1000, 0.9
BATCH, BATCHES, NEW_SHARES = 200, 20, (0.0, 0.1, 0.2, 0.4)
TOP_LOGPROBS = 20
KINDS = ("labels", "confidence", "inputs")


@dataclass(frozen=True)
class WithoutNewDemos(Racing):
    """The classifier may vote, but no child gets demos."""

    def start(self, *arguments: Any) -> Any:
        return Racing.start(replace(self, max_demos=0), *arguments)


class Recorded(Meter):
    """Always asks for probabilities, which change no answer, so that one stored reply serves every plan."""

    def complete(self, request: lm15.Request) -> lm15.Response:
        return super().complete(replace(request, config=replace(request.config, logprobs=TOP_LOGPROBS)))


class NoEdits:
    """An evolver that never writes a child."""

    def complete(self, request: lm15.Request) -> lm15.Response:
        message, usage = lm15.Message.assistant(""), lm15.Usage(input_tokens=1, output_tokens=1)
        return lm15.Response(id=None, model=request.model, message=message, finish_reason="stop", usage=usage)


def divide(by_intent: dict[str, list[str]], rng: random.Random) -> dict[str, list[dspy.Example]]:
    parts: dict[str, list[dspy.Example]] = {name: [] for name in OLD_ROWS}
    for number, (intent, texts) in enumerate(by_intent.items()):
        rows = (dspy.Example(text=text, label=intent).with_inputs("text") for text in rng.sample(texts, len(texts)))
        for name, size in (OLD_ROWS if number < OLD_INTENTS else NEW_ROWS).items():
            parts[name] += [next(rows) for _ in range(size)]
    return parts


def alarms(ensemble: Consensus, old: list[Any], new: list[Any], share: float, rng: random.Random) -> dict[str, float]:
    """How often each kind of drift, and any, is named in batches of these texts and answers."""
    named = []
    for _ in range(BATCHES):
        drift, count = ensemble._drift(), round(share * BATCH)
        assert drift is not None
        for text, answer in [*rng.sample(old, BATCH - count), *rng.sample(new, count)]:
            drift.add({"text": text}, answer, answer.ballot.confidence)
        named.append({shift.kind for shift in drift.shifts()})
    return {"any": fmean(map(bool, named)), **{kind: fmean(kind in one for one in named) for kind in KINDS}}


def run(by_intent: dict[str, list[str]], seed: int) -> dict[str, float]:
    rng, intents = random.Random(seed), tuple(by_intent)
    parts, old_intents = divide(by_intent, rng), intents[:OLD_INTENTS]
    programs = [tasks.Task(tasks.BANKING_INSTRUCTION, one, [], [], []).program() for one in (old_intents, intents)]
    optimizer = CEvolve(
        tasks.metric,
        evolver_lm=dspy.LM("local/no-edits", engine=NoEdits(), cache=False, max_tokens=100),
        strategy=WithoutNewDemos(),
        budget=Budget(calls=CALLS),
        num_threads=2,
        seed=seed,
        progress=False,
    )
    sets = {"trainset": parts["train"], "testset": parts["test"]}
    before = optimizer.compile(programs[0], **sets)
    assert before.calibration is not None and before.calibration.known_text is not None
    threshold = before.threshold(min(PRECISION, before.calibration.highest_precision()))
    unseen = [*parts["month"], *parts["final"]]
    said = {row.text: before(text=row.text) for row in unseen}
    reviewed = [row for row in parts["month"] if said[row.text].ballot.confidence < threshold]
    corrections = [row for row in reviewed if said[row.text].label != row.label]
    after = optimizer.compile(before, **sets, corrections=corrections, program=programs[1])

    result = {"corrections": float(len(corrections)), "update served": float(after.run.verdict.deploy == "evolved")}
    known = before.calibration.known_text
    answers = {}
    for name, is_old in (("old", True), ("new", False)):
        rows, final = ([row for row in one if (row.label in old_intents) == is_old] for one in (unseen, parts["final"]))
        answers[name] = [(row.text, said[row.text]) for row in rows]
        result[f"{name} rows to review"] = fmean(said[row.text].ballot.confidence < threshold for row in rows)
        result[f"{name} rows unlike any"] = fmean(known.likeness([row.inputs() for row in rows]) < known.edge)
        result[f"{name} classes before"] = fmean(said[row.text].label == row.label for row in final)
        result[f"{name} classes after"] = fmean(after(text=row.text).label == row.label for row in final)
    result["verdict's score of the update"] = after.run.verdict.evolved.score
    for share in NEW_SHARES:
        for kind, rate in alarms(before, answers["old"], answers["new"], share, rng).items():
            result[f"drift with {share:.0%} new: {kind}"] = rate
    return result


def summary(runs: list[dict[str, float]]) -> str:
    lines = ["| | Mean | 95% interval over seeds |", "|---|---|---|"]
    for name in runs[0]:
        values = [(1 if name == "corrections" else 100) * one[name] for one in runs]
        half = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1) if len(values) > 1 else float("nan")
        lines.append(f"| {name} | {fmean(values):.1f} | ± {half:.1f} |")
    return "\n".join(lines)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--port", type=int, required=True, help="of benchmarks.torch_lm")
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(6)))
    parser.add_argument("--replies", type=Path, default=Path("replies.sqlite"), help="keeps the model's answers")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results" / "updating.json")
    args = parser.parse_args(argv)
    by_intent, lm, runs = tasks.banking(args.data_dir), served_lm(args.port, max_tokens=100), {}
    with (
        closing(Recorded(lm.engine, args.replies)) as meter,
        dspy.context(lm=lm.copy(engine=meter), adapter=PlainAdapter()),
    ):
        for seed in args.seeds:
            runs[seed] = {name: round(value, 4) for name, value in run(by_intent, seed).items()}
            args.output.write_text(json.dumps({"model": lm.model, "seeds": runs}, indent=1) + "\n")
    print(summary(list(runs.values())))


if __name__ == "__main__":
    main()
