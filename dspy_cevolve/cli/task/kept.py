"""What a run's folder keeps for `update` and `evaluate`: the options of its search, and its rows."""

import shlex
from argparse import Namespace
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Literal

from ..._util.files import write_text
from ..._util.secrets import without_tokens
from ...errors import ConfigError, StoreError
from ...voting import serialization
from ..data.fields import Fields
from ..data.labelled import as_cells
from ..data.outputs import Values
from ..data.values import to_json

ROWS_FILE, _VERSION = "rows.json", 1


@dataclass(frozen=True)
class KeptOptions:
    """By the names of the command's options. Code and endpoints are only reminders: a file must not choose them."""

    metric: str | None = None
    score_range: tuple[float, float] = (0, 1)
    objective: Literal["mean", "macro-f1", "balanced-accuracy"] = "mean"
    miss_cost: tuple[tuple[str, float], ...] = ()
    repeat_tools: bool = False
    aggregator: str = "auto"
    max_answer_cost: float | None = None
    evolver: str | None = None
    evolver_endpoint: str | None = None
    protect: tuple[str, ...] = ()
    max_instruction_chars: int | None = None
    guidance: str | None = None
    search_rows: int | None = None
    strategy: Literal["racing", "paper"] = "racing"
    islands: int = 3
    seed: int = 0

    @classmethod
    def of(cls, args: Namespace) -> "KeptOptions":
        options = cls(**{one.name: getattr(args, one.name) for one in fields(cls)})
        return replace(options, evolver_endpoint=options.evolver_endpoint and without_tokens(options.evolver_endpoint))

    def fill_in(self, args: Namespace) -> None:
        """Those of the command's options that the user has not given."""
        if self.metric and not args.metric:
            raise ConfigError(f"The search used your own metric. Name it again: --metric {shlex.quote(self.metric)}")
        searches = hasattr(args, "evolver")
        if searches and self.evolver_endpoint not in (None, "none") and not (args.evolver or args.evolver_endpoint):
            raise ConfigError(
                "The search had its evolver at another server. If you trust it, add "
                f"--evolver-endpoint {shlex.quote(str(self.evolver_endpoint))}"
            )
        kept = replace(self, miss_cost=()) if args.metric else self
        kept = replace(kept, evolver_endpoint=None) if searches and args.evolver else kept
        for name, value in vars(kept).items():
            if getattr(args, name, value) is None:
                setattr(args, name, value)


@dataclass(frozen=True)
class KeptRows:
    """Values by field name. `sample` has the rows that were drawn at random, and `reviewed` the others."""

    sample: list[Values] = field(default_factory=list)
    reviewed: list[Values] = field(default_factory=list)

    @property
    def all(self) -> list[Values]:
        return [*self.sample, *self.reviewed]

    @classmethod
    def read(cls, folder: Path, task: Fields) -> "KeptRows | None":
        if not (path := folder / ROWS_FILE).is_file():
            return None
        with serialization.loading(path):
            state = serialization.read(path)
            if state["version"] > _VERSION:
                raise StoreError("It was written by a newer cevolve. Upgrade dspy-cevolve.")
            rows = cls(list(map(dict, state["sample"])), list(map(dict, state["reviewed"])))
            if missing := [one.name for one in task.all if any(one.name not in row for row in rows.all)]:
                raise StoreError(f"Its rows have no {missing[0]}. In --signature, use the names that the search had.")
            return rows

    def write(self, task: Fields, path: Path) -> None:
        rows = {name: [as_cells(row, task) for row in rows] for name, rows in vars(self).items()}
        write_text(path, to_json({"version": _VERSION, **rows}, ensure_ascii=False) + "\n")


def open_to_new_labels(task: Fields) -> Fields:
    """Outputs that have labels lose their type, so that a reading adds the file's labels to the earlier ones."""
    outputs = (replace(one, annotation=None) if one.labels or one.tags else one for one in task.outputs)
    return replace(task, outputs=tuple(outputs))
