"""`cevolve predict`: a copy of a file with the ensemble's answers beside its rows."""

from argparse import Namespace
from itertools import islice
from pathlib import Path

import dspy
from tqdm import tqdm

from ..._util.files import remove_drafts
from ...budget import caps_of
from ...consensus import Consensus
from ...errors import ConfigError
from ...rollouts.batch import BatchRunner, spent_in
from ...spend import Spend
from ...store.folder import working_in
from ..console import Console, Result
from ..data.fields import Fields
from ..data.labelled import check_decimal_marks, row_reader
from ..data.read import Source
from ..data.table import Table, check_size, listing
from ..data.values import as_text
from ..data.write import SUFFIXES, check_writable, write_table
from ..running.labeller import Labeller
from ..running.progress import code_version, output_file, progress_folder, reply_scope
from ..task.limits import THREADS, budget_of
from ..task.predict_config import (
    PredictConfig,
    ensemble_path,
    read_config,
    saved_model,
    saved_task,
    uncalibrated,
)
from ..task.programs import signature_program


def run(args: Namespace, console: Console) -> Result:
    ensemble, config = _load(args)
    budget, source = budget_of(args), Source.from_options(args)
    lm = config.model.lm(args.api_key_env)
    table = source.open([field.column for field in config.fields.inputs])
    output = _output_path(source, ensemble_path(args.ensemble), args.output)
    total = _inspect(source, table, config.fields, output, args.limit)
    destination, progress = output_file(output, source, config.fields, args.overwrite), progress_folder(output)
    try:
        progress.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot make the folder {progress} ({error.strerror}). Choose another --output.") from error
    console.remark(*table.notes, f"Labelling {total:,} rows ({table.form}) with {config.model}.")
    with working_in(progress) as database, dspy.context(lm=lm, adapter=config.model.make_adapter()):
        remove_drafts(output)
        scope, code = reply_scope(config), code_version(database, config.program, args.overwrite)
        before = spent_in(database)
        caps = {name: cap + getattr(before, name) for name, cap in caps_of(budget).items()}
        at_once = 1 if ensemble.lazy or ensemble.stop_at is not None else len(ensemble.members)
        workers = (args.threads or THREADS) // at_once
        try:
            with BatchRunner(database, caps, budget.prices, workers).running() as runner:
                labeller = Labeller(ensemble, config.fields, table, runner, scope, code, args.review_below)
                rows = labeller.label(islice(table.rows(), args.limit))
                with tqdm(rows, total=total, unit="row", leave=False, disable=console.quiet or None) as shown:
                    written = destination.write(
                        lambda draft: write_table(draft, output.suffix, labeller.columns(), shown, table.separator)
                    )
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"Interrupted. The answers so far are in {progress}; the same command resumes."
            ) from None
        database.set_meta(complete=True)
        spend = spent_in(database) - before
    return _result(output, written, labeller, spend, table.unit)


def _load(args: Namespace) -> tuple[Consensus, PredictConfig]:
    path = ensemble_path(args.ensemble)
    config = read_config(path)
    model = saved_model(path, config, args)
    program, fields = saved_task(path, config, args)
    ensemble = Consensus.from_file(path, program or signature_program(fields), lazy=args.lazy or None)
    needs_confidence = args.stop_at is not None or args.review_below is not None
    if args.members and args.members < len(ensemble.members):
        if needs_confidence:
            raise ConfigError("Confidence was measured for all the members. To ask only the first, use --stop-at 0.")
        kept = ensemble.members[: args.members]
        ensemble = Consensus(kept, ensemble.aggregator, ensemble.lazy, ensemble.timeout, ensemble.min_votes)
    if needs_confidence and not ensemble.calibration:
        raise uncalibrated(path)
    if args.stop_at is not None:
        ensemble.stop_at = args.stop_at
    return ensemble, PredictConfig(fields.with_columns(args.column), model, args.program)


def _output_path(source: Source, ensemble: Path, given: str | None) -> Path:
    output = Path(given or f"{source.stem}-labelled{source.suffix if source.suffix in SUFFIXES else '.csv'}")
    for name, path in (("data", Path(source.name)), ("ensemble", ensemble)):
        if output.exists() and path.exists() and output.samefile(path):
            raise ConfigError(f"--output {output} is the {name} itself. Name a new file.")
    return output


def _inspect(source: Source, table: Table, fields: Fields, output: Path, limit: int | None) -> int:
    """Count the rows, and meet any fault of the file before the first call."""
    count = longest = 0
    with source.named_in_errors():
        row_reader(table, fields.inputs)
        check_decimal_marks(table, fields.inputs)
        for row in islice(table.rows(), limit):
            check_size(list(row.cells), f"{table.unit.capitalize()} {row.number}")
            count, longest = count + 1, max(longest, *(len(as_text(cell)) for cell in row.cells))
    if not count:
        raise ConfigError(f"{source.name} has no rows under its header.")
    check_writable(output, count, longest)
    return count


def _result(output: Path, written: Path, labeller: Labeller, spend: Spend, unit: str) -> Result:
    levels, failed = sorted(labeller.agreement.items(), reverse=True), labeller.failed
    rows = labeller.agreement.total() + len(failed)
    lines = [f"Labelled {rows - len(failed):,} of {rows:,} rows: {written}"]
    if written != output:
        lines.append(f"{output} was changed while the rows were being labelled, and is kept as it is.")
    if levels:
        lines.append(f"Agreement: {listing(f'{level:.2f} on {count:,}' for level, count in levels)}.")
    if labeller.review_below is not None:
        lines.append(f"To review: {labeller.to_review:,} of {rows:,} rows, marked in the review column.")
    if partial := labeller.partial:
        lines.append(
            f"Members failed: {labeller.member_failures:,} times, on {len(partial):,} rows that the others answered "
            f"({unit} {listing(partial)}). The same command asks those rows again."
        )
    if failed:
        lines.append(
            f"Failed: {len(failed):,} ({unit} {listing(failed)}). The error column says why; "
            "the same command tries them again."
        )
    lines.append(f"Spent {str(spend).replace(' 0 rollouts,', '')}.")
    data = {
        "output": str(written),
        "rows": rows,
        "failed": len(failed),
        "member_failures": labeller.member_failures,
        "rows_with_member_failures": len(partial),
        "review": None if labeller.review_below is None else labeller.to_review,
        "agreement": {str(level): count for level, count in levels},
        "spend": {name: getattr(spend, name) for name in ("calls", "tokens", "dollars", "unpriced_calls")},
    }
    return Result(lines, data, exit_code=4 if failed else 0)
