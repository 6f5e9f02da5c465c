"""The ways to make a child, and when each is given up."""

from dataclasses import dataclass

BARREN = 8  # attempts in a row with no new child, after which an operator is given up
LOSSES = 150  # the same, for children of which none is adopted


@dataclass
class Operator:
    name: str
    testing: float  # how many times an edit's rollouts it takes to judge a child
    barren: int = 0
    losses: int = 0

    @property
    def spent(self) -> bool:
        return self.barren >= BARREN or self.losses >= LOSSES
