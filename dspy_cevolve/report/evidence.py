"""What a run has measured: its comparison on held-out examples, its verdict and its calibration."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..comparison.verdict import BEST_MEMBER, SEED, VOTE, kept_seed, measured, verdict_of
from ..errors import ConfigError
from ..store.record import RunRecord
from ..store.verdict import Verdict

if TYPE_CHECKING:
    from ..voting.calibration import Calibration

Comparison = dict[str, Any]  # as `compare(...).to_dict()` gives it, but with its rows by name

_HOW = 'Pass compare({"seed": program, "best member": ensemble.members[0], "vote": ensemble}, testset, metric).'


def comparison_data(comparison: Any, hint: str) -> Comparison:
    """From the result of `compare`, or its `to_dict()`."""
    try:
        data = comparison if isinstance(comparison, Mapping) else comparison.to_dict()
        return {**data, "rows": {row["name"]: row for row in data["rows"]}}
    except (AttributeError, KeyError, TypeError) as error:
        raise ConfigError(f"holdout must be the result of compare, or its to_dict(). {hint}") from error


def held_out(run: RunRecord, holdout: Any) -> Comparison | None:
    """The user's comparison, or else the run's own. It has rows for the seed, the best member and the vote."""
    if holdout is None and run.holdout is None:
        return None
    data = comparison_data(run.holdout if holdout is None else holdout, _HOW)
    given = data["rows"]
    rows = {SEED: given.get(SEED), BEST_MEMBER: given.get(BEST_MEMBER) or given.get("best"), VOTE: given.get(VOTE)}
    if len(run.members) < 2:  # one member need not be scored twice
        rows.update({BEST_MEMBER: rows[BEST_MEMBER] or rows[VOTE], VOTE: rows[VOTE] or rows[BEST_MEMBER]})
    if missing := [name for name, row in rows.items() if row is None]:
        raise ConfigError(f"holdout has the rows {list(given)}, and lacks {missing}. {_HOW}")
    try:
        for row in rows.values():
            measured(row)
    except (KeyError, TypeError, ValueError) as error:
        raise ConfigError(f"holdout lacks usable scores for each example ({error}). {_HOW}") from error
    return {**data, "rows": {**given, **rows}}


def verdict_on(comparison: Comparison, run: RunRecord) -> Verdict:
    """The judgement that `compile` makes, on a comparison that the user passed."""
    rows = comparison["rows"]
    evolved = None if kept_seed(run) else rows[VOTE]
    return verdict_of(comparison, rows[SEED], evolved, len(run.members), "test", run.settings)


def calibration_of(run: RunRecord) -> "Calibration | None":
    """Of what is deployed."""
    from ..voting.calibration import Calibration  # it imports DSPy

    state = run.deployed().calibration
    return Calibration.load(state) if state else None
