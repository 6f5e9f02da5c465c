"""The ways to serve an ensemble, with the score and the cost of each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..spend import money


def _no_threshold(*args: Any, **options: Any) -> None:
    """A member alone is a plain program, whose answers have no confidence."""


@dataclass(frozen=True)
class Tradeoff:
    """One way to serve. The score is on 0 to 1; `calls`, `tokens` and `dollars` are means for one answer.

    ensemble.stop_at, cutoff = row.stop_at, row.threshold(precision=0.95)
    """

    name: str
    score: float
    calls: float
    tokens: float
    stop_at: float | None = None  # None for the full vote
    dollars: float | None = None  # None where a price is not known
    threshold: Callable[..., float | None] = field(default=_no_threshold, repr=False, compare=False)


def unbeaten(rows: Sequence[Tradeoff], cost: str) -> list[Tradeoff]:
    """Those that score more than all that cost no more. Of equals, the first."""
    kept: list[Tradeoff] = []
    for row in sorted(rows, key=lambda row: (round(getattr(row, cost) or 0, 12), -round(row.score, 9))):
        if not kept or round(row.score, 9) > round(kept[-1].score, 9):
            kept.append(row)
    return kept


@dataclass(frozen=True)
class Tradeoffs:
    """The early stops from the cheapest, and the full vote, less those that are beaten. Prints as a table.

    For members on different models they are in the order of their dollars, and each scores more than the one before.
    """

    rows: tuple[Tradeoff, ...]
    examples: int  # on which the scores rest
    best_member: Tradeoff | None = None  # to compare with; it is no row, since it has no confidence

    def __iter__(self) -> Iterator[Tradeoff]:
        return iter(self.rows)

    def __getitem__(self, index: int) -> Tradeoff:
        return self.rows[index]

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        lines = [f"{'':<18}{'score':>7}{'calls':>7}{'tokens':>9}"]
        lines += [f"{row.name:<18}{row.score:>7.1%}{row.calls:>7.2f}{row.tokens:>9,.0f}" for row in self.rows]
        if all(row.dollars is not None for row in self.rows):
            prices = ["per 1,000", *(money(1000 * (row.dollars or 0)) for row in self.rows)]
            lines = [f"{line}{price:>11}" for line, price in zip(lines, prices, strict=True)]
        if member := self.best_member:
            cost = f"{member.tokens:,.0f} tokens"
            if member.dollars is not None:
                cost += f", {money(1000 * member.dollars)} per 1,000"
            lines.append(f"The best member, {member.name}, scores {member.score:.1%} ({cost}) and has no confidence.")
        lines.append(f"Scores are cross-validated on {self.examples:,} examples. Calls and tokens are per answer.")
        return "\n".join(lines)
