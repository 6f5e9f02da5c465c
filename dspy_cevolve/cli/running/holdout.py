"""The seed, the best member and the vote on rows that the search never saw."""

from typing import Any

import dspy
from tqdm import tqdm

from ..._util.digest import digest
from ...comparison.result import comparison_of
from ...consensus import Consensus
from ...program.metric import Metric
from ...rollouts.batch import Answer, BatchRunner
from ...run import Run
from ..task.setup import CommandSetup


def score_held_out(
    setup: CommandSetup, ensemble: Consensus, run: Run, runner: BatchRunner, quiet: bool
) -> dict[str, Any] | None:
    """As `compare(...).to_dict()`, on as many rows as the caps allow. None if that is none."""
    metric = Metric(setup.metric, setup.score_range)
    seeds = [run.lineage[0].id, *[f"seed {index}" for index in range(1, setup.seeds)]]
    programs = {
        "seed": (setup.program, seeds),
        "best member": (ensemble.members[0], run.members[:1]),
        "vote": (ensemble, run.members),
    }
    states = {"seed": seeds, "best member": run.members[0], "vote": digest(ensemble.dump_state())}

    def score(item: tuple[int, dspy.Example]) -> dict[str, Answer]:
        index, example = item
        scope = digest(index, example.toDict())  # shared, so that the vote does not pay again for its first member
        answers = {}
        for name, (program, ids) in programs.items():
            for member in ids:
                _count_rollout(runner, digest(scope, member))
            key = digest(scope, name, states[name], setup.metric_name, setup.score_range)
            answers[name] = runner.answer(program, example.inputs(), key, scope=scope, graded_by=(metric, example))
        return answers

    results = runner.map(score, enumerate(setup.held_out))
    with tqdm(results, "Held-out rows", len(setup.held_out), leave=False, unit="row", disable=quiet or None) as shown:
        done = {index: answers for (index, _), answers in shown if answers}
    if not done:
        return None
    by_program = {name: [answers[name] for answers in done.values()] for name in programs}
    return comparison_of(by_program, setup.held_out, list(done)).to_dict()


def _count_rollout(runner: BatchRunner, key: str) -> None:
    if runner.database.result(key) is None:
        runner.ledger.admit_rollout()
        runner.database.add_result(key, "rollout", True)
