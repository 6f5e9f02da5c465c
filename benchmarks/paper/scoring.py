"""Answers and votes on test examples. Each is stored, so that no program answers a question twice."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from statistics import fmean
from typing import Any

import dspy
from tqdm.auto import tqdm

from dspy_cevolve import Consensus, ProgramError
from dspy_cevolve._util.digest import digest
from dspy_cevolve.aggregators import as_rule, dump_rule
from dspy_cevolve.lm.meter import JobCost, paying_once, together
from dspy_cevolve.rollouts.batch import Answer, BatchRunner
from dspy_cevolve.spend import Spend
from dspy_cevolve.store.folder import working_in
from programs import hover
from programs.splits import Examples

from .methods import Found, Trial
from .tasks import Metric


class Scorer:
    def __init__(self, runner: BatchRunner) -> None:
        self._runner = runner

    def answers(self, program: dspy.Module, examples: Examples, *names: str) -> list[Answer]:
        """`names` tell apart the programs that have the same instructions and fixed demos."""
        state = [(one.signature.instructions, [str(dict(demo)) for demo in one.demos]) for one in program.predictors()]
        inputs = [example.inputs().toDict() for example in examples]
        with dspy.context(**paying_once([program])):
            return self._run("task", [(digest(state, one, *names), partial(program, **one)) for one in inputs])

    def votes(self, members: Sequence[dspy.Module], rule: Any, examples: Examples) -> list[Answer]:
        """As a `Consensus` votes. Its members run at once, so it takes the slowest's time plus the aggregator's."""
        ballots = list(zip(*[self.answers(member, examples) for member in members], strict=True))
        if len(members) == 1:
            return [ballot[0] for ballot in ballots]
        jobs = []
        for example, ballot in zip(examples, ballots, strict=True):
            inputs, cast = example.inputs().toDict(), [one.prediction for one in ballot if one.prediction is not None]
            key = digest(dump_rule(rule), inputs, [one.encoded for one in ballot])
            jobs.append((key, partial(rule, inputs, cast) if cast else _no_votes))
        results = []
        for result, ballot in zip(self._run("aggregator", jobs), ballots, strict=True):
            total = together(one.bill for one in (*ballot, result))
            seconds = result.seconds + max(one.seconds for one in ballot)
            results.append(replace(result, bill=JobCost(total), seconds=seconds))
        return results

    def _run(self, role: str, jobs: list[tuple[str, Callable[[], Any]]]) -> list[Answer]:
        done = self._runner.map(lambda job: self._runner.answer(job[1], {}, job[0], role=role), jobs)
        bar = tqdm(done, "Scoring", len(jobs), leave=False, disable=None)
        return [answer for _, answer in bar if answer is not None]  # None needs a cap, and scoring has none


def _no_votes() -> None:
    raise ValueError("every member failed")


@contextmanager
def scorer_for(trial: Trial) -> Iterator[Scorer]:
    """One for all the methods of a task and seed."""
    with working_in(trial.folder.parent / "test") as database:
        database.forget_results(only_failed=True)  # they are tried again, from stored replies where there are any
        with BatchRunner(database, {}, trial.prices, trial.args.threads).running() as runner:
            yield Scorer(runner)


def check_answered(trial: Trial, answers: Sequence[Answer]) -> None:
    if all(answer.prediction is None for answer in answers):
        raise ProgramError(f"The {trial.task.name} pipeline failed on every example tried. {answers[0].error}")


def _scores(metric: Metric, examples: Examples, answers: Sequence[Answer]) -> list[float]:
    pairs = zip(examples, answers, strict=True)
    return [0.0 if one.prediction is None else float(metric(example, one.prediction)) for example, one in pairs]


def _outcome(trial: Trial, answers: Sequence[Answer]) -> dict[str, Any]:
    task = trial.task
    return {
        "scores": _scores(task.metric, task.splits.test, answers),
        "other": {name: _scores(metric, task.splits.test, answers) for name, metric in task.other_metrics.items()},
        "per_answer": asdict(sum((answer.spend for answer in answers), Spend()) * (1 / len(answers))),
        "failures": sum(answer.prediction is None for answer in answers),
    }


def _islands(trial: Trial, scorer: Scorer, found: Found, examples: Examples) -> dict[str, Any]:
    """Each island's fittest alone and in a vote, and how many of the group gave its commonest answer."""
    rule, metric = trial.rule(), trial.task.metric
    group = [scorer.answers(member, examples) for member in found.island_group]
    answer_of = as_rule(rule).answer
    blocs = [
        max(
            Counter(answer_of(one.prediction) for one in ballot if one.prediction is not None).values(),
            default=0,
        )
        for ballot in zip(*group, strict=True)
    ]
    return {
        "each": [_scores(metric, examples, scorer.answers(leader, examples)) for leader in found.islands],
        "strongest": _scores(metric, examples, group[0]),
        "vote": _scores(metric, examples, scorer.votes(found.island_group, rule, examples)),
        "voters": len(group),
        "blocs": blocs,
    }


def _served(trial: Trial, scorer: Scorer, ensemble: Consensus) -> dict[str, Any]:
    """The lines of the ensemble and of its best member."""
    test, name, size = trial.task.splits.test, digest(ensemble.dump_state()), len(ensemble.members)
    vote = scorer.answers(ensemble, test, name)
    best = scorer.answers(ensemble.members[0], test, name) if size > 1 else vote
    return {
        trial.method: {"members": size, **_outcome(trial, vote)},
        f"{trial.method}-best": {"members": 1, **_outcome(trial, best)},
    }


def evaluate(trial: Trial, found: Found) -> dict[str, Any]:
    """The trial's record, as JSON. `rows` are its lines of Table 1."""
    test, method = trial.task.splits.test, trial.method
    groups = {method: found.members}
    if method == "alphaevolve":
        groups = {method: found.members[:1], "alphaevolve-voted": found.island_group}
    record: dict[str, Any] = {"search": found.search, "rows": {}}
    with scorer_for(trial) as scorer:
        if found.ensemble is not None:
            return {**record, "rows": _served(trial, scorer, found.ensemble)}
        for name, members in groups.items():
            answers = scorer.votes(members, trial.rule(), test)
            if method == "seed":
                check_answered(trial, answers)
            row = record["rows"][name] = {"members": len(members), **_outcome(trial, answers)}
            if trial.task.name == "hover":
                unions = scorer.votes(members, hover.aggregator(union=True), test)
                row["other"]["union"] = _scores(hover.metric, test, unions)
                sizes = [[len(getattr(one.prediction, "documents", ())) for one in kind] for kind in (answers, unions)]
                row["documents"] = {"majority": fmean(sizes[0]), "union": fmean(sizes[1])}
        if method in ("alphaevolve", "paper"):
            record["islands"] = _islands(trial, scorer, found, test)
        if method == "paper":
            levels = trial.task.levels.items()
            record["levels"] = {str(level): _islands(trial, scorer, found, problems) for level, problems in levels}
    return record
