"""Whether a metric or a program that has been edited still gives the scores that a run has stored."""

from collections.abc import Callable, Iterator
from functools import partial

from .._util.digest import digest
from .._util.dspy_internals import intercepting
from ..evaluation.worker import Rollout, RolloutJob, Worker
from ..lm.ledger import Halt
from ..lm.meter import JobAccount
from ..program.metric import Grade
from ..store.database import Database
from ..store.upgrade import OLD_SPLIT
from .preflight import Setup
from .wiring import offline_worker

ENOUGH = 5  # scores that differ
REPEATS = 10  # of each of those, to show that the difference is no chance


@intercepting()
def scores_as_stored(database: Database, setup: Setup, *, rerun: bool) -> bool | None:
    """Every validation answer is graded again. With `rerun`, the seed's are first made again from the stored replies.

    Nothing is sent, so a request that has no stored reply is a difference. None if the test cannot tell: the same code
    gives different scores, or the replies are stored for the requests of an earlier version.
    """
    differences, is_untested = 0, False
    for stored, again in _trials(database, offline_worker(setup, database), rerun):
        try:
            if abs((score := again().score) - stored) > 1e-9:
                if any(again().score != score for _ in range(REPEATS)):
                    return None
                differences += 1
        except Halt:
            if not database.meta(OLD_SPLIT):
                return False
            is_untested = True
        except Exception:
            return False
        if differences == ENOUGH:
            break
    return None if is_untested and not differences else not differences


def _trials(database: Database, worker: Worker, rerun: bool) -> Iterator[tuple[float, Callable[[], Grade | Rollout]]]:
    """Stored scores, each with the way to get it again. An answer that has no JSON form must be made again."""
    graded = set()
    for key, data in database.successes("rollout", "%/metric/%"):
        job, stored = RolloutJob(worker.task.template.seed, "metric", int(key.rpartition("/")[2])), Rollout.load(data)
        answer = digest(job.example, stored.encoded, stored.logprobs)
        if key == job.key and (rerun or stored.prediction is None):
            yield stored.score, partial(worker.roll, job)
        elif stored.prediction is not None and answer not in graded:
            graded.add(answer)
            account = JobAccount(worker.meter)
            yield stored.score, partial(worker.grade, account, "metric", job.example, stored.prediction)
