"""A line on the terminal for each child of a search: what was tried, and whether it was kept."""

import sys

from tqdm import tqdm

from ..._util.text import clip
from ...callbacks import ProgressCallback
from ...store.record import Birth
from ..console import Console


class ChildLog(ProgressCallback):
    """Children are numbered as in the report."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._children = 0

    def on_child(self, child: Birth) -> None:
        if not child.parents:
            return
        self._children += 1
        score = "" if child.score is None else f" ({child.score:.0%} on {child.examples} examples)"
        lines = [f"Child {self._children} {'kept' if child.kept else 'dropped'}{score}: {_describe(child)}"]
        if child.reason:
            lines.append(f"  {child.reason}")
        with tqdm.external_write_mode(file=sys.stderr):
            self._console.remark(*lines)


def _describe(child: Birth) -> str:
    if child.operator == "nearest":
        return "the nearest training rows as demos"
    if child.operator == "examples":
        return f"other demos, {sum(map(len, child.demos.values()))} in all"
    one_line = " ".join(" ".join(child.instructions.values()).split())
    return f'the instruction "{clip(one_line, 120)}"'
