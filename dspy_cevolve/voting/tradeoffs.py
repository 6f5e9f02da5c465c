"""The ways to serve an ensemble, with the score and the cost of each."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Tradeoff:
    """One way to serve. The score is on 0 to 1; `calls` and `tokens` are means for one answer."""

    name: str
    score: float
    calls: float
    tokens: float
    stop_at: float | None = None  # None for one member and for the full vote


@dataclass(frozen=True)
class Tradeoffs:
    """The best member first, then the early stops from the cheapest, and last the full vote. Prints as a table."""

    rows: tuple[Tradeoff, ...]
    examples: int  # on which the scores rest

    def __iter__(self) -> Iterator[Tradeoff]:
        return iter(self.rows)

    def __getitem__(self, index: int) -> Tradeoff:
        return self.rows[index]

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        lines = [f"{'':<18}{'score':>7}{'calls':>7}{'tokens':>9}"]
        lines += [f"{row.name:<18}{row.score:>7.1%}{row.calls:>7.2f}{row.tokens:>9,.0f}" for row in self.rows]
        lines.append(f"Scores are cross-validated on {self.examples:,} examples. Calls and tokens are per answer.")
        if any(row.calls and not row.tokens for row in self.rows):
            lines.append("Some calls reported no tokens, as cached ones do. Calibrate with an LM that has cache=False.")
        return "\n".join(lines)
