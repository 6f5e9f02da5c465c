"""What the members' agreement says about the vote, on the validation examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from ..store.record import Case, RunRecord


@dataclass(frozen=True)
class Slice:
    """Some of the examples, picked by how many members back the vote's answer, and the mean scores on them."""

    backers: int
    examples: int
    share: float
    seed: float
    best_member: float
    vote: float


@dataclass(frozen=True)
class Flips:
    fixed: list[Case]
    broke: list[Case]


def group_size(run: RunRecord) -> int:
    if run.cases:
        return len(run.cases[0].member_scores)
    return len(run.scores.members if run.scores else run.members)


def best_seat(run: RunRecord) -> int:
    """The member with the highest mean over all cases; the first among equals."""
    return max(range(group_size(run)), key=lambda seat: sum(case.member_scores[seat] for case in run.cases))


def agreement_cases(run: RunRecord) -> list[Slice]:
    """The paper's Table 8: the examples on which exactly so many members back the vote, most backers first."""
    return [_slice(run, level, [case for case in run.cases if case.backers == level]) for level in _levels(run)]


def coverage(run: RunRecord) -> list[Slice]:
    """The examples that are left when answers with fewer backers are set aside, strictest first."""
    return [_slice(run, level, [case for case in run.cases if case.backers >= level]) for level in _levels(run)]


def flips(cases: Sequence[Case], before: Sequence[float]) -> Flips:
    """The examples on which the vote scores above and below `before`, the largest change first."""
    changes = [(case.vote_score - score, case) for case, score in zip(cases, before, strict=True)]
    changes.sort(key=lambda pair: -abs(pair[0]))
    return Flips(
        fixed=[case for change, case in changes if change > 1e-9],
        broke=[case for change, case in changes if change < -1e-9],
    )


def _levels(run: RunRecord) -> list[int]:
    return sorted({case.backers for case in run.cases}, reverse=True)


def _slice(run: RunRecord, backers: int, cases: list[Case]) -> Slice:
    seat = best_seat(run)
    return Slice(
        backers=backers,
        examples=len(cases),
        share=len(cases) / len(run.cases),
        seed=fmean(case.seed_score for case in cases),
        best_member=fmean(case.member_scores[seat] for case in cases),
        vote=fmean(case.vote_score for case in cases),
    )
