"""The constants of `Racing`. They are no part of its interface; benchmarks/ablation.py varies them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    heats: int = 4  # in progress at once, on a large budget
    runners: int = 5  # in one heat
    mixed: int = 8  # the most changes that one runner carries
    pool: int = 20  # changes under test
    pace: float = 0.55  # a child for every `pace * sqrt(the search's rollouts)` rollouts
    closing: float = 0.1  # the last share of the search, in which no child is made
    failures: int = 4  # of its parent, shown to the evolver
    spread: float = 0.03  # of edits' gains, before any is seen
    learn: bool = True  # fit the mean and the spread of gains to the run
    focus: float = 1.0  # how strongly heats prefer the changes whose worth is in doubt; 0 is not at all
    undo: bool = True  # keep testing a change after it is adopted
    warmup: float = 0.75  # its share of the search's rollouts
