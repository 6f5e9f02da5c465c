"""Asks a real model for children of a seed program, and scores them on held-out rows."""

import argparse
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import dspy

from dspy_cevolve._util.files import write_text
from dspy_cevolve.local import PlainAdapter
from programs import ifbench

from ..classify import tasks
from ..classify.meter import Meter
from ..torch_lm.client import served_lm
from .children import (
    THREADS,
    Problem,
    RequestRecorder,
    draw_examples,
    gepa_instructions,
    gepa_records,
    our_drafts,
    scored_seed,
)

TEMPERATURE = 0.8
REPLY_TOKENS = 600
ANSWER_TOKENS = 250
CLASSIFIER_SIZES = (60, 30)
IFBENCH_SIZES = (10, 2, 1)
QUOTED_WORDS = 6
WORD = r"\w+"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.evolver", description=__doc__)
    parser.add_argument("task", choices=["trec", "ag_news", "ifbench"])
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds classify/ and ifbench/")
    parser.add_argument("--port", type=int, required=True, help="of `python -m benchmarks.torch_lm`")
    parser.add_argument("--replies", type=Path, required=True, help="a file that keeps the model's replies")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--children", type=int, default=10)
    parser.add_argument("--test-size", type=int, default=100, help="0 scores nothing, and leaves out GEPA")
    parser.add_argument("--blocks", action="store_true", help="ask for SEARCH/REPLACE blocks first, as Paper does")
    parser.add_argument("--tuning", action="store_true", help="score on spare training rows, not on the test split")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    result = measure(args, served_lm(args.port))
    write_text(args.out, json.dumps(result, indent=1, ensure_ascii=False) + "\n")


def measure(args: argparse.Namespace, model: dspy.LM) -> dict[str, Any]:
    """`model` is both the task model and the evolver. It gets up to `THREADS` requests at once for each method."""
    meters = {name: Meter(model.engine, args.replies, args.seed) for name in ("task", "ours", "gepa")}
    task_lm = dspy.LM(model.model, engine=meters["task"], temperature=0.0, max_tokens=ANSWER_TOKENS, cache=False)
    writing = {"temperature": TEMPERATURE, "max_tokens": REPLY_TOKENS, "cache": False}
    recorder = RequestRecorder(meters["ours"])
    our_lm = dspy.LM(model.model, engine=recorder, **writing)
    gepa_lm = dspy.LM(model.model, engine=meters["gepa"], **writing)
    problem, test = _load(args)
    with (
        dspy.context(lm=task_lm, adapter=PlainAdapter()),
        scored_seed(problem, our_lm) as evaluator,
        ThreadPoolExecutor(1) as background,
    ):
        seed = evaluator.seed.instructions[0]
        draws = draw_examples(problem, evaluator, args.children, args.seed)
        batches = [gepa_records(problem, evaluator, examples) for examples in draws] if test else []
        gepa = background.submit(gepa_instructions, seed, batches, gepa_lm)
        drafts = our_drafts(evaluator, draws, rewrite=not args.blocks)
        ours: list[dict[str, Any]] = [
            {
                "instructions": draft.child and draft.child.instructions,
                "first_reply_usable": draft.child is not None and not recorder.was_retried(draft),
                "usable": draft.child is not None,
                "problem": draft.problem,
            }
            for draft in drafts
        ]
        theirs: list[dict[str, Any]] = [{"instructions": [text]} for text in gepa.result()]
    seed_entry: dict[str, Any] = {"instructions": evaluator.seed.instructions}
    # The two methods take turns, so that a run that is stopped early has as many of each.
    for entry in [seed_entry, *(one for pair in zip(ours, theirs, strict=False) for one in pair)] if test else []:
        if entry["instructions"]:
            entry["correct"] = _verdicts(problem.program, entry["instructions"][0], test, task_lm)
    for entry in (*ours, *theirs):
        if entry["instructions"] and _quotes(" ".join(entry["instructions"]), problem.train):
            entry["instructions"] = "left out, because it quotes the data"
    settings = {name: getattr(args, name) for name in ("task", "seed", "blocks", "tuning")}
    spend = {name: dict(meters[name].spend) for name in ("ours", "gepa")}
    return {**settings, "model": model.model, "spend": spend, "parent": seed_entry, "ours": ours, "gepa": theirs}


def _load(args: argparse.Namespace) -> tuple[Problem, list[dspy.Example]]:
    if args.task == "ifbench":
        train, val, _ = ifbench.load(args.data, seed=args.seed, sizes=IFBENCH_SIZES)
        return Problem(ifbench.build(), ifbench.metric, train, val, 2, 0, ifbench.DESCRIPTION), []
    task = tasks.load(args.task, args.data, args.seed, (*CLASSIFIER_SIZES, args.test_size), tuning=args.tuning)
    return Problem(task.program(), tasks.metric, task.train, task.val, 6, 2), task.test


def _quotes(text: str, examples: list[dspy.Example]) -> bool:
    """Whether it holds `QUOTED_WORDS` consecutive words of an input, or all of a shorter one."""
    written = f" {' '.join(re.findall(WORD, text.casefold()))} "
    for example in examples:
        words = re.findall(WORD, " ".join(example.inputs().values()).casefold())
        starts = range(max(1, len(words) - QUOTED_WORDS + 1))
        if any(f" {' '.join(words[start : start + QUOTED_WORDS])} " in written for start in starts):
            return True
    return False


def _verdicts(program: dspy.Module, instruction: str, test: list[dspy.Example], lm: dspy.LM) -> str:
    """A 1 or a 0 for each row."""
    child = dspy.Predict(program.signature.with_instructions(instruction))

    def verdict(example: dspy.Example) -> str:
        with dspy.context(lm=lm, adapter=PlainAdapter()):
            return str(int(tasks.exact_match(example, child(**example.inputs()))))

    with ThreadPoolExecutor(THREADS) as pool:
        return "".join(pool.map(verdict, test))


if __name__ == "__main__":
    main()
