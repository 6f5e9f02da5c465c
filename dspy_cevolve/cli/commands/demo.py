"""`cevolve demo`: `optimize` on a bundled task and the local model."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from ...budget import Budget
from ...demo import task
from ...run import load_run
from ..console import Console, Result
from ..running.child_log import ChildLog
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
        program=program,
        metric=task.metric,
        trainset=trainset,
        valset=valset,
        held_out=held_out,
        lm=model.lm(),
        config=PredictConfig(choose_fields(None, program), model),
        budget=Budget(calls=calls),
        folder=Path(args.run_dir),
        metric_name="accuracy on label",
        options={"auto": auto, "seed": args.seed, "callbacks": [ChildLog(console)]},
    )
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
