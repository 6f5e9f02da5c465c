"""The scores and costs of the seed, the best member and the vote, on held-out and on validation examples."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ..comparison.verdict import kept_seed, measured, verdict_of, with_verdict
from ..errors import ConfigError
from ..store.record import RunRecord
from ..store.verdict import Measured, Verdict
from .agreement import group_size
from .wording import count_of

if TYPE_CHECKING:
    from ..voting.calibration import Calibration

_NAMES = {"seed": ("seed",), "best_member": ("best member", "best"), "vote": ("vote",)}
_HOW = 'Pass compare({"seed": program, "best member": ensemble.members[0], "vote": ensemble}, testset, metric).'


@dataclass(frozen=True)
class Evidence:
    """What one set of examples shows."""

    held_out: bool
    examples: int
    seed: Measured
    best_member: Measured
    vote: Measured
    best_seat: int = 0  # the best member's index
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
    holdout = run.holdout if holdout is None else holdout
    found = [] if holdout is None else [_held_out(holdout, alone=group_size(run) < 2)]
    return [*found, *_validation(run)]


def verdict_for(run: RunRecord, holdout: Any) -> Verdict | None:
    """The run's own verdict, or the same judgement on a comparison that the user passed."""
    if holdout is None:
        return with_verdict(run).verdict
    data = _held_out(holdout, alone=group_size(run) < 2).data
    roles = data["roles"]
    return verdict_of(
        data, roles["seed"], None if kept_seed(run) else roles["vote"], group_size(run), "test", run.settings
    )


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
    seat = scores.members.index(scores.best_member)
    member_calls = member_tokens = vote_calls = None
    if calibration := calibration_of(run):
        member_calls, member_tokens = calibration.calls[seat], calibration.tokens[seat]
        vote_calls = calibration.cost(run.stop_at).calls
    task = run.spend_by_role.get("task")
    token_price = task.dollars / task.tokens if task and task.tokens and not task.unpriced_calls else 0

    def priced(score: float, calls: float | None, tokens: float | None) -> Measured:
        return Measured(score, None, calls, tokens or None, token_price * (tokens or 0) or None)

    evidence = Evidence(
        held_out=False,
        examples=scores.examples,
        seed=priced(scores.seed, None, scores.seed_tokens),
        best_member=priced(scores.members[seat], member_calls, member_tokens),
        vote=priced(scores.vote, vote_calls, scores.vote_tokens),
        best_seat=seat,
    )
    if calibration and calibration.order:  # tokens have no one price
        evidence = replace(
            evidence,
            seed=replace(evidence.seed, dollars=scores.seed_dollars),
            best_member=replace(evidence.best_member, dollars=calibration.dollars[seat]),
            vote=replace(evidence.vote, dollars=scores.vote_dollars),
        )
    return [evidence]


def _held_out(holdout: Any, alone: bool) -> Evidence:
    data = comparison_data(holdout, _HOW)
    rows = _by_role(data["rows"], alone)
    try:
        return Evidence(
            held_out=True,
            examples=len(rows["seed"]["scores"]),
            seed=measured(rows["seed"]),
            best_member=measured(rows["best_member"]),
            vote=measured(rows["vote"]),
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
