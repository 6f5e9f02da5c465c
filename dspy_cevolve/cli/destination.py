"""The rule by which every command writes: it replaces only what it wrote itself, for the same input, unedited."""

import hashlib
import itertools
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .._util.digest import digest
from .._util.files import drafting, publish
from ..errors import ConfigError
from ..store.folder import FILE_NAME

RECEIPTS_FILE = "written.txt"  # a line for each file written: the digests of its source and of its content


class Destination:
    """A file that a command is going to write. Make it before anything is paid for: it refuses a path that is taken.

    Args:
        folder: The working folder that keeps the receipts.
        source: What the file is made from. A file that was made from another source is not replaced.
        unrecorded: Whether a file without a receipt may be replaced, as one from before there were receipts may.
        advice: The way out, besides moving the file.
    """

    def __init__(
        self, path: Path, folder: Path, source: str, *, unrecorded: Callable[[Path], bool], advice: str
    ) -> None:
        self.path, self._folder, self._source = path, folder, source
        if path.exists() and not path.is_file():
            raise ConfigError(f"{path} is a folder or a device, where a file is to be written. {advice}")
        self._found = fingerprint(path)
        if self._found and self._found not in _receipts(folder, source) and not unrecorded(path):
            raise ConfigError(
                f"{path} is kept: this command did not write it for this input, or it was edited since. {advice}"
            )

    def write(self, writer: Callable[[Path], object]) -> Path:
        """Has `writer` fill a draft, and returns where that went: beside `path`, if that has changed meanwhile."""
        with drafting(self.path) as draft:
            writer(draft)
            content, present = fingerprint(draft), fingerprint(self.path)
            ours = _receipts(self._folder, self._source)
            target = self.path if present in (None, self._found, *ours) else _free_name(self.path)
            if content not in ours:
                # A read-only run can still be reported on. Without its receipt, the file is merely never replaced.
                with suppress(OSError), (self._folder / RECEIPTS_FILE).open("a", encoding="ascii") as file:
                    file.write(f"{digest(self._source)} {content}\n")
            publish(draft, target)
        return target


def run_file(folder: Path, name: str) -> Destination:
    """One of the JSON files of `optimize`."""

    def is_from_older_run(path: Path) -> bool:
        if not (folder / FILE_NAME).exists() or _receipts(folder, name):
            return False
        try:
            return not {"command", "rows"}.isdisjoint(json.loads(path.read_bytes()))
        except (TypeError, ValueError):
            return False

    advice = "Move it away, or use another --run-dir."
    return Destination(folder / name, folder, name, unrecorded=is_from_older_run, advice=advice)


def report_file(folder: Path, path: Path, option: str) -> Destination:
    """The report of the run in `folder`. `option` is the one that gives it another path."""
    advice = f"Move it away, or use another {option}."
    return Destination(path, folder, "report", unrecorded=_is_older_report, advice=advice)


def fingerprint(path: Path) -> str | None:
    if not path.exists():
        return None
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def _receipts(folder: Path, source: str) -> list[str]:
    path, start = folder / RECEIPTS_FILE, f"{digest(source)} "
    lines = path.read_text(encoding="ascii", errors="replace").splitlines() if path.is_file() else []
    return [line.removeprefix(start) for line in lines if line.startswith(start)]


def _free_name(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(name for name in names if not name.exists())


def _is_older_report(path: Path) -> bool:
    """Pages that come with a receipt name their generator."""
    with path.open("rb") as file:
        head = file.read(2_000)
    is_report = head.lstrip().startswith(b"<!doctype html>") and b"<title>C-Evolve report</title>" in head
    return is_report and b'<meta name="generator"' not in head
