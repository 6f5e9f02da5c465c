"""From the options of `optimize` and `estimate` to everything that a search needs."""

import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import dspy

from ..._util.dspy_internals import route_of
from ..._util.final_answer import final_answer
from ...aggregators import Majority, Weighted
from ...budget import Budget, caps_of
from ...consensus import Consensus
from ...errors import ConfigError
from ...optimizer import CEvolve
from ...program.describe import field_description
from ...store.folder import has_old_split
from ..console import Console
from ..data.fields import Fields
from ..data.labelled import Labelled, read_labelled
from ..data.outputs import Values
from ..data.read import Source
from ..data.table import listing
from .held_out import hold_out, hold_out_again
from .kept import KeptOptions, KeptRows
from .limits import THREADS, budget_of
from .metrics import fit_metric
from .models import Model, evolver_lm
from .predict_config import PredictConfig, ensemble_path, read_config, saved_model, saved_task
from .programs import choose_fields, load_object, load_program, signature_program

LOCAL_CALLS = 1000  # minutes on two cores
SEARCH_ROWS, LOCAL_SEARCH_ROWS = 450, 150  # where more rows would make the search dearer


@dataclass(frozen=True)
class CommandSetup:
    """`budget` is the user's, for the search and the held-out rows together. `options` go to `CEvolve`."""

    program: dspy.Module
    metric: Callable[..., Any]
    trainset: list[dspy.Example]
    valset: list[dspy.Example] | None
    held_out: list[dspy.Example]
    lm: dspy.LM
    config: PredictConfig
    budget: Budget
    folder: Path
    metric_name: str
    score_range: tuple[float, float] = (0, 1)
    islands: int = 3
    threads: int = THREADS
    options: dict[str, Any] = field(default_factory=dict)
    rows: KeptRows | None = None  # all of them, also those that the search does not get
    # Where the program is an ensemble: as for `compile`, and the fields with which it is deployed.
    corrections: list[dspy.Example] = field(default_factory=list)
    outputs_from: dspy.Module | None = None
    earlier_fields: Fields | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        """For `compile` and `estimate`, beside the program."""
        sets = {"testset": self.held_out or None, "corrections": self.corrections or None}
        return {"trainset": self.trainset, "valset": self.valset, "program": self.outputs_from, **sets}

    def model_context(self) -> AbstractContextManager[Any]:
        return dspy.context(lm=self.lm, adapter=self.config.model.make_adapter())

    def optimizer(self, **options: Any) -> CEvolve:
        return CEvolve(
            self.metric,
            budget=self.budget,
            score_range=self.score_range,
            num_islands=self.islands,
            num_threads=self.threads,
            **self.options,
            **options,
        )


def prepare(args: Namespace, console: Console) -> CommandSetup:
    if args.instructions and (args.program or args.start_from):
        raise ConfigError("--instructions is for --signature alone. --program and --start-from bring their own.")
    start = ensemble_path(args.start_from) if args.start_from else None
    model, program, fields = continued_task(start, args) if start else _new_task(args)
    source, fields = Source.from_options(args), fields.with_columns(args.column)
    earlier = read_config(start) if start else None
    data = read_labelled(source, fields, args.limit, not args.metric, earlier.fields if earlier else None)
    data = replace(data, instructions=args.instructions or data.instructions)
    return set_up(args, console, source, data, model, program, start)


def set_up(
    args: Namespace,
    console: Console,
    source: Source,
    data: Labelled,
    model: Model,
    own_program: dspy.Module | None,
    start: Path | None,
    merged: KeptRows | None = None,
) -> CommandSetup:
    """For an update, `merged` has the earlier rows together with those of the `data`."""
    budget, rows = _budget(args, model), merged or KeptRows(data.examples)
    folder = Path(args.run_dir or f"{source.stem}-run")
    metric, score_range = metric_for(args, data, [*rows.sample, *rows.reviewed])
    program, outputs_from, earlier = own_program or signature_program(data.fields, data.instructions), None, None
    lms = model.lms(args.api_key_env)
    if start:
        program, outputs_from, earlier = _starting_point(start, own_program, data.fields, lms)

    def examples(values: list[Values]) -> list[dspy.Example]:
        return [dspy.Example(row).with_inputs(*(field.name for field in data.fields.inputs)) for row in values]

    if merged:
        corrections = examples([*merged.reviewed, *data.examples])
        drawn = examples(data.examples) if args.sample else []  # corrected rows are the ensemble's mistakes
        trainset, held_out = hold_out_again(examples(rows.sample), drawn, program, args.holdout, args.seed)
    else:
        corrections = []
        trainset, held_out = hold_out(examples(rows.sample), data.fields, program, args.holdout, args.seed, folder)
    lm = lms[0] if lms else model.lm(args.api_key_env)
    setup = CommandSetup(
        program=program,
        metric=metric,
        trainset=trainset[: args.search_rows or _most_rows(args, model, folder)],
        valset=None,
        held_out=held_out,
        lm=lm,
        config=PredictConfig(data.fields, model, args.program, route=route_of(lm), options=KeptOptions.of(args)),
        budget=budget,
        folder=folder,
        metric_name=args.metric or str(metric),
        score_range=score_range,
        islands=args.islands,
        threads=args.threads or THREADS,
        options={**_search_options(args, model, data.fields), "task_lms": lms},
        rows=rows,
        corrections=corrections,
        outputs_from=outputs_from,
        earlier_fields=earlier,
    )
    console.remark(*_introduction(setup, data, source))
    return setup


def _most_rows(args: Namespace, model: Model, folder: Path) -> int | None:
    """`Racing` scores as many rows as its budget affords. The others cost nothing, and its result learns from them."""
    budget_grows = model.is_local and args.auto  # with the rows, up to `SEARCH_ROWS`
    if args.strategy == "paper" or budget_grows or has_old_split(folder):
        return LOCAL_SEARCH_ROWS if model.is_local else SEARCH_ROWS
    return None


def metric_for(args: Namespace, data: Labelled, rows: Sequence[Values]) -> tuple[Any, tuple[float, float]]:
    """The user's, or one that is fitted to these rows, and its range."""
    if args.metric and args.miss_cost:
        raise ConfigError("--miss-cost is for the built-in metric. Put the costs in your --metric.")
    if args.metric:
        return load_object(args.metric, "--metric"), tuple(args.score_range)
    if tuple(args.score_range) != (0, 1):
        raise ConfigError("--score-range describes your own --metric. The built-in metrics score from 0 to 1.")
    metric = fit_metric(data.fields.outputs, rows, args.miss_cost)
    data.notes.extend(metric.warnings())
    return metric, metric.score_range


def _starting_point(
    path: Path, own_program: dspy.Module | None, fields: Fields, lms: list[dspy.LM]
) -> tuple[Consensus, dspy.Module | None, Fields]:
    """The ensemble as it is deployed, the program that has its outputs as they are to be, and its own fields."""
    config = read_config(path)
    old = {field.name: field for field in config.fields.outputs} if config else {}
    earlier = replace(fields, outputs=tuple(old.get(field.name, field) for field in fields.outputs))
    if own_program:
        return Consensus.from_file(path, own_program, lms=lms), None, earlier
    ensemble = Consensus.from_file(path, signature_program(earlier), lms=lms)
    told = ensemble.members[0].signature.output_fields
    outputs = [
        replace(one, description=_both(field_description(told[one.name]), one.description)) for one in fields.outputs
    ]
    return ensemble, signature_program(replace(fields, outputs=tuple(outputs))), earlier


def _both(old: str, new: str) -> str:
    """A description with all the keys and items that either names. Empty if the old one will do."""
    old_words, new_words = (set(re.findall(r"\w+", text)) for text in (old, new))
    if new_words <= old_words:
        return ""
    return new if old_words <= new_words else f"{old}. Or: {new}"


def _new_task(args: Namespace) -> tuple[Model, dspy.Module | None, Fields]:
    model = Model().with_options(args)
    program = load_program(args.program) if args.program else None
    return model, program, choose_fields(args.signature, program)


def continued_task(path: Path, args: Namespace) -> tuple[Model, dspy.Module | None, Fields]:
    config = read_config(path)
    model = saved_model(path, config, args)
    # The evolver shares the model's endpoint, and a file must not decide where its key is sent.
    only_the_file_says = model.endpoint and not (args.endpoint or args.evolver_endpoint)
    if only_the_file_says and (args.evolver or args.evolver_api_key_env):
        raise ConfigError(f"Only {path} names {model.endpoint}. Say where the evolver is, with --evolver-endpoint.")
    return model, *saved_task(path, config, args)


def _budget(args: Namespace, model: Model) -> Budget:
    budget = budget_of(args)
    if not args.auto and not caps_of(budget) and model.is_local:
        return replace(budget, calls=LOCAL_CALLS)
    return budget


def _search_options(args: Namespace, model: Model, fields: Fields) -> dict[str, Any]:
    options = {
        "evolver_lm": evolver_lm(model, args),
        "aggregator": args.aggregator,
        "strategy": args.strategy,
        "auto": args.auto,
        "seed": args.seed,
        "protected": args.protect,
        "guidance": args.guidance,
        "max_answer_cost": args.max_answer_cost,
        "objective": args.objective.replace("-", "_"),
        "repeat_tools": args.repeat_tools,
    }
    if args.miss_cost:  # stored scores hold the costs, so other costs must not resume the run
        options["run_tag"] = " ".join(f"--miss-cost {label}={cost:g}" for label, cost in sorted(args.miss_cost))
    if args.max_instruction_chars:
        options["max_instruction_chars"] = args.max_instruction_chars
    if [field.form for field in fields.outputs] == ["worked solution"]:
        rules = {"auto": Majority if args.strategy == "paper" else Weighted, "majority": Majority, "weighted": Weighted}
        if args.aggregator in rules:
            options["aggregator"] = rules[args.aggregator](key=final_answer)
    if args.ray is not None and args.command != "estimate":
        from ... import RayExecutor

        options["executor"] = RayExecutor(address=args.ray or None)
    return options


def _introduction(setup: CommandSetup, data: Labelled, source: Source) -> list[str]:
    caps = ", ".join(f"{cap:,} {name}" for name, cap in caps_of(setup.budget).items())
    preset = f"a {setup.options['auto'] or 'light'} search, then the held-out rows; --calls or --dollars caps both"
    rows = setup.rows or KeptRows(data.examples)
    unused = len(rows.sample) - len(setup.trainset) - len(setup.held_out)
    kept = f" and {len(data.kept):,} earlier ones" if data.kept else ""
    return [
        f"Data: {len(data.examples):,} rows of {source.name} ({data.table.form}){kept}; "
        f"{len(setup.trainset) + len(rows.reviewed):,} for the search, {len(setup.held_out):,} held out"
        + (f", {unused:,} unused (see --search-rows)." if unused else "."),
        *[f"Note: {note}" for note in data.notes],
        *[
            f"Labels of {field.name}: {listing((f'{label} ({n:,})' for label, n in data.counts(field).items()), 20)}"
            for field in data.fields.outputs
            if field.labels or field.tags
        ],
        f"Metric: {setup.metric_name}",
        f"Model: {setup.config.model}",
        f"Budget: at most {caps} in all." if caps else f"Budget: {preset}.",
    ]
