"""From the options of `optimize` and `estimate` to everything that a search needs."""

import re
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dspy

from ..._util.dspy_internals import route_of
from ..._util.final_answer import final_answer
from ...aggregators import Majority, Weighted
from ...budget import caps_of
from ...consensus import Consensus
from ...errors import ConfigError
from ...program.describe import field_description
from ...store.folder import has_old_split
from ..console import Console
from ..data.fields import Fields
from ..data.labelled import Labelled, read_labelled
from ..data.outputs import Values
from ..data.read import Source
from ..data.table import listing
from .held_out import Examples, as_stored, hold_out
from .kept import KeptOptions, KeptRows, open_to_new_labels
from .limits import THREADS, budget_of
from .metrics import fit_metric
from .models import Model, evolver_lm
from .predict_config import PredictConfig, ensemble_path, read_config, saved_model, saved_task
from .programs import as_examples, choose_fields, load_object, load_program, signature_program

LOCAL_CALLS = 1000  # minutes on two cores
SEARCH_ROWS, LOCAL_SEARCH_ROWS = 450, 150  # where more rows would make the search dearer


@dataclass(frozen=True)
class CommandSetup:
    """`options` are the arguments of `CEvolve`, and `arguments` those of `compile` and `estimate`."""

    program: dspy.Module
    options: dict[str, Any]
    arguments: dict[str, Any]
    lm: dspy.LM
    config: PredictConfig
    folder: Path
    metric_name: str
    rows: KeptRows | None = None  # all of them, also those that the search does not get
    earlier_fields: Fields | None = None  # where the program is an ensemble: those with which it is deployed

    def model_context(self) -> AbstractContextManager[Any]:
        return dspy.context(lm=self.lm, adapter=self.config.model.make_adapter())


def prepare(args: Namespace, console: Console) -> CommandSetup:
    if args.instructions and (args.program or args.start_from):
        raise ConfigError("--instructions is for --signature alone. --program and --start-from bring their own.")
    start = ensemble_path(args.start_from) if args.start_from else None
    saved = read_config(start) if start else None
    model, program, fields = continued_task(start, saved, args) if start else _new_task(args)
    fields = (open_to_new_labels(fields) if saved and not args.signature else fields).with_columns(args.column)
    table = Source.from_options(args).open(fields.all)
    data = read_labelled(table, fields, not args.metric, saved.fields if saved else None)
    data = replace(data, instructions=args.instructions or data.instructions)
    return set_up(args, console, data, model, program, start)


def set_up(
    args: Namespace,
    console: Console,
    data: Labelled,
    model: Model,
    own_program: dspy.Module | None,
    start: Path | None,
    merged: KeptRows | None = None,
) -> CommandSetup:
    """For an update, `merged` has the earlier rows together with those of the `data`."""
    rows, folder = merged or KeptRows(data.examples), run_folder(args)
    metric, score_range = metric_for(args, data, rows.all)
    program, outputs_from, earlier = own_program or signature_program(data.fields, data.instructions), None, None
    lms = model.lms(args.api_key_env)
    if start:
        program, outputs_from, earlier = _starting_point(start, own_program, data.fields, lms)
    trainset, held_out = _split(args, data, rows, program, model)
    corrections = as_examples([*merged.reviewed, *data.examples], data.fields) if merged else None
    lm = lms[0] if lms else model.lm(args.api_key_env)
    setup = CommandSetup(
        program,
        {"metric": metric, "score_range": score_range, "task_lms": lms, **_search_options(args, model, data.fields)},
        {"trainset": trainset, "testset": held_out or None, "corrections": corrections, "program": outputs_from},
        lm,
        PredictConfig(data.fields, model, args.program, route=route_of(lm), options=KeptOptions.of(args)),
        folder,
        metric_name=args.metric or str(metric),
        rows=rows,
        earlier_fields=earlier,
    )
    kept = f" and {len(data.kept):,} earlier ones" if data.kept else ""
    unused = len(rows.sample) - len(trainset) - len(held_out)
    console.remark(
        f"Data: {len(data.examples):,} rows of {args.data} ({data.table.form}){kept}; "
        f"{len(trainset) + len(rows.reviewed):,} for the search, {len(held_out):,} held out"
        + (f", {unused:,} unused (see --search-rows)." if unused else "."),
        *_introduction(setup, data),
    )
    return setup


def run_folder(args: Namespace) -> Path:
    return Path(args.run_dir or f"{Source(args.data).stem}-run")


def _split(
    args: Namespace, data: Labelled, rows: KeptRows, program: dspy.Module, model: Model
) -> tuple[Examples, Examples]:
    """`Racing` scores as many rows as its budget affords. The others cost nothing, and its result learns from them."""
    examples, new = as_examples(rows.sample, data.fields), None
    if args.command == "update":
        new = as_examples(data.examples if args.sample else [], data.fields)  # corrections are no random sample
    if is_old := has_old_split(run_folder(args)):
        search, held_out = as_stored(examples, data.fields, args.holdout, args.seed)
    else:
        search, held_out = hold_out(examples, program, args.holdout, args.seed, new)
    rows_cost = args.strategy == "paper" or (model.is_local and args.auto) or is_old
    most = LOCAL_SEARCH_ROWS if model.is_local else SEARCH_ROWS
    return search[: args.search_rows or (most if rows_cost else None)], held_out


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


def continued_task(
    path: Path, config: PredictConfig | None, args: Namespace
) -> tuple[Model, dspy.Module | None, Fields]:
    model = saved_model(path, config, args)
    # The evolver shares the model's endpoint, and a file must not decide where its key is sent.
    only_the_file_says = model.endpoint and not (args.endpoint or args.evolver_endpoint)
    if only_the_file_says and (args.evolver or args.evolver_api_key_env):
        raise ConfigError(f"Only {path} names {model.endpoint}. Say where the evolver is, with --evolver-endpoint.")
    return model, *saved_task(path, config, args)


def _search_options(args: Namespace, model: Model, fields: Fields) -> dict[str, Any]:
    budget = budget_of(args)
    if not args.auto and not caps_of(budget) and model.is_local:
        budget = replace(budget, calls=LOCAL_CALLS)
    options = {
        "budget": budget,
        "num_islands": args.islands,
        "num_threads": args.threads or THREADS,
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


def _introduction(setup: CommandSetup, data: Labelled) -> list[str]:
    caps = ", ".join(f"{cap:,} {name}" for name, cap in caps_of(setup.options["budget"]).items())
    preset = f"a {setup.options['auto'] or 'light'} search, then the held-out rows; --calls or --dollars caps both"
    lines = [f"Note: {note}" for note in data.notes]
    for name, counts in data.label_counts().items():
        lines.append(f"Labels of {name}: {listing((f'{label} ({n:,})' for label, n in counts.items()), 20)}")
    budget = f"at most {caps} in all" if caps else preset
    model = setup.config.model
    shown = f"{model} ({setup.lm.model.removeprefix('local/')})" if str(model) == "local" else model
    return [*lines, f"Metric: {setup.metric_name}", f"Model: {shown}", f"Budget: {budget}."]
