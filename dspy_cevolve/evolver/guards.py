"""Children that are refused however well they would score."""

from collections import Counter
from collections.abc import Mapping, Sequence

import dspy

from .._util.text import show
from .edits import Unusable

_SNIPPET = 100  # characters from the start of an input that count as a copy of it
_TELLING = 20  # an input this long is no coincidence
_SHORT_COPIES = 3


class Guards:
    def __init__(self, feedback_set: Sequence[dspy.Example], max_chars: int) -> None:
        self._max_chars = max_chars
        self._inputs = [
            {_plain(show(value))[:_SNIPPET] for value in example.inputs().values()} for example in feedback_set
        ]
        # An input that most examples share, such as a list of options, is part of the task and not of the data.
        counts = Counter(text for inputs in self._inputs for text in inputs)
        self._common = {text for text, count in counts.items() if count > max(1, len(feedback_set) / 2)}

    def check(self, before: Mapping[str, str], after: Mapping[str, str], shown: Sequence[int]) -> None:
        for name, text in after.items():
            if len(text) > self._max_chars:
                raise Unusable(
                    f"The instruction of {name} would have {len(text):,} characters, and the limit is "
                    f"{self._max_chars:,} (max_instruction_chars). Make it shorter."
                )
        old, new = _plain(" ".join(before.values())), _plain(" ".join(after.values()))
        inputs = set().union(*(self._inputs[example] for example in shown)) - self._common
        copies = [text for text in inputs if " " in text and text in new and text not in old]
        if len(copies) >= _SHORT_COPIES or any(len(text) >= _TELLING for text in copies):
            raise Unusable("The edit copies inputs from the examples. State the general rule instead.")


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
