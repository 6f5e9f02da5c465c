"""What is left to spend, in logical cost: caches, resumption and faults within the margin do not change it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace

from ..budget import PLANNED_SHARE
from ..lm.ledger import Ledger
from ..lm.meter import JobCost
from ..spend import ONE_ROLLOUT, Spend
from ..store.database import Database

_RECENT = 100  # jobs over which the running cost is averaged: prompts grow as they evolve
_PLANNED = ("calls", "rollouts", "tokens", "dollars")
_MEANWHILE = {"rollout": 300, "edit": 5}  # jobs that can overtake one which waits for a large reservation
_SHARE_AFTER_LOSSES = 0.98  # of a cap, for the work and its retries together


@dataclass
class Kind:
    """The cost of one kind of job: a guess, worth `trust` jobs, that experience corrects."""

    guess: Spend = field(default_factory=Spend)
    trust: int = 0
    count: int = 0
    waiting: int = 0
    total: Spend = field(default_factory=Spend)
    recent: Spend = field(default_factory=Spend)
    ceiling: Spend = field(default_factory=Spend)

    def each(self, name: str) -> float:
        if not self.count + self.trust:
            return 0.0
        mean = (getattr(self.total, name) + self.trust * getattr(self.guess, name)) / (self.count + self.trust)
        return max(mean, getattr(self.recent, name))

    def typical(self) -> Spend:
        return Spend(*(self.each(one.name) for one in fields(Spend)))

    def grow(self, factor: float) -> None:
        """Expect that many times the tokens from now on."""
        self.recent = replace(self.recent, tokens=self.recent.tokens * factor, dollars=self.recent.dollars * factor)


class Plan:
    """Books the cost of each kind of job, and turns what is left under every cap into a number of rollouts.

    A rollout to come is priced in full. What it saves by repeating a request is handed back once it is booked.
    """

    def __init__(self, clock: "Clock", losses: "Losses | None", edit: Kind, votes: Mapping[str, Kind]) -> None:
        """`votes` has a kind for each rule that may be used. The first is "vote"."""
        self.caps: Mapping[str, float] = {}
        self.kinds = {"rollout": Kind(), "edit": edit, **votes, "stand-in": Kind()}
        self.losses = losses
        self.shortened = False  # by the losses
        self._lost = Spend()
        self._clock = clock
        self._counted: set[str] = set()
        self._saved = Spend()

    def set_caps(self, caps: Mapping[str, float]) -> None:
        """A run plans for each budget that it has had, in turn."""
        self.caps = caps

    def expect(self, kind: str) -> None:
        self.kinds[kind].waiting += 1

    def book(self, name: str, job: JobCost) -> None:
        cost = job.own + ONE_ROLLOUT if name == "rollout" else job.own
        for key, spend in job.shared.items():
            if key not in self._counted:
                self._counted.add(key)
                cost += spend
        self._saved += job.repeated(self._counted)
        kind = self.kinds[name]
        kind.waiting -= 1
        kind.count += 1
        kind.total += cost
        weight = 1 / min(kind.count, _RECENT)
        kind.recent = Spend(
            *[old + (new - old) * weight for old, new in zip(kind.recent.row(), cost.row(), strict=True)]
        )
        if job.ceiling.tokens > kind.ceiling.tokens:
            kind.ceiling = job.ceiling

    def remaining_rollouts(self) -> float:
        if self.losses:
            self._lost = self.losses.read(self.caps)
        remaining, rollout = self._untimed_rollouts(), self.kinds["rollout"]
        self.shortened = bool(self._lost.calls) and remaining < self._untimed_rollouts(faultless=True)
        if "seconds" in self.caps:
            remaining = min(
                remaining, self._clock.remaining_rollouts(self.caps["seconds"], rollout.count) - rollout.waiting
            )
        return round(remaining, 6)

    def fits(self, name: str) -> bool:
        """Whether the reservation for such a job still fits under every cap."""
        return all(self._committed(cap) + self._to_reserve(name, cap) <= self.caps[cap] for cap in self._capped())

    def cost(self, name: str) -> float:
        """What one job takes from `remaining_rollouts`."""
        kind, rollout = self.kinds[name], self.kinds["rollout"]
        remaining, costs = self._untimed_rollouts(), [0.0]
        for cap in self._capped():
            if each := kind.each(cap):
                # A cap with more to spare for rollouts binds less, in proportion.
                left = max(self._planned(cap) - self._committed(cap), each)
                costs.append(
                    each * remaining / left if 0 < remaining < math.inf else each / (rollout.each(cap) or each)
                )
        return round(max(costs), 6)

    def rollout_cost(self, tokens: float, dollars: float | None = None) -> float:
        """What a rollout of that size takes from `remaining_rollouts`, which counts average ones."""
        rollout, remaining = self.kinds["rollout"], self._untimed_rollouts()
        growth = tokens / rollout.each("tokens") if rollout.each("tokens") else 1.0
        costs = [1.0]
        for cap in ("tokens", "dollars"):
            if cap in self.caps and (each := rollout.each(cap)) and 0 < remaining < math.inf:
                left = max(self._planned(cap) - self._committed(cap), each)
                amount = dollars if cap == "dollars" and dollars is not None else growth * each
                costs.append(amount * remaining / left)
        return round(max(costs), 6)

    def fraction(self, seconds: float) -> float:
        shares = [self._used(name) / self._planned(name) for name in self._capped()]
        return min(1.0, max([*shares, seconds / (PLANNED_SHARE * self.caps.get("seconds", math.inf))]))

    def _to_reserve(self, name: str, cap: str) -> float:
        """A job's ceiling, and what other tasks may spend while it waits to be sent."""
        ceiling = getattr(self.kinds[name].ceiling, cap)
        meanwhile = sum(count * self.kinds[kind].each(cap) for kind, count in _MEANWHILE.items())
        return ceiling + (min(ceiling, meanwhile) if cap in ("tokens", "dollars") else 0)

    def _untimed_rollouts(self, *, faultless: bool = False) -> float:
        planned, rollout = self._share if faultless else self._planned, self.kinds["rollout"]
        counts = [
            (planned(name) - self._committed(name)) / each for name in self._capped() if (each := rollout.each(name))
        ]
        return min(counts, default=math.inf)

    def _capped(self) -> list[str]:
        return [name for name in _PLANNED if name in self.caps]

    def _planned(self, name: str) -> float:
        """Once failed attempts have taken the margin, only what will fit if they keep up their rate."""
        cap, lost = self.caps[name], getattr(self._lost, name)
        if not _takes_margin(lost, cap):
            return self._share(name)
        used = max(self._used(name), cap * 1e-9)
        left = _SHARE_AFTER_LOSSES * cap - self._headroom(name) - used - lost
        return min(self._share(name), used + max(left, 0) / (1 + min(lost / used, 0.5)))

    def _share(self, name: str) -> float:
        cap = self.caps[name]
        return max(min(PLANNED_SHARE * cap, cap - self._headroom(name)), cap * 1e-9)

    def _headroom(self, name: str) -> float:
        """The last request must still be able to reserve its ceiling."""
        return getattr(self.kinds["rollout"].ceiling, name) if name != "calls" else 0

    def _used(self, name: str) -> float:
        return sum(getattr(kind.total, name) for kind in self.kinds.values()) - getattr(self._saved, name)

    def _committed(self, name: str) -> float:
        return self._used(name) + sum(kind.waiting * kind.each(name) for kind in self.kinds.values())


def _takes_margin(lost: float, cap: float) -> bool:
    return lost > (1 - PLANNED_SHARE) * cap


class Losses:
    """What failed attempts have cost, once that matters. Each change is stored, for a replay to see at its time."""

    def __init__(self, database: Database, ledger: Ledger) -> None:
        self._database, self._ledger = database, ledger
        self._changes = {reading: Spend(*row) for reading, row in database.events("loss")}
        self._replayed = max(self._changes, default=0)
        self._readings = 0
        self._lost = Spend()

    def read(self, caps: Mapping[str, float]) -> Spend:
        self._readings += 1
        if self._readings > self._replayed and self._ledger.has_sent:  # until then, it retraces what was done before
            lost = self._ledger.lost()
            if lost != self._lost and any(_takes_margin(getattr(lost, name), cap) for name, cap in caps.items()):
                self._database.set_event("loss", len(self._changes), [self._readings, lost.row()])
                self._changes[self._readings] = lost
        self._lost = self._changes.get(self._readings, self._lost)
        return self._lost


class Clock:
    """A replay cannot work out the time again, so each reading is stored."""

    def __init__(self, database: Database, seconds: Callable[[], float], slots: int, latency: float) -> None:
        self._database, self._seconds, self._slots = database, seconds, slots
        self._stored = database.events("clock")
        self._read = 0
        self.latency = latency  # of a rollout, from the first few

    def remaining_rollouts(self, cap: float, rollouts: int) -> float:
        """The rollouts that fit in the time left, at the pace so far."""
        self._read += 1
        if self._read <= len(self._stored):
            return self._stored[self._read - 1]
        spent = self._seconds()
        pace = rollouts / max(spent, 1e-3)
        if rollouts < 4 * self._slots and self.latency:  # so far the slots have not all been busy
            pace = max(pace, min(4 * pace, 0.5 * self._slots / self.latency))
        remaining = 0.85 * pace * (PLANNED_SHARE * cap - spent)
        self._database.set_event("clock", self._read - 1, remaining)
        return remaining
