"""One run of a program on one example, and its score."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import dspy

from .._util.dspy_hooks import watched
from .._util.text import clip, show
from .._util.values import Unencodable, decode, encode
from ..errors import CEvolveError, VoteError
from ..lm.faults import redact
from ..lm.meter import JobAccount, JobCost
from ..program.invoke import call_program
from ..program.metric import Metric
from ..program.probabilities import LabelReader, label_logprobs, with_label_logprobs, without_token_scores

AnyOutcome = TypeVar("AnyOutcome", bound="Outcome")


@dataclass
class Outcome:
    """Filled in by `run` and then `grade`. A program or a metric that raises leaves its error here, and scores 0."""

    score: float = 0.0
    feedback: str = ""
    encoded: Any = None  # the prediction's fields; None if there is none, or they have no JSON form
    blame: str = ""  # for an error: "program", "format" or "metric"
    error: str = ""
    seconds: float = 0.0
    bill: JobCost = field(default_factory=JobCost)
    prediction: dspy.Prediction | None = None
    logprobs: list[float] | None = None  # of each of the reader's labels

    def run(self, program: Any, inputs: Mapping[str, Any], reader: LabelReader | None = None) -> None:
        """To be called inside `JobAccount.charging`."""
        try:
            self.prediction = call_program(program, inputs, reader=reader)
        except Exception as error:
            self.error = describe_error(error)
            self.blame = "format" if isinstance(error, dspy.AdapterParseError) else "program"
            return
        if logprobs := label_logprobs(self.prediction):
            self.logprobs = list(logprobs)
        try:
            self.encoded = encode(without_token_scores(self.prediction))
        except Unencodable:
            self.encoded = None

    def grade(
        self, metric: Metric, example: dspy.Example, account: JobAccount, scope: str, read: set[str] | None = None
    ) -> None:
        """A judge's requests in one `scope` are paid for once, whichever program gave the answer.

        The names of the fields that the metric reads are added to `read`.
        """
        if self.prediction is None:
            return
        prediction = self.prediction if read is None else watched(self.prediction, read)
        try:
            with account.charging("judge", scope, shared=True, trace=None):
                grade = metric.grade(example, prediction)
        except Exception as error:
            self.blame, self.error = "metric", describe_error(error)
        else:
            self.score, self.feedback = grade.score, grade.feedback

    def dump(self) -> dict[str, Any]:
        data = {name: value for name, value in vars(self).items() if name != "prediction" and value}
        return {**data, "encoded": self.encoded, "bill": self.bill.dump()}

    @classmethod
    def load(cls: type[AnyOutcome], data: dict[str, Any]) -> AnyOutcome:
        """Without a prediction if the stored one cannot be rebuilt; see `whole`."""
        outcome = cls(**{**data, "bill": JobCost.load(data["bill"])})
        if outcome.encoded is not None:
            try:
                outcome.prediction = with_label_logprobs(dspy.Prediction(decode(outcome.encoded)), outcome.logprobs)
            except Unencodable:
                outcome.encoded = None
        return outcome

    @property
    def whole(self) -> bool:
        return self.prediction is not None or self.blame in ("program", "format")


def describe_error(error: Exception) -> str:
    """For an error that costs one example its score. One of ours would recur on every example, so it is raised."""
    if isinstance(error, CEvolveError) and not isinstance(error, VoteError):
        raise error
    cause = (isinstance(error, VoteError) and error.__cause__) or error
    return clip(redact(show(f"{type(cause).__name__}: {cause}"), dspy.settings.lm), 1_000)
