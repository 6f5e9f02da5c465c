"""`cevolve demo`: `optimize` on a bundled task and the local model."""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from ..._util.text import clip
from ...budget import Budget
from ...callbacks import ProgressCallback
from ...demo import task
from ...run import load_run
from ...store.record import Birth
from ..console import Console, Result
from ..task.limits import THREADS
from ..task.load_code import load_code
from ..task.models import Model
from ..task.predict_config import PredictConfig
from ..task.programs import choose_fields
from ..task.setup import CommandSetup
from .optimize import optimize

_REPLY_TOKENS = 100
_CALLS_PER_ROW = 4  # the seed and three members


def run(args: Namespace, console: Console) -> Result:
    program, (trainset, valset, held_out) = task.program(), task.splits()
    model = Model(reply_tokens=_REPLY_TOKENS)
    calls = args.calls or task.CALLS + _CALLS_PER_ROW * len(held_out)
    auto = None if args.calls else "light"  # about `task.CALLS`, which leaves the rest for every held-out row
    setup = CommandSetup(
        program,
        {"metric": task.metric, "budget": Budget(calls=calls), "auto": auto, "seed": args.seed, "num_threads": THREADS},
        {"trainset": trainset, "valset": valset, "testset": held_out},
        model.lm(),
        PredictConfig(choose_fields(None, program), model),
        Path(args.run_dir),
        metric_name="accuracy on label",
    )
    setup.options["callbacks"] = [_ChildLog(console)]
    console.remark(
        f"Task: route a shop's messages to four teams ({len(trainset) + len(valset)} for the search, {len(held_out)} "
        "held out). The messages are model-written and model-labelled: a demonstration, not a benchmark.",
        f"Model: {setup.lm.model}, on this computer; the first run downloads it. Budget: at most {calls:,} calls.",
    )
    result = optimize(setup, console)
    search = load_run(setup.folder)
    prompts = ["", "The prompts:", "", str(search.prompts())] if search.deployed().member_prompts else []
    code = ["", "To load them in Python:", "", load_code(setup.folder, search, setup.config)]
    return replace(result, lines=[*result.lines, *prompts, *code])


class _ChildLog(ProgressCallback):
    """A line for each child: what was tried, and whether it was kept. They are numbered as in the report."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._children = 0

    def on_child(self, child: Birth) -> None:
        if not child.parents:
            return
        self._children += 1
        score = "" if child.score is None else f" ({child.score:.0%} on {child.examples} examples)"
        lines = [f"Child {self._children} {'kept' if child.kept else 'dropped'}{score}: {_describe(child)}"]
        if child.reason:
            lines.append(f"  {child.reason}")
        with tqdm.external_write_mode(file=sys.stderr):
            self._console.remark(*lines)


def _describe(child: Birth) -> str:
    if child.operator == "nearest":
        return "the nearest training rows as demos"
    if child.operator == "examples":
        return f"other demos, {sum(map(len, child.demos.values()))} in all"
    one_line = " ".join(" ".join(child.instructions.values()).split())
    return f'the instruction "{clip(one_line, 120)}"'
