"""The rollouts that the search has asked for, and the little of each that stays in memory."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._util.digest import digest
from .._util.failures import FirstFailures
from .._util.text import clip, show_fields
from ..aggregators import Rule
from ..aggregators.answers import answer_code
from ..errors import CEvolveError, MetricError, ProgramError
from ..search.individual import Individual
from ..search.protocols import Split
from ..spend import NOTHING, Spend
from .dispatch import Dispatcher, Pending
from .plan import Plan
from .worker import Rollout, RolloutContext, RolloutJob

CHARS_PER_TOKEN = 4
INPUT_SHARE = 0.9  # of the tokens, for a guess at the dollars of a model that has not been run
HOPELESS = 30  # rollouts in a row from the start, all of them errors


@dataclass(frozen=True, slots=True)
class Entry:
    """What stays in memory of one rollout."""

    score: float
    choice: Hashable  # equal for equal answers
    answer: Hashable  # all that a vote depends on; None for an abstention


class RolloutScores:
    """Starts rollouts, and keeps each one's score, answer and cost. The rest is read from the store when needed."""

    def __init__(
        self, task: RolloutContext, dispatcher: Dispatcher, plan: Plan, rule: Rule, max_errors: int | None
    ) -> None:
        self._dispatcher, self._plan, self._rule, self._max_errors = dispatcher, plan, rule, max_errors
        self._task = task
        self._entries: dict[tuple[Individual | None, Split], dict[int, Entry]] = defaultdict(dict)
        self._pending: dict[RolloutJob, Pending[Rollout]] = {}
        self._first_failures = FirstFailures(min(HOPELESS, len(self._task.examples["metric"])))
        self._seed_failures = 0
        self._shared: dict[Entry, Entry] = {}
        self._spend: dict[tuple[Individual | None, Split], dict[int, Spend]] = defaultdict(dict)
        self.logprobs: dict[RolloutJob, np.ndarray] = {}  # of each label, where the model gave them
        self.failures = 0
        self.first_error = ""

    def entries(self, individual: Individual | None, split: Split) -> dict[int, Entry]:
        return self._entries.get((individual, split), {})

    def cached_scores(self, individual: Individual, split: Split) -> np.ndarray:
        scores = np.full(len(self._task.examples[split]), np.nan)
        for example, entry in self.entries(individual, split).items():
            scores[example] = entry.score
        return scores

    def solved(self, split: Split, least: float) -> list[RolloutJob]:
        """For each example on which a rollout has scored this much, one such rollout."""
        jobs = {
            example: RolloutJob(individual, split, example)
            for (individual, other), entries in self._entries.items()
            for example, entry in entries.items()
            if other == split and entry.score >= least
        }
        return list(jobs.values())

    def best_rollouts(self, split: Split) -> dict[int, RolloutJob]:
        """By example, the rollout that scored most, if any scored. The best come first."""
        scored = [
            (entry.score, RolloutJob(individual, split, example))
            for (individual, other), entries in self._entries.items()
            for example, entry in (entries.items() if other == split else ())
            if entry.score > 0
        ]
        best: dict[int, RolloutJob] = {}
        for _, job in sorted(scored, key=lambda pair: -pair[0]):
            best.setdefault(job.example, job)
        return best

    def use_rule(self, rule: Rule) -> None:
        """Read the answers again, as this rule compares them."""
        self._rule, self._shared = rule, {}
        for (individual, split), entries in self._entries.items():
            for job in [RolloutJob(individual, split, example) for example in entries]:
                entries[job.example] = self._entry(job, self.rollout(job))

    def mean_spend(self, individual: Individual) -> Spend:
        """Of its rollouts on the validation split, without the metric's requests."""
        spends = self._spend.get((individual, "metric"), {}).values()
        names = ("calls", "tokens", "dollars", "unpriced_calls")
        return Spend(**{name: sum(getattr(one, name) for one in spends) / max(1, len(spends)) for name in names})

    def dollars(self, individual: Individual, rows: Sequence[tuple[Split, int]]) -> list[float]:
        """Of its answer on each row, and the mean where it has not been run."""
        mean = self.mean_spend(individual)
        return [self._spend.get((individual, split), {}).get(example, mean).dollars for split, example in rows]

    def answer_cost(self, individual: Individual) -> float:
        """Its tokens as a multiple of the seed's, or on several models its dollars."""
        template = self._task.template
        seeds = self.mean_spend(template.seed) if template.lms else NOTHING
        if not seeds.dollars:
            return self.token_ratio(individual)
        if (measured := self._ratio(individual, "dollars")) is not None:
            return measured
        tokens, lm = seeds.tokens * self.token_ratio(individual), template.lms.get(individual.model)
        if not individual.model or lm is None:
            return tokens / seeds.tokens
        return self._task.pricing.cost(lm, INPUT_SHARE * tokens, (1 - INPUT_SHARE) * tokens).dollars / seeds.dollars

    def token_ratio(self, individual: Individual) -> float:
        seed, measured = self._task.template.seed, self._ratio(individual, "tokens")
        if measured is not None:
            return measured
        return 1 + (individual.length - seed.length) / CHARS_PER_TOKEN / max(1, self.mean_spend(seed).tokens)

    def _ratio(self, individual: Individual, unit: str) -> float | None:
        """To the seed's, on the examples that both have run on, since inputs vary in size."""
        seed = self._task.template.seed
        splits: tuple[Split, ...] = ("metric", "feedback")
        for split in splits:
            ours, seeds = self._spend.get((individual, split), {}), self._spend.get((seed, split), {})
            shared = ours.keys() & seeds.keys()
            if seeds_total := sum(getattr(seeds[example], unit) for example in shared):
                return sum(getattr(ours[example], unit) for example in shared) / seeds_total
        return None

    def request(self, individual: Individual | None, split: Split, examples: Sequence[int]) -> list[RolloutJob]:
        """Start what is missing, and return the jobs to `collect`."""
        entries = self.entries(individual, split)
        jobs = [RolloutJob(individual, split, int(example)) for example in examples if example not in entries]
        for job in jobs:
            if job not in self._pending:
                self._plan.expect("rollout")
                self._pending[job] = self._dispatcher.rollout(job)
        return jobs

    def collect(self, jobs: Sequence[RolloutJob]) -> None:
        for job in jobs:
            if job in self._pending:
                rollout = self._dispatcher.wait(self._pending[job])
                del self._pending[job]
                self._plan.book("rollout", rollout.bill)
                self._entries[job.individual, job.split][job.example] = self._entry(job, rollout)
                self._spend[job.individual, job.split][job.example] = rollout.bill.own
                if rollout.logprobs and job.split != "feedback":
                    self.logprobs[job] = np.array(rollout.logprobs)
                if self._first_failures.hopeless_after(failed=bool(rollout.blame)):
                    raise failure(self._task, job, rollout, f"each of the first {self._first_failures.count} rollouts")
                if rollout.blame:
                    self._count_failure(job, rollout)

    def rollout(self, job: RolloutJob) -> Rollout:
        """The whole of one that has been collected."""
        rollout = self._dispatcher.stored(job)
        assert rollout is not None
        return rollout

    def _entry(self, job: RolloutJob, rollout: Rollout) -> Entry:
        answer = self._rule.read(rollout.prediction)
        if rollout.prediction is None or self._rule.counts_answers:
            entry = Entry(rollout.score, answer, answer)
        else:
            whole = job.key if rollout.encoded is None else digest(rollout.encoded)
            entry = Entry(rollout.score, answer_code(answer), whole)
        return self._shared.setdefault(entry, entry)

    def _count_failure(self, job: RolloutJob, rollout: Rollout) -> None:
        self.failures += 1
        if not self.first_error:
            inputs = show_fields(self._task.examples[job.split][job.example].inputs(), separator=", ")
            self.first_error = f"on {{{clip(inputs, 60)}}}: {rollout.error}"
        if job.individual != self._task.template.seed:
            return  # a child that breaks the program only scores badly
        self._seed_failures += 1
        if self._max_errors is not None and self._seed_failures > self._max_errors:
            raise failure(self._task, job, rollout, f"more than max_errors={self._max_errors} examples")


def failure(task: Any, job: RolloutJob, rollout: Rollout, where: str) -> CEvolveError:
    example = clip(show_fields(task.examples[job.split][job.example], separator=", "), 300)
    detail = f"raised on {where}. On {{{example}}}: {rollout.error}"
    if rollout.blame == "metric":
        return MetricError(f"The metric {task.metric.name} {detail}\nFix the metric, and run again.")
    if rollout.blame == "format":
        return ProgramError(
            f"The program {detail}\nThe model cannot follow this adapter. Try another model or adapter."
        )
    return ProgramError(f"The program {detail}\nFix the program, and run again.")
