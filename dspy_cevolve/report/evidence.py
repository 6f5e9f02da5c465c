"""The scores and costs of the seed, the best member and the vote, on held-out and on validation examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..comparison.intervals import mean_interval, paired_interval
from ..errors import ConfigError
from ..store.record import RunRecord
from .agreement import best_seat, group_size
from .wording import count_of

if TYPE_CHECKING:
    from ..voting.calibration import Calibration

_NAMES = {"seed": ("seed",), "best_member": ("best member", "best"), "vote": ("vote",)}
_HOW = 'Pass compare({"seed": program, "best member": ensemble.members[0], "vote": ensemble}, testset, metric).'

Interval = tuple[float, float]  # 95%


@dataclass(frozen=True)
class Measured:
    """One program on one set of examples. Costs are means for one answer, and None where they are not known."""

    score: float
    interval: Interval | None = None
    gain: Interval | None = None  # of its score minus the seed's
    calls: float | None = None
    tokens: float | None = None
    dollars: float | None = None


@dataclass(frozen=True)
class Evidence:
    """What one set of examples shows."""

    held_out: bool
    examples: int
    seed: Measured
    best_member: Measured
    vote: Measured
    best_seat: int = 0  # the best member's index
    vote_lead: Interval | None = None  # of the vote's score minus the best member's
    data: Mapping[str, Any] = field(default_factory=dict)  # a held-out comparison, with its rows by role

    @property
    def label(self) -> str:
        examples = count_of(self.examples, "example")
        return f"Held out, {examples}" if self.held_out else f"Validation, {examples} (optimistic)"

    @property
    def where(self) -> str:
        return count_of(self.examples, "held-out example" if self.held_out else "validation example")


def gather(run: RunRecord, holdout: Any) -> list[Evidence]:
    """What there is, the more trustworthy first."""
    found = [] if holdout is None else [_held_out(holdout, alone=group_size(run) < 2)]
    return [*found, *_validation(run)]


def calibration_of(run: RunRecord) -> "Calibration | None":
    from ..voting.calibration import Calibration  # it imports DSPy

    return Calibration.load(run.calibration) if run.calibration else None


def comparison_data(comparison: Any, hint: str) -> dict[str, Any]:
    """The result of `compare`, or its `to_dict()`, as a dict whose rows are by name."""
    try:
        data = comparison if isinstance(comparison, Mapping) else comparison.to_dict()
        return {**data, "rows": {row["name"]: row for row in data["rows"]}}
    except (AttributeError, KeyError, TypeError) as error:
        raise ConfigError(f"holdout must be the result of compare, or its to_dict(). {hint}") from error


def _validation(run: RunRecord) -> list[Evidence]:
    scores = run.scores
    if scores is None:
        return []
    seat = best_seat(run) if run.cases else scores.members.index(scores.best_member)
    seeds, votes = [case.seed_score for case in run.cases], [case.vote_score for case in run.cases]
    singles = [case.member_scores[seat] for case in run.cases]
    member_calls = member_tokens = vote_calls = None
    if calibration := calibration_of(run):
        member_calls, member_tokens = calibration.calls[seat], calibration.tokens[seat]
        vote_calls = calibration.cost(run.stop_at).calls
    task = run.spend_by_role.get("task")
    token_price = task.dollars / task.tokens if task and task.tokens and not task.unpriced_calls else 0

    def measured(score: float, gain: Interval | None, calls: float | None, tokens: float | None) -> Measured:
        return Measured(score, None, gain, calls, tokens or None, token_price * (tokens or 0) or None)

    evidence = Evidence(
        held_out=False,
        examples=scores.examples,
        seed=measured(scores.seed, None, None, scores.seed_tokens),
        best_member=measured(scores.best_member, _difference(singles, seeds), member_calls, member_tokens),
        vote=measured(scores.vote, _difference(votes, seeds), vote_calls, scores.vote_tokens),
        best_seat=seat,
        vote_lead=_difference(votes, singles),
    )
    return [evidence]


def _held_out(holdout: Any, alone: bool) -> Evidence:
    data = comparison_data(holdout, _HOW)
    rows = _by_role(data["rows"], alone)

    def measured(role: str) -> Measured:
        row = rows[role]
        score, low, high = mean_interval(row["scores"])
        gain = None if role == "seed" else _difference(row["scores"], rows["seed"]["scores"])
        return Measured(score, (low, high), gain, *(row.get(name) or None for name in ("calls", "tokens", "dollars")))

    try:
        return Evidence(
            held_out=True,
            examples=len(rows["seed"]["scores"]),
            seed=measured("seed"),
            best_member=measured("best_member"),
            vote=measured("vote"),
            vote_lead=_difference(rows["vote"]["scores"], rows["best_member"]["scores"]),
            data={**data, "roles": rows},
        )
    except (KeyError, TypeError, ValueError) as error:
        raise ConfigError(f"holdout lacks usable scores for each example ({error}). {_HOW}") from error


def _by_role(given: Mapping[str, Any], alone: bool) -> dict[str, Any]:
    rows = {role: next((given[name] for name in names if name in given), None) for role, names in _NAMES.items()}
    if alone:  # one member is its own vote, so it need not be scored twice
        rows["best_member"] = rows["vote"] = rows["vote"] or rows["best_member"]
    if missing := [_NAMES[role][0] for role, row in rows.items() if row is None]:
        raise ConfigError(f"holdout has the rows {list(given)}, and lacks {missing}. {_HOW}")
    return rows


def _difference(scores: Sequence[float], baseline: Sequence[float]) -> Interval | None:
    return paired_interval(scores, baseline)[1:] if scores else None
