"""Writing a file in one step."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .digest import digest


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` once the block has ended, so that a crash leaves the old file whole."""
    with drafting(path) as draft:
        yield draft
        publish(draft, path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_bytes(text.encode(errors="backslashreplace"))  # in JSON, a lone surrogate becomes its escape


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A hidden path beside `path`, which is gone once the block has ended."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{digest(target.name)}.{uuid.uuid4().hex}.tmp")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def publish(draft: Path, path: Path) -> None:
    target = path.resolve()
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    if target.exists():
        draft.chmod(target.stat().st_mode)
    os.replace(draft, target)


def remove_drafts(path: Path) -> None:
    """Those that a killed process left. The caller must be the only one that writes `path`."""
    target = path.resolve()
    for draft in target.parent.glob(f".{digest(target.name)}.*.tmp"):
        draft.unlink(missing_ok=True)
