"""A model picks the most representative answer."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import dspy

from .answers import lots, medoid
from .asking import ask, check_lm, request, show
from .rule import Fields, Rule

_QUESTION = (
    "Which candidate is the most representative: the one that agrees best with the others and fits the input? "
    "Reply with its number only, from 1 to {count}."
)


class Select(Rule):
    """Unless a majority agrees, one request to `lm` (default: the configured LM) picks an answer.

        Select(fields=["answer"], lm=dspy.LM("openai/gpt-4.1-mini"))

    The order shown depends only on `seed`, the input and the answers. An unusable reply falls back to `Medoid`.
    """

    name = "select"
    options = ("seed",)
    uses_model = True
    returns_member = True

    def __init__(self, fields: Fields = None, lm: Any = None, seed: int = 0) -> None:
        super().__init__(fields)
        self.lm, self.seed = check_lm(lm), seed

    def decide(
        self, inputs: Mapping[str, Any], predictions: Sequence[dspy.Prediction], answers: Sequence[Hashable]
    ) -> dspy.Prediction:
        shown = [answers.index(answer) for answer in sorted(answers, key=lots(self.seed, inputs))]
        texts = [self._text(predictions[index]) for index in shown]
        reply = ask(self.lm, request(inputs, texts, _QUESTION.format(count=len(shown))))
        number = _picked(reply)
        return predictions[shown[number - 1] if 1 <= number <= len(shown) else medoid(answers)]

    def _text(self, prediction: dspy.Prediction) -> str:
        return "\n".join(f"{name}: {show(prediction.get(name))}" for name in self.names(prediction))


def _picked(reply: str) -> int:
    """The one number that the whole reply, or its last or first line, names; 0 if there is none."""
    lines = reply.splitlines() or [""]
    for text in (reply, lines[-1], lines[0]):
        numbers = set(re.findall(r"(?<![\w.-])[0-9]{1,3}(?!\w|\.[0-9])", text))
        if len(numbers) == 1:
            return int(numbers.pop())
    return 0
