"""The answer table as a calibration keeps it, so that rows can be added later. It holds hashes and numbers, no text."""

from collections.abc import Hashable, Mapping

import numpy as np

from .._util.arrays import pack, unpack
from ..aggregators import Rule
from ..aggregators.answers import ABSENT, EMPTY, Coded
from .labels import Labels
from .table import AnswerTable

Columns = dict[str, np.ndarray]  # each has an entry for each row
_STAY_WITH_THE_ROW = ("classifier", "weights", "chose", "reviewed")  # when it gets another label


def keep(table: AnswerTable) -> dict[str, str] | None:
    """None for a rule that reads the answers themselves."""
    return {name: pack(column) for name, column in _columns(table).items()} if table.rule.counts_answers else None


def kept_keys(kept: Mapping[str, str] | None) -> set[str]:
    """The copy keys of the inputs."""
    return set(unpack(kept["keys"]).tolist()) if kept else set()


def kept_classifier(kept: Mapping[str, str] | None) -> dict[str, np.ndarray]:
    """By copy key, the classifier's log-probabilities from a fit that had not seen the input."""
    if not kept or "classifier" not in kept:
        return {}
    return dict(zip(unpack(kept["keys"]).tolist(), unpack(kept["classifier"]), strict=True))


def kept_table(kept: Mapping[str, str], rule: Rule, labels: Labels | None) -> AnswerTable:
    """Without the members' costs."""
    return _table({name: unpack(text) for name, text in kept.items()}, rule, labels)


def joined(kept: Mapping[str, str], new: AnswerTable, *, with_reviewed: bool = True) -> AnswerTable:
    """The kept rows and then the new ones. A new row with the input of a kept one replaces it."""
    old, added = {name: unpack(text) for name, text in kept.items()}, _columns(new)
    for first, second in ((old, added), (added, old)):
        if "logprobs" in first:
            second.setdefault("logprobs", np.full((len(second["keys"]), *first["logprobs"].shape[1:]), np.nan))
    if "dollars" not in old:  # it was no cascade
        added.pop("dollars", None)
    places = {key: row for row, key in enumerate(old["keys"].tolist())}
    for row, key in enumerate(added["keys"].tolist()):
        for name in _STAY_WITH_THE_ROW if key in places else ():
            if name in added:
                added[name][row] = old[name][places[key]]
    stays, joins = ~np.isin(old["keys"], added["keys"]), ~added["reviewed"] | with_reviewed
    columns = {name: np.concatenate([old[name][stays], column[joins]]) for name, column in added.items()}
    table = _table(columns, new.rule, new.labels)
    table.costs, table.prices = new.costs, new.prices
    return table


def _table(columns: Columns, rule: Rule, labels: Labels | None) -> AnswerTable:
    keys = columns["keys"].tolist()
    table = AnswerTable(
        rule=rule,
        inputs=[{"key": key} for key in keys],
        answers=[list(map(_answer, row)) for row in columns["answers"].tolist()],
        scores=columns["scores"],
        expected=list(map(_answer, columns["expected"].tolist())),
        labels=labels,
        logprobs=columns.get("logprobs"),
        classifier=columns.get("classifier"),
        weights=columns["weights"] if np.ptp(columns["weights"]) else None,
        chose=columns["chose"],
        reviewed=columns["reviewed"],
        dollars=columns.get("dollars"),
    )
    table.keys = keys
    return table


def _columns(table: AnswerTable) -> Columns:
    none = np.zeros(len(table.answers), dtype=bool)
    optional = {"logprobs": table.logprobs, "classifier": table.classifier, "dollars": table.dollars}
    return {
        "keys": np.array(table.keys),
        "answers": table.codes,
        "scores": table.scores,
        "expected": table.expected_codes,
        "weights": np.ones(len(none)) if table.weights is None else table.weights.copy(),
        "chose": none | (table.chose is not None and table.chose),
        "reviewed": ~table.fair,
        **{name: values.astype("<f4") for name, values in optional.items() if values is not None},
    }


def _answer(code: int) -> Hashable:
    return None if code == ABSENT else ("",) if code == EMPTY else Coded(code)
