"""`cevolve predict`: a copy of a file with the ensemble's answers beside its rows."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from ..._util.files import remove_drafts, replacing
from ...errors import ConfigError
from ...spend import Spend
from ..console import Console, Result
from ..data.fields import Fields
from ..data.labelled import check_decimal_marks, row_reader
from ..data.read import Source
from ..data.reviewed import ANSWERS_FILE
from ..data.table import DataError, Table, check_size, listing
from ..data.values import as_text
from ..data.write import SUFFIXES, check_writable, write_table
from ..running.labeller import Labeller
from ..running.progress import answering, code_version, output_file, progress_folder, reply_scope
from ..task.predict_config import ensemble_path, load_served


def run(args: Namespace, console: Console) -> Result:
    ensemble, config = load_served(args)
    source = Source.from_options(args)
    table = source.open(config.fields.inputs)
    output = _output_path(source, ensemble_path(args.ensemble), args.output)
    total = _inspect(table, config.fields, output)
    destination = output_file(output, source, config.fields, args.overwrite)
    with answering(output, ensemble, config, args) as (runner, spent):
        console.remark(*table.notes, f"Labelling {total:,} rows ({table.form}) with {config.model}.")
        code = code_version(runner.database, config.program, args.overwrite)
        labeller = Labeller(ensemble, config.fields, table, runner, reply_scope(config), code, args.review_below)
        record = progress_folder(output) / ANSWERS_FILE
        remove_drafts(record)
        with replacing(record) as draft, draft.open("w", encoding="ascii") as answers:
            rows = labeller.label(table.rows(), answers)
            with tqdm(rows, total=total, unit="row", leave=False, disable=console.quiet or None) as shown:
                written = destination.write(
                    lambda draft: write_table(draft, output.suffix, labeller.columns(), shown, table.separator)
                )
        spend = spent()
    return _result(output, written, labeller, spend, table.unit, len(ensemble.members))


def _output_path(source: Source, ensemble: Path, given: str | None) -> Path:
    output = Path(given or f"{source.stem}-labelled{source.suffix if source.suffix in SUFFIXES else '.csv'}")
    for name, path in (("data", Path(source.name)), ("ensemble", ensemble)):
        if output.exists() and path.exists() and output.samefile(path):
            raise ConfigError(f"--output {output} is the {name} itself. Name a new file.")
    return output


def _inspect(table: Table, fields: Fields, output: Path) -> int:
    """Count the rows, and meet any fault of the file before the first call."""
    count = longest = 0
    row_reader(table, fields.inputs)
    check_decimal_marks(table, fields.inputs)
    for row in table.rows():
        check_size(list(row.cells), table.place(row.number))
        count, longest = count + 1, max(longest, *(len(as_text(cell)) for cell in row.cells))
    if not count:
        raise DataError("The file has no rows under its header.")
    check_writable(output, count, longest)
    return count


def _result(output: Path, written: Path, labeller: Labeller, spend: Spend, unit: str, members: int) -> Result:
    levels, failed = sorted(labeller.agreement.items(), reverse=True), labeller.failed
    rows = labeller.agreement.total() + len(failed)
    lines = [f"Labelled {rows - len(failed):,} of {rows:,} rows: {written}"]
    if written != output:
        lines.append(f"{output} was changed while the rows were being labelled, and is kept as it is.")
    if levels and members > 1:
        lines.append(f"Agreement: {listing(f'{level:.2f} on {count:,}' for level, count in levels)}.")
    if labeller.review_below is not None:
        lines.append(f"To review: {labeller.to_review:,} of {rows:,} rows, marked in the review column.")
    if down := labeller.models_down:
        lines.append(f"Down: {listing(down)}. From then on, only the members on other models answered.")
    if partial := labeller.partial:
        lines.append(
            f"Members failed: {labeller.member_failures:,} times, on {len(partial):,} rows that the others answered "
            f"({unit} {partial}). The same command asks those rows again."
        )
    if failed:
        lines.append(
            f"Failed: {len(failed):,} ({unit} {failed}). The error column says why; the same command tries them again."
        )
    lines.append(f"Spent {str(spend).replace(' 0 rollouts,', '')}.")
    shifts = labeller.drift.shifts() if labeller.drift and not down else []  # an outage moves the answers too
    lines += [f"Drift: {shift.message}" for shift in shifts]
    if shifts:
        lines.append("The review threshold may no longer hold. Label a random sample, and run cevolve evaluate on it.")
    data = {
        "output": str(written),
        "rows": rows,
        "failed": len(failed),
        "member_failures": labeller.member_failures,
        "rows_with_member_failures": len(partial),
        "models_down": down,
        "review": None if labeller.review_below is None else labeller.to_review,
        "agreement": {str(level): count for level, count in levels},
        "drift": list(map(asdict, shifts)),
        "spend": asdict(spend),
    }
    return Result(lines, data, exit_code=4 if failed else 0)
