"""What is asked of a model too small for the full request. Its reply is begun for it, and read as an edit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from .._util.text import clip, show_fields
from .feedback import ExampleView, Fields
from .guards import holds
from .markup import escape_data
from .request import EditRequest

REWRITE_TOKENS = 100
RULE_TOKENS = 32
_MISTAKES = 3
_LINE_CHARS = 200
_FULL_STOP = re.compile(r"(?<!\.\w)\.(?:\s|$)")  # not that of "e.g."
_OPENINGS = ("The answer is {} when", "The answer is {} if it is about", "Choose {} for")


@dataclass(frozen=True)
class RewriteRequest:
    """A whole new instruction."""

    text: str
    shown: str
    kept_lines: tuple[str, ...] = ()  # the parent's lines with protected text, which such a model would lose
    opening: str = "```\n"
    stop: tuple[str, ...] = ("```",)
    max_tokens: int = REWRITE_TOKENS

    def reply(self, written: str, *, cut_off: bool) -> str:
        closing = "" if cut_off else "\n```"
        text = written.partition("```")[0].strip()
        restored = [line for line in self.kept_lines if not holds(text, line)]
        return "\n".join(["```", text, *restored]) + closing


@dataclass(frozen=True)
class ClassRuleRequest:
    """One more sentence, on when a class is the answer."""

    text: str
    shown: str
    opening: str
    stop: tuple[str, ...] = ("\n",)
    max_tokens: int = RULE_TOKENS

    def reply(self, written: str, *, cut_off: bool) -> str:
        """A sentence that was cut off ends at its last comma."""
        sentence, *rest = _FULL_STOP.split(written, maxsplit=1)
        ending = " ".join((sentence.rpartition(",")[0] if cut_off and not rest else sentence).split()).rstrip(":,")
        return f"<<<<<<< SEARCH\n=======\n{self.opening} {ending}.\n>>>>>>> REPLACE" if ending else ""


def small_request(
    request: EditRequest, examples: Sequence[ExampleView], answers: Sequence[str], serial: int
) -> RewriteRequest | ClassRuleRequest:
    """`answers` has each example's class, where that is what the program outputs, and else ""."""
    pairs = list(zip(examples, answers, strict=True))
    mistakes = [(view, answer) for view, answer in pairs if view.score < 1] or pairs
    task, instruction = request.task, request.parent.instructions[request.parent.focus]
    guidance = f" {task.guidance}" if task.guidance else ""
    wanted = mistakes[serial % len(mistakes)][1] if mistakes else ""
    if len(task.signatures) == 1 and wanted:
        views = [view for view, answer in pairs if answer == wanted][:_MISTAKES]
        shown, name = "\n".join(f"- {_line(view.inputs)}" for view in views), _line(wanted)
        text = (
            f"{instruction.splitlines()[0]}\n\nThe right answer to each of these is {name}:\n{shown}\n\n"
            f"Write one short, general rule that says when the answer is {name}.{guidance}"
        )
        return ClassRuleRequest(text, shown, _OPENINGS[serial // 3 % len(_OPENINGS)].format(name))
    shown = "\n".join(
        f"- {_line(view.inputs)} -> gave {_line(view.output) or 'nothing'}; "
        f"wanted {_line(view.expected or view.feedback)}"
        for view, _ in mistakes[:_MISTAKES]
    )
    text = (
        f"{task.description}\n\nThis instruction is given to a model:\n{instruction}\n\n"
        f"The model made these mistakes:\n{shown}\n\n"
        "Write a clearer instruction for the same task, in one to three sentences. "
        f"Do not repeat the examples.{guidance}"
    )
    return RewriteRequest(text, shown, _kept_lines(instruction, request.kept))


def _kept_lines(instruction: str, kept: Sequence[str]) -> tuple[str, ...]:
    lines = [next((line for line in instruction.splitlines() if holds(line, text)), text) for text in kept]
    return tuple(dict.fromkeys(lines))


def _line(value: str | Fields) -> str:
    text = value if isinstance(value, str) else show_fields(value)
    return escape_data(clip(" ".join(text.split()), _LINE_CHARS))
