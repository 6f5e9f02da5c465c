"""The text that is most like the others wins."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import dspy

from .answers import medoid
from .rule import Rule


class Medoid(Rule):
    """The answer with the greatest word overlap (Jaccard) with the others. It needs no model.

    Medoid(fields=["summary"])
    """

    name = "medoid"
    returns_member = True

    def decide(
        self, inputs: Mapping[str, Any], predictions: Sequence[dspy.Prediction], answers: Sequence[Hashable]
    ) -> dspy.Prediction:
        return predictions[medoid(answers)]
