"""The searches that the tables compare."""

import itertools
from argparse import Namespace
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import dspy
from dspy.teleprompt.gepa import InstructionProposer

import dspy_cevolve
from benchmarks import baselines
from dspy_cevolve import Budget, CEvolve, Consensus, Paper, Racing, Run, Summary
from dspy_cevolve._util.dspy_internals import Call
from dspy_cevolve.lm.ledger import Halt, Reservation
from dspy_cevolve.lm.meter import JobAccount, Meter, paying_once
from dspy_cevolve.local import PlainAdapter
from dspy_cevolve.rollouts.batch import BatchRunner
from dspy_cevolve.spend import Spend
from dspy_cevolve.store.folder import working_in

from .tasks import Task

ABLATIONS = {
    "summary": Paper(),
    "average": Paper(smoothing="average"),
    "alpha-0.5": Paper(alpha=0.5),
    "no-warmup": Paper(warmup_iterations=0, voting_iterations=100),
    "max-score": Paper(voting_score="max"),
}
STRATEGIES: dict[str, Paper | Racing] = {
    "alphaevolve": Paper(warmup_iterations=100, voting_iterations=0),
    "paper": Paper(),
    "racing": Racing(),
    **ABLATIONS,
}
FULL_SCHEDULE = 100_000
MIPRO_SIZINGS = 6


@dataclass(frozen=True)
class Found:
    """`members` are what the method would serve, strongest first."""

    members: list[dspy.Module]
    search: dict[str, Any] | None = None
    islands: list[dspy.Module] = field(default_factory=list)  # each island's fittest; one may lead several
    island_group: list[dspy.Module] = field(default_factory=list)  # those that vote, distinct and strongest first
    ensemble: Consensus | None = None  # `Racing`'s, which is scored as it is served: calibrated, and stopping early


@dataclass(frozen=True)
class Trial:
    """One method on one task with one seed."""

    task: Task
    method: str
    seed: int
    args: Namespace
    prices: Any
    evolver: dspy.LM | None = None  # unless it is the task model

    def __str__(self) -> str:
        return f"{self.task.name}, {self.method}, seed {self.seed}"

    @property
    def follows_paper(self) -> bool:
        return isinstance(STRATEGIES.get(self.method), Paper)

    @property
    def cap(self) -> dict[str, int]:
        if self.method == "seed":
            return {}
        if self.args.full and self.follows_paper:
            return {"rollouts": FULL_SCHEDULE}
        return {"calls": self.args.calls} if self.args.calls else {"rollouts": self.args.rollouts or 6000}

    @property
    def folder(self) -> Path:
        return self.args.out / self.task.name / f"seed-{self.seed}" / self.method

    @property
    def calls_per_rollout(self) -> int:
        return len(self.task.program.predictors())

    @property
    def rollouts(self) -> int:
        return self.cap.get("rollouts") or self.cap["calls"] // self.calls_per_rollout

    def rule(self) -> Any:
        if self.method == "summary":
            return Summary(fields=[self.task.module.FIELD])
        return self.task.rule(lots=self.seed if self.follows_paper else None)

    def optimizer(self, *, estimating: bool = False) -> CEvolve:
        on_ray = self.args.ray is not None
        return CEvolve(
            self.task.metric,
            evolver_lm=self.evolver,
            aggregator="auto" if self.method == "racing" and self.calls_per_rollout > 1 else self.rule(),
            strategy=STRATEGIES[self.method],
            budget=Budget(**self.cap, prices=self.prices),
            task_description=self.task.description,
            num_threads=self.args.threads,
            seed=self.seed,
            log_dir=self.folder,
            executor=dspy_cevolve.RayExecutor(address=self.args.ray or None) if on_ray else None,
            progress=not estimating,
        )

    def search(self) -> Found:
        if self.method == "seed":
            return Found([self.task.program])
        return _evolve(self) if self.method in STRATEGIES else _baseline(self)


def _evolve(trial: Trial) -> Found:
    task = trial.task
    ensemble = trial.optimizer().compile(task.program, trainset=task.splits.feedback, valset=task.splits.metric)
    ensemble.save(trial.folder / "ensemble.json")
    run = ensemble.run
    assert run is not None
    iterations = max((step.iteration for step in run.history), default=0)
    search = {
        "spend": asdict(run.spend),
        "stop_reason": run.stop_reason,
        "iterations": iterations,
        "children": len(run.lineage) - 1,
    }
    if not trial.follows_paper:
        return Found(ensemble.members, search, ensemble=ensemble)
    leaders = list(dict(sorted({step.island: step.individual for step in run.history}.items())).values())
    scores = {birth.id: birth.score or 0.0 for birth in run.lineage}
    # The final group has seated an island's runner-up where two share a leader, but is dropped if it loses to the seed.
    group = list(run.members)
    if len(group) == 1 and leaders:
        group = sorted(dict.fromkeys(leaders), key=lambda one: -scores[one])
    return Found(ensemble.members, search, _programs(trial, run, leaders), _programs(trial, run, group))


def _programs(trial: Trial, run: Run, individuals: list[str]) -> list[dspy.Module]:
    if not individuals:
        return []
    return replace(run, members=tuple(individuals)).ensemble(trial.task.program, aggregator=trial.rule()).members


class _BaselineAccount(JobAccount, dspy.utils.BaseCallback):
    """One job holds all the rollouts, and a repeated sample is as free to a baseline as it is to C-Evolve."""

    def __init__(self, meter: Meter, program: dspy.Module) -> None:
        super().__init__(meter)
        self.requests: set[str] = set()
        self.kind, self.rollouts = type(program), itertools.count()

    def on_module_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        if isinstance(instance, self.kind):
            next(self.rollouts)

    def sample_key(self, sample: str, call: Call) -> str:
        return sample

    def add(self, reservation: Reservation, cost: Spend, **kinds: bool) -> None:
        self.requests.add(reservation.key)
        super().add(reservation, cost, **kinds)


def _baseline(trial: Trial) -> Found:
    """GEPA or MIPROv2, with C-Evolve's retries and stored replies: a second try replays what the first paid for.

    MIPROv2 cannot be stopped at a cap. While it leaves many calls unspent, it is run again with more trials.
    """
    folder = trial.folder / "-".join(f"{amount}-{unit}" for unit, amount in trial.cap.items())
    calls, extra = trial.cap.get("calls", 0), 0
    with working_in(folder) as database, BatchRunner(database, {}, trial.prices, 1).running() as runner:
        for _ in range(MIPRO_SIZINGS if trial.method == "mipro" else 1):
            account = _BaselineAccount(runner.meter, trial.task.program)
            try:
                best = _run_baseline(trial, account, extra)
            except Halt:
                raise runner.ledger.error or RuntimeError(f"{trial} was stopped.") from None
            if (unspent := calls - len(account.requests)) <= 0.1 * calls:
                break
            extra += unspent // trial.calls_per_rollout
        spend = runner.ledger.total() + Spend(rollouts=next(account.rollouts))
    best.save(trial.folder / "program.json")
    return Found([best], {"spend": asdict(spend), "stop_reason": "budget", "iterations": None, "children": None})


def _run_baseline(trial: Trial, account: _BaselineAccount, extra_rollouts: int) -> dspy.Module:
    task, evolver, rollouts = trial.task, trial.evolver or dspy.settings.lm, trial.rollouts
    feedback, metric_set = list(task.splits.feedback), list(task.splits.metric)
    job = baselines.Job(task.program, feedback, metric_set, evolver, rollouts, trial.seed, trial.args.threads)
    proposer = InstructionProposer(adapter=PlainAdapter()) if isinstance(dspy.settings.adapter, PlainAdapter) else None

    def score(example: dspy.Example, prediction: dspy.Prediction, trace: Any = None) -> float:
        """MIPROv2 passes a trace when it picks demos, which have to be wholly right."""
        value = task.metric(example, prediction).score
        return value if trace is None else value == 1

    def spent() -> int:
        """GEPA is to stop half a validation set early, which `gepa` reckons at one call for each example."""
        margin = (trial.calls_per_rollout - 1) * len(metric_set) // 2
        return len(account.requests) + margin if "calls" in trial.cap else 0

    with (
        account.charging("search", trial.method, callbacks=[account], **paying_once([task.program])),
        baselines.quiet(),
    ):
        if trial.method == "mipro":
            return baselines.mipro(job, score, extra_rollouts)
        job = replace(job, calls=trial.cap.get("calls", rollouts))
        return baselines.gepa(job, task.metric, spent, proposer=proposer)[0]
