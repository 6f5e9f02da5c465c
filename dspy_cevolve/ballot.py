"""How each member voted on one input."""

import pickle
from dataclasses import dataclass
from typing import Any, Literal

import dspy

from ._util.dspy_internals import detached
from .errors import VoteError


@dataclass(frozen=True)
class Vote:
    """One member's part. A member that timed out has `failed` with a `TimeoutError`; `lazy` leaves some `skipped`."""

    status: Literal["voted", "failed", "skipped"]
    prediction: dspy.Prediction | None = None
    error: BaseException | None = None
    agrees: bool = False  # whether its answer is the result

    def __reduce__(self) -> tuple[Any, ...]:
        error = self.error
        try:
            pickle.loads(pickle.dumps(error))
        except Exception:  # many exceptions hold a connection, or cannot be rebuilt from their arguments
            error = VoteError(f"{type(error).__name__}: {error}")
        prediction = None if self.prediction is None else detached(self.prediction)
        return Vote, (self.status, prediction, error, self.agrees)


@dataclass(frozen=True)
class Ballot:
    """`prediction.ballot`: a vote for each member, strongest first.

    prediction.ballot.confidence, prediction.ballot.agreement
    [vote.status for vote in prediction.ballot.votes]
    """

    votes: tuple[Vote, ...]
    # The chance that this label is right, or the expected score of any other answer. None without calibration.
    confidence: float | None = None
    fields: dict[str, float] | None = None  # for a result that was put together from parts: each one's agreement
    probabilities: dict[Any, float] | None = None  # of each label, the likeliest first; None unless it is a label

    @property
    def agreement(self) -> float:
        """Members that back the result, over all members: those that failed or were skipped count too.

        A result that was put together from parts is backed as far as its most disputed part.
        """
        if self.fields:
            return min(self.fields.values())
        return sum(vote.agrees for vote in self.votes) / len(self.votes)

    def __repr__(self) -> str:
        confidence = "" if self.confidence is None else f"confidence={self.confidence:.3f}, "
        return f"Ballot({confidence}agreement={self.agreement:.2f}, votes={[vote.status for vote in self.votes]})"
