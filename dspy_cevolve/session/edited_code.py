"""Whether a metric or a program that has been edited still gives the scores that a run has stored."""

from .._util.dspy_internals import intercepting
from ..evaluation.worker import Rollout, RolloutJob
from ..lm.ledger import Halt
from ..lm.meter import JobAccount
from ..store.database import Database
from .preflight import Setup
from .wiring import offline_worker


@intercepting()
def scores_as_stored(database: Database, setup: Setup, *, rerun: bool) -> bool:
    """Every validation answer is graded again. With `rerun`, the seed's are first made again from the stored replies.

    Nothing is sent, so a request that has no stored reply is a difference.
    """
    worker, seed = offline_worker(setup, database), setup.template.seed
    for key, data in database.successes("rollout", "%/metric/%"):
        job, stored = RolloutJob(seed, "metric", int(key.rpartition("/")[2])), Rollout.load(data)
        try:
            prediction = worker.roll(job).prediction if rerun and key == job.key else stored.prediction
            if stored.prediction is not None:
                score = worker.grade(JobAccount(worker.meter), "metric", job.example, prediction).score
                if abs(score - stored.score) > 1e-9:
                    return False
        except (Halt, Exception):
            return False
    return True
