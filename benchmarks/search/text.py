"""Turns the requests of DSPy and of each optimizer into calls on a world, and the results back into replies."""

import json
import re
import threading
from collections import Counter

from ..server import Body, messages_of
from .world import Shown, World, lines_of, stable_hash

QUESTION = re.compile(r"\[q(\d+)\]")
OBJECTIVE = "your objective is:"
RIGHT = "Right."


def feedback_text(answer: str, gold: str) -> str:
    return RIGHT if answer == gold else f"Wrong: the answer is {gold}."


class Models:
    """The task model and the evolver of one run. The same `world.propose` answers every optimizer.

    Demos in a request are ignored. A request that is sent again gets a new draw, as from a model that
    samples; the task model does so only at a temperature above 0.
    """

    def __init__(self, world: World) -> None:
        self.world = world
        self._seen: Counter[int] = Counter()
        self._lock = threading.Lock()

    def reply(self, body: Body) -> str:
        messages = messages_of(body)
        system = messages[0][1] if messages[0][0] in ("system", "developer") else ""
        asked = [text for role, text in messages if role == "user"]
        outputs = re.findall(r"\d\. `(\w+)`", system.partition("Your output fields are:")[2].partition(OBJECTIVE)[0])
        if outputs == ["answer"]:
            return self._task(system, asked[-1], sampled=bool(body.get("temperature")))
        nonce = self._nonce(messages, body.get("seed"))
        if outputs == ["new_instruction"]:
            return self._gepa(asked[-1], nonce)
        return self._cevolve(asked[0], nonce)

    def _nonce(self, *request: object) -> tuple[int, int]:
        key = stable_hash(*request)
        with self._lock:
            self._seen[key] += 1
            return key, self._seen[key]

    def _task(self, system: str, request: str, sampled: bool) -> str:
        question = self.world.questions[int(QUESTION.findall(request)[0])]
        sample = self._nonce(system, request)[1] if sampled else 0
        return _tagged("answer", self.world.answer(system.partition(OBJECTIVE)[2], question, sample))

    def _gepa(self, request: str, nonce: object) -> str:
        instruction = _between(request, "[[ ## current_instruction ## ]]\n", "\n\n[[ ## ")
        examples = json.loads(_between(request, "[[ ## examples_with_feedback ## ]]\n", "\n"))
        shown = self._shown([(example["Inputs"]["question"], example["Feedback"] == RIGHT) for example in examples])
        return json.dumps({"new_instruction": self.world.propose(instruction, shown, nonce)})

    def _cevolve(self, request: str, nonce: object) -> str:
        instruction = _between(request, r'<instruction predictor="', "\n</instruction>").partition("\n")[2]
        examples = re.findall(r"<example\b.*?</example>", request, re.DOTALL)
        shown = self._shown([(text, float(re.findall(r"(?m)^Score: (\d\.\d+)", text)[0]) == 1) for text in examples])
        proposed = self.world.propose(instruction, shown, nonce)
        asks_for_blocks = "<<<<<<< SEARCH" in request
        return edit_block(instruction, proposed) if asks_for_blocks else _tagged("new_instruction", proposed)

    def _shown(self, examples: list[tuple[str, bool]]) -> Shown:
        return [(self.world.questions[int(QUESTION.findall(text)[0])], right) for text, right in examples]


def edit_block(old: str, new: str) -> str:
    """One SEARCH/REPLACE block over the lines that differ. An empty search appends."""
    before, after = list(lines_of(old)), list(lines_of(new))
    while before and after and before[0] == after[0]:
        del before[0], after[0]
    while before and after and before[-1] == after[-1]:
        del before[-1], after[-1]
    return "\n".join(["<<<<<<< SEARCH", *before, "=======", *after, ">>>>>>> REPLACE"])


def _tagged(name: str, text: str) -> str:
    return f"<{name}>\n{text}\n</{name}>"


def _between(text: str, start: str, end: str) -> str:
    if start not in text:
        raise ValueError(f"The request has no {start!r}: {text[:200]!r}")
    return text.partition(start)[2].partition(end)[0]
