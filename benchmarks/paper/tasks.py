"""A pipeline with its data, ready to be searched and scored."""

import logging
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any

import dspy

from dspy_cevolve._util.digest import digest
from dspy_cevolve._util.extras import require
from dspy_cevolve.aggregators import resolve_rule
from programs.splits import Examples, Splits, outside

logger = logging.getLogger(__name__)
Metric = Callable[..., Any]


@dataclass(frozen=True)
class Task:
    name: str
    module: Any
    program: dspy.Module
    splits: Splits
    metric: Metric
    other_metrics: dict[str, Metric] = field(default_factory=dict)
    levels: dict[int, Examples] = field(default_factory=dict)  # MATH's test problems by difficulty

    @property
    def description(self) -> str:
        """IFBench's ends on how its test set differs from its examples, which IFEval's does not."""
        text: str = self.module.DESCRIPTION
        return text.partition(" The test requests")[0] if self.name == "ifeval" else text

    def rule(self, *, lots: int | None = None) -> Any:
        """The task's aggregator. With a seed for `lots`, a vote with no majority is drawn, as in the paper."""
        rule = self.module.aggregator()
        return rule if lots is None else resolve_rule(rule, ties="lot", plurality=False, seed=lots)

    def identity(self) -> dict[str, Any]:
        """What stored results depend on, apart from the model."""
        retriever = getattr(self.program, "retriever", None)
        return {
            "data": digest([[example.toDict() for example in part] for part in self.splits]),
            "sizes": list(map(len, self.splits)),
            "corpus": None if retriever is None else [retriever.index_dir.name, len(retriever), retriever.max_chars],
            "metric": self.metric.__name__,
            "seed instructions": digest([one.signature.instructions for one in self.program.predictors()]),
        }


def load_task(name: str, args: Namespace) -> Task:
    module = import_module(f"programs.{'ifbench' if name == 'ifeval' else name}")
    load = partial(module.load_ifeval if name == "ifeval" else module.load, args.data_dir, seed=args.split_seed)
    splits = _on_training_rows(load, *args.sizes or module.SIZES) if args.training_rows else load(sizes=args.sizes)
    options = {"passage_chars": args.passage_chars} if name in ("hotpotqa", "hover") else {}
    program = module.build(args.data_dir, **options)
    if name == "hotpotqa":
        return Task(name, module, program, splits, module.metric, {"exact match": module.exact_match})
    if name in ("ifbench", "ifeval"):
        return Task(name, module, program, splits, module.metric, {"loose": module.loose_metric})
    if name != "math":
        return Task(name, module, program, splits, module.metric)
    if args.math_verify:
        require("math_verify", "programs")
    metric = module.equivalence_metric if args.math_verify else module.metric
    return Task(name, module, program, splits, metric, levels=_levels(module, splits, args))


def _on_training_rows(load: Callable[..., Splits], feedback: int, metric: int, test: int) -> Splits:
    """The test set is drawn as usual and set aside, so that none of its rows is among those that take its place."""
    splits = load(sizes=(feedback + test, metric, test))
    return Splits(splits.feedback[:feedback], splits.metric, splits.feedback[feedback:])


def _levels(module: Any, splits: Splits, args: Namespace) -> dict[int, Examples]:
    size = len(splits.test) if args.level_size is None else args.level_size
    if not size or "paper" not in args.methods or args.training_rows:
        return {}
    levels = {}
    for level, problems in module.load_levels(args.data_dir, seed=args.split_seed).items():
        if unseen := outside(problems, splits.feedback, splits.metric)[:size]:
            levels[level] = unseen
        if len(unseen) < size:
            logger.warning("MATH has %d test problems of level %d, not %d.", len(unseen), level, size)
    return levels
