"""`cevolve predict`: a copy of a file with the ensemble's answers beside its rows."""

import hashlib
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import dspy
from tqdm import tqdm

from ..._util.digest import digest
from ...budget import caps_of
from ...consensus import Consensus
from ...errors import ConfigError, ProgramError
from ...spend import Spend
from ...store.database import Database
from ...store.folder import working_in
from ..console import Console, Result
from ..data.fields import Fields
from ..data.labelled import check_decimal_marks, row_reader
from ..data.read import Source
from ..data.table import Row, Table, check_size, listing, name_key
from ..data.values import as_text
from ..data.write import SUFFIXES, check_writable, write_table
from ..running.batch import BatchRunner, spent_in
from ..running.labeller import Answer, Labeller
from ..task.limits import THREADS, budget_of
from ..task.models import Model, check_saved_endpoint
from ..task.predict_config import ENSEMBLE_FILE, PredictConfig, read_config
from ..task.programs import choose_fields, load_program, signature_program

_HOPELESS = 20  # rows that the model fails on, with none answered


@dataclass
class _Counts:
    rows: int = 0
    failed: int = 0
    first_failed: list[int] = field(default_factory=list)
    agreement: Counter[float] = field(default_factory=Counter)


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
    counts = _Counts()
    with working_in(progress) as database, dspy.context(lm=lm, adapter=config.model.make_adapter()):
        _check_replaceable(output, database, args.overwrite)
        before = spent_in(database)
        caps = {name: cap + getattr(before, name) for name, cap in caps_of(budget).items()}
        workers = (args.threads or THREADS) // (1 if ensemble.lazy else len(ensemble.members))
        try:
            with BatchRunner(database, caps, budget, workers) as runner:
                labeller = Labeller(ensemble, config.fields, table, runner, identity)
                answers = runner.map(labeller, islice(table.rows(), args.limit))
                with tqdm(answers, total=total, unit="row", leave=False, disable=console.quiet or None) as shown:
                    rows = _labelled_rows(iter(shown), config.fields, runner, counts)
                    write_table(output, _columns(table, config.fields), rows, table.separator)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"Interrupted. The answers so far are in {progress}; the same command resumes."
            ) from None
        database.set_meta(output=_fingerprint(output))
        spend = spent_in(database) - before
    return _result(output, counts, spend, table.unit)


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
        for one in fields.inputs:
            check_decimal_marks(table, one)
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


def _columns(table: Table, fields: Fields) -> list[str]:
    columns = list(table.columns)
    for name in (*(output.column for output in fields.outputs), "agreement", "error"):
        while name_key(name) in map(name_key, columns):
            name = f"predicted_{name}"
        columns.append(name)
    return columns


def _labelled_rows(
    answers: Iterator[tuple[Row, Answer | None]], fields: Fields, runner: BatchRunner, counts: _Counts
) -> Iterator[list[Any]]:
    model_failures = 0
    for row, answer in answers:
        answer = answer or Answer(error=f"not asked: the cap on {runner.ledger.cap} was reached")
        counts.rows += 1
        if answer.agreement is not None:
            counts.agreement[answer.agreement] += 1
        else:
            counts.failed += 1
            counts.first_failed += [row.number][: 8 - len(counts.first_failed)]
            model_failures += bool(answer.failures)
        if model_failures >= _HOPELESS and not counts.agreement:
            raise ProgramError(f"Stopped, because the first {_HOPELESS} rows all failed. The last: {answer.error}")
        outputs = [answer.outputs.get(output.name) for output in fields.outputs]
        yield [*row.cells, *outputs, answer.agreement, answer.error or None]


def _result(output: Path, counts: _Counts, spend: Spend, unit: str) -> Result:
    levels = sorted(counts.agreement.items(), reverse=True)
    lines = [f"Labelled {counts.rows - counts.failed:,} of {counts.rows:,} rows: {output}"]
    if levels:
        lines.append(f"Agreement: {listing(f'{level:.2f} on {count:,}' for level, count in levels)}.")
    if counts.failed:
        more = ", ..." * (counts.failed > len(counts.first_failed))
        lines.append(
            f"Failed: {counts.failed:,} ({unit} {listing(counts.first_failed)}{more}). The error column says why; "
            "the same command tries them again."
        )
    lines.append(f"Spent {str(spend).replace(' 0 rollouts,', '')}.")
    data = {
        "output": str(output),
        "rows": counts.rows,
        "failed": counts.failed,
        "agreement": {str(level): count for level, count in levels},
        "spend": {name: getattr(spend, name) for name in ("calls", "tokens", "dollars", "unpriced_calls")},
    }
    return Result(lines, data, exit_code=4 if counts.failed else 0)
