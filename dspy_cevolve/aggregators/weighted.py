"""The answer with the most trust behind it wins."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, get_args

import dspy
import numpy as np

from .answers import answer_code
from .majority import Majority
from .rule import Fields, Predictions, given


class Weighted(Majority):
    """Weighs each member's answer by how often that member was right, class by class where answers are labels.

        Consensus([a, b, c], Weighted(fields=["label"])).calibrate(examples, metric)

    It picks among the answers that were given, and costs no call. An empty or invalid answer abstains. Before
    calibration, or with few examples, it is the majority. `key` is as for `Majority`.
    """

    name = "weighted"
    options = ()
    learns = True

    def __init__(self, fields: Fields = None, key: Callable[[Any], Any] | None = None) -> None:
        super().__init__(fields, key, ties="strongest", skip_empty=True)

    def vote(self, inputs: Mapping[str, Any], predictions: Predictions) -> Any:
        return predictions[self.choose(inputs, list(map(self.read, predictions)))]

    def decide(
        self, inputs: Mapping[str, Any], predictions: Sequence[dspy.Prediction], answers: Sequence[Hashable]
    ) -> dspy.Prediction:
        if self.trust is not None and len(answers) != self.trust.size:  # there is no telling whose answers these are
            return predictions[super().choose(inputs, answers)]
        return predictions[self.choose(inputs, answers)]

    def choose(self, inputs: Mapping[str, Any], answers: Sequence[Hashable]) -> int:
        if self.trust is None:
            return super().choose(inputs, answers)
        return int(self.trust.winners(np.array([_codes(answers)]))[0])

    def settled(self, answers: Sequence[Hashable], waiting: int) -> bool:
        if self.trust is None:
            return super().settled(answers, waiting)
        return self.trust.could_settle(_codes(answers), 0, waiting)

    def could_settle(self, answers: Sequence[Hashable], joining: int, waiting: int) -> bool:
        if self.trust is None:
            return super().could_settle(answers, joining, waiting)
        return self.trust.could_settle(_codes(answers), joining, waiting)

    def _counted(self, answers: Sequence[Hashable]) -> list[Hashable]:
        """Where the field's type admits None, that is an answer like any other."""
        annotations = [self.types.get(name) for name in self.fields or self.types]
        is_optional = any(type(None) in get_args(annotation) for annotation in annotations)
        return given(answers) if is_optional else super()._counted(answers)


def _codes(answers: Sequence[Hashable]) -> tuple[int, ...]:
    return tuple(map(answer_code, answers))
