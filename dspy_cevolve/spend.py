"""What was, or will be, paid."""

import operator
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Spend:
    """Amounts of each thing that a `Budget` can cap. `dollars` leaves out the `unpriced_calls`."""

    calls: float = 0
    rollouts: float = 0
    tokens: float = 0
    dollars: float = 0.0
    seconds: float = 0.0
    unpriced_calls: float = 0

    @property
    def is_priced(self) -> bool:
        return not self.unpriced_calls

    def row(self) -> tuple[float, ...]:
        return self.calls, self.rollouts, self.tokens, self.dollars, self.seconds, self.unpriced_calls

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(*map(operator.add, self.row(), other.row()))

    def __sub__(self, other: "Spend") -> "Spend":
        return Spend(*map(operator.sub, self.row(), other.row()))

    def __mul__(self, factor: float) -> "Spend":
        return Spend(*[amount * factor for amount in self.row()])

    def __str__(self) -> str:
        price = money(self.dollars)
        if self.unpriced_calls:
            price = f"{price} and {self.unpriced_calls:,.0f} unpriced calls" if self.dollars else money(None)
        return f"{self.calls:,.0f} calls, {self.rollouts:,.0f} rollouts, {self.tokens:,.0f} tokens, {price}"


def money(dollars: float | None) -> str:
    if dollars is None:
        return "no known price"
    return f"${dollars:,.4f}" if 0 < dollars < 0.1 else f"${dollars:,.2f}"


NOTHING, ONE_CALL, ONE_ROLLOUT = Spend(), Spend(calls=1), Spend(rollouts=1)
