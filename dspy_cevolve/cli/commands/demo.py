"""`cevolve demo`: `optimize` on a bundled task and the local model."""

from argparse import Namespace
from pathlib import Path

from ...budget import Budget
from ...demo import task
from ..console import Console, Result
from ..task.models import Model
from ..task.predict_config import PredictConfig
from ..task.programs import choose_fields
from ..task.setup import Setup
from .optimize import optimize

_REPLY_TOKENS = 100
_RUNS_A_ROW = 4  # the seed and three members


def run(args: Namespace, console: Console) -> Result:
    program, (trainset, valset, held_out) = task.program(), task.splits()
    model = Model(reply_tokens=_REPLY_TOKENS)
    calls = args.calls or task.CALLS + _RUNS_A_ROW * len(held_out)
    setup = Setup(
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
    )
    console.remark(
        f"Task: route a shop's messages to four teams ({len(trainset) + len(valset)} for the search, {len(held_out)} "
        "held out). The messages are model-written and model-labelled: a demonstration, not a benchmark.",
        f"Model: {setup.lm.model}, on this computer; the first run downloads it. Budget: at most {calls:,} calls.",
    )
    return optimize(setup, console)
