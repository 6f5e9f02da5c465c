"""The classifier in a vote: it reads an input's text, and costs no call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..text import Classifier


@dataclass(frozen=True)
class InputClassifier:
    """Its classes are the places of the plan's labels."""

    fields: list[str]  # the inputs that it reads
    model: Classifier

    def logprobs(self, inputs: Sequence[Mapping[str, Any]]) -> np.ndarray:
        """By row and label. Rounded, so that every machine makes the same choices."""
        return self.model.log_probabilities([text_of(one, self.fields) for one in inputs]).round(3)

    def dump(self) -> dict[str, Any]:
        return {"fields": self.fields, "model": self.model.dump()}

    @classmethod
    def load(cls, state: Mapping[str, Any]) -> "InputClassifier":
        return cls(list(map(str, state["fields"])), Classifier.load(state["model"]))


def text_fields(inputs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The inputs that hold text, and not the same text in every row."""
    names = [name for name in inputs[0] if all(isinstance(one.get(name), str | None) for one in inputs)]
    return sorted(name for name in names if any(one.get(name) != inputs[0][name] for one in inputs))


def text_of(inputs: Mapping[str, Any], fields: Sequence[str]) -> str:
    return "\n".join(text for name in fields if isinstance(text := inputs.get(name), str))
