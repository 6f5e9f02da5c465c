"""The runner's models: any that `cevolve` can name, or those that benchmarks.torch_lm serves."""

import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import dspy

from benchmarks.classify.meter import Meter
from benchmarks.torch_lm.client import served_lm
from dspy_cevolve import ConfigError
from dspy_cevolve.cli.task.models import Model
from dspy_cevolve.local import PlainAdapter

EVOLVER_TEMPERATURE = 0.8
EVOLVER_CONTEXT = 4096  # tokens, as `LocalLM` has


@contextmanager
def configured(args: Namespace) -> Iterator[dspy.LM | None]:
    """A context with the task model and its adapter. It gives the evolver, unless the task model is that too."""
    with ExitStack() as stack:
        if args.port is None:
            if args.evolver_port is not None:
                raise ConfigError("--evolver-port needs --port in place of --model.")
            model = Model(args.model, args.endpoint, args.adapter, args.max_tokens, args.temperature)
            lm, adapter, evolver = model.lm(args.api_key_env), model.make_adapter(), None
        else:
            answering = {"temperature": args.temperature, "max_tokens": args.max_tokens}
            evolving = {"temperature": EVOLVER_TEMPERATURE, "max_tokens": args.evolver_tokens}
            lm, adapter = stack.enter_context(_memoized(args.port, args.out, answering)), PlainAdapter()
            evolver = stack.enter_context(_memoized(args.evolver_port or args.port, args.out, evolving))
            evolver.prefers_rewrites = bool(re.search(r"-\d+M-", evolver.model))  # as `LocalLM` chooses
            evolver.context = EVOLVER_CONTEXT
        with dspy.context(lm=lm, adapter=adapter):
            yield evolver


@contextmanager
def _memoized(port: int, folder: Path, options: dict[str, Any]) -> Iterator[dspy.LM]:
    """A reply from the disk takes no time, but counts as a call, so each method's spend is its own."""
    try:
        served = served_lm(port, **options)
    except ConnectionError:
        raise ConfigError(
            f"Nothing serves port {port}. Run: python -m benchmarks.torch_lm MODEL --port {port}"
        ) from None
    folder.mkdir(parents=True, exist_ok=True)
    with closing(Meter(served.engine, folder / "replies.sqlite")) as meter:
        yield served.copy(engine=meter)
