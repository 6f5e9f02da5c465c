"""The constants of `Racing`. They are no part of its interface; benchmarks/ablation.py varies them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Chosen on recorded and simulated tasks, with other seeds than the published ones."""

    validation_share: float = 0.4  # of the budget, at most, goes to scoring the seed and one group in full
    voting_share: float = 0.25  # of the rest goes to the voting stage
    pace: float = 0.6  # one child per `pace * sqrt(the search's rollouts)` rollouts
    in_flight: float = 1.0  # rollouts handed out at a time, as a multiple of that square root
    backlog: int = 160  # rollouts that a large search keeps handed out, which is enough for 32 threads
    first_children: int = 4  # per island, written from the seed before any is judged
    batch: int = 8  # the fewest examples in one step of a race
    island_size: int = 8
    failures: int = 4  # of its parent, shown to the evolver
    optimism: float = 1.0  # standard deviations added to a possible parent's score, and to a challenger's gain
    migration_lead: float = 0.8  # standard deviations by which an island must trail before a migrant comes
    own_weight: float = 0.4  # of each member's own score in a group's fitness, beside the vote's
