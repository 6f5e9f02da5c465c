"""The scores of the seed, the best member and the vote, from held-out examples and from the metric set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..comparison.intervals import mean_interval, paired_interval
from ..errors import ConfigError
from ..store.record import RunRecord
from .agreement import best_seat, group_size
from .wording import count_of

_NAMES = {"seed": ("seed",), "best_member": ("best member", "best"), "vote": ("vote",)}
_HOW = 'Pass compare({"seed": program, "best member": ensemble.members[0], "vote": ensemble}, testset, metric).'


@dataclass(frozen=True)
class Difference:
    """The 95% interval of a paired difference."""

    low: float
    high: float


@dataclass(frozen=True)
class Evidence:
    held_out: bool
    examples: int
    seed: float
    best_member: float
    vote: float
    gain: Difference | None = None  # the vote less the seed
    edge: Difference | None = None  # the vote less the best member
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    call_ratio: float | None = None  # the vote's calls for one of the best member's

    @property
    def label(self) -> str:
        examples = count_of(self.examples, "example")
        return f"Held out, {examples}" if self.held_out else f"Metric set, {examples} (optimistic)"


def gather(run: RunRecord, holdout: Any) -> list[Evidence]:
    """What there is, the more trustworthy first."""
    found = [] if holdout is None else [_held_out(holdout, alone=group_size(run) < 2)]
    if scores := run.scores:
        gain = edge = None
        if run.cases:
            seat, votes = best_seat(run), [case.vote_score for case in run.cases]
            gain = _difference(votes, [case.seed_score for case in run.cases])
            edge = _difference(votes, [case.member_scores[seat] for case in run.cases])
        found.append(Evidence(False, scores.examples, scores.seed, scores.best_member, scores.vote, gain, edge))
    return found


def _held_out(holdout: Any, alone: bool) -> Evidence:
    rows = _rows(holdout, alone)
    try:
        scores = {name: row["scores"] for name, row in rows.items()}
        means = {name: mean_interval(values) for name, values in scores.items()}
        calls = rows["best_member"].get("calls"), rows["vote"].get("calls")
        return Evidence(
            True,
            len(scores["seed"]),
            seed=means["seed"][0],
            best_member=means["best_member"][0],
            vote=means["vote"][0],
            gain=_difference(scores["vote"], scores["seed"]),
            edge=_difference(scores["vote"], scores["best_member"]),
            intervals={name: (low, high) for name, (_, low, high) in means.items()},
            call_ratio=calls[1] / calls[0] if all(calls) else None,
        )
    except (KeyError, TypeError, ValueError) as error:
        raise ConfigError(f"holdout lacks usable scores for each example ({error}). {_HOW}") from error


def _rows(holdout: Any, alone: bool) -> dict[str, Any]:
    try:
        data = holdout if isinstance(holdout, Mapping) else holdout.to_dict()
        given = {row["name"]: row for row in data["rows"]}
    except (AttributeError, KeyError, TypeError) as error:
        raise ConfigError(f"holdout must be the result of compare, or its to_dict(). {_HOW}") from error
    rows = {role: next((given[name] for name in names if name in given), None) for role, names in _NAMES.items()}
    if alone:  # one member is its own vote, so it need not be scored twice
        rows["best_member"] = rows["vote"] = rows["vote"] or rows["best_member"]
    if missing := [_NAMES[role][0] for role, row in rows.items() if row is None]:
        raise ConfigError(f"holdout has the rows {list(given)}, and lacks {missing}. {_HOW}")
    return rows


def _difference(scores: Sequence[float], baseline: Sequence[float]) -> Difference:
    return Difference(*paired_interval(scores, baseline)[1:])
