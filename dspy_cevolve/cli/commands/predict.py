"""`cevolve predict`: a copy of a file with the ensemble's answers beside its rows."""

import hashlib
from argparse import Namespace
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path

import dspy
from tqdm import tqdm

from ..._util.digest import digest
from ...budget import caps_of
from ...consensus import Consensus
from ...errors import ConfigError
from ...rollouts.batch import BatchRunner, spent_in
from ...spend import Spend
from ...store.database import Database
from ...store.folder import working_in
from ..console import Console, Result
from ..data.fields import Fields
from ..data.labelled import check_decimal_marks, row_reader
from ..data.read import Source
from ..data.table import Table, check_size, listing
from ..data.values import as_text
from ..data.write import SUFFIXES, check_writable, write_table
from ..running.labeller import Labeller
from ..task.limits import THREADS, budget_of
from ..task.models import Model, check_saved_endpoint
from ..task.predict_config import ENSEMBLE_FILE, PredictConfig, read_config
from ..task.programs import choose_fields, load_program, signature_program


def run(args: Namespace, console: Console) -> Result:
    ensemble, config = _load(args)
    budget, source = budget_of(args), Source.from_options(args)
    lm = config.model.lm(args.api_key_env)
    table = source.open([field.column for field in config.fields.inputs])
    output = _output_path(source, args.output)
    total = _inspect(source, table, config.fields, output, args.limit)
    console.remark(*table.notes, f"Labelling {total:,} rows ({table.form}) with {config.model}.")
    progress = output.with_name(f"{output.name}.progress")
    model = replace(config.model, reply_tokens=None)  # which a new cap may set, and which changes no complete answer
    identity = digest(ensemble.dump_state(), asdict(model), str(config.fields), config.program)
    with working_in(progress) as database, dspy.context(lm=lm, adapter=config.model.make_adapter()):
        _check_replaceable(output, database, args.overwrite)
        before = spent_in(database)
        caps = {name: cap + getattr(before, name) for name, cap in caps_of(budget).items()}
        workers = (args.threads or THREADS) // (1 if ensemble.lazy else len(ensemble.members))
        try:
            with BatchRunner(database, caps, budget.prices, workers).running() as runner:
                labeller = Labeller(ensemble, config.fields, table, runner, identity)
                rows = labeller.label(islice(table.rows(), args.limit))
                with tqdm(rows, total=total, unit="row", leave=False, disable=console.quiet or None) as shown:
                    write_table(output, labeller.columns(), shown, table.separator)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"Interrupted. The answers so far are in {progress}; the same command resumes."
            ) from None
        database.set_meta(output=_fingerprint(output))
        spend = spent_in(database) - before
    return _result(output, labeller, spend, table.unit)


def _load(args: Namespace) -> tuple[Consensus, PredictConfig]:
    path = Path(args.ensemble)
    path = path / ENSEMBLE_FILE if path.is_dir() else path
    config = read_config(path)
    if config and config.program and not args.program:
        raise ConfigError(f"{path} was made from your own program. Name it again: --program {config.program}")
    if not config and not (args.model and (args.program or args.signature)):
        raise ConfigError(f"{path} was saved from Python, without a model. Give --model, and --program or --signature.")
    program = load_program(args.program) if args.program else None
    fields = config.fields if config and not args.signature else choose_fields(args.signature, program)
    model = (config.model if config else Model()).with_options(args)
    check_saved_endpoint(model, args)
    ensemble = Consensus.from_file(path, program or signature_program(fields), lazy=args.lazy or None)
    ensemble.members = ensemble.members[: args.members]
    return ensemble, PredictConfig(fields.with_columns(args.column), model, args.program)


def _output_path(source: Source, given: str | None) -> Path:
    output = Path(given or f"{source.stem}-labelled{source.suffix if source.suffix in SUFFIXES else '.csv'}")
    if output.is_dir() or (output.exists() and Path(source.name).exists() and output.samefile(source.name)):
        raise ConfigError(f"--output {output} is a folder or the data itself. Name a new file.")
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


def _check_replaceable(output: Path, database: Database, overwrite: bool) -> None:
    if output.exists() and not overwrite and database.meta("output") != _fingerprint(output):
        raise ConfigError(f"{output} exists and is not as predict left it. Choose another --output, or --overwrite.")


def _fingerprint(path: Path) -> str:
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def _result(output: Path, labeller: Labeller, spend: Spend, unit: str) -> Result:
    levels, failed = sorted(labeller.agreement.items(), reverse=True), labeller.failed
    rows = labeller.agreement.total() + len(failed)
    lines = [f"Labelled {rows - len(failed):,} of {rows:,} rows: {output}"]
    if levels:
        lines.append(f"Agreement: {listing(f'{level:.2f} on {count:,}' for level, count in levels)}.")
    if failed:
        lines.append(
            f"Failed: {len(failed):,} ({unit} {listing(failed)}). The error column says why; "
            "the same command tries them again."
        )
    lines.append(f"Spent {str(spend).replace(' 0 rollouts,', '')}.")
    data = {
        "output": str(output),
        "rows": rows,
        "failed": len(failed),
        "agreement": {str(level): count for level, count in levels},
        "spend": {name: getattr(spend, name) for name in ("calls", "tokens", "dollars", "unpriced_calls")},
    }
    return Result(lines, data, exit_code=4 if failed else 0)
