"""What is asked of a model too small to write edit blocks. Its reply is begun for it, and read as an edit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from .._util.text import clip
from .feedback import ExampleView
from .request import Parent

REWRITE_TOKENS, RULE_TOKENS = 100, 32
_MISTAKES, _LINE_CHARS = 3, 200
_FULL_STOP = re.compile(r"(?<!\.\w)\.(?:\s|$)")  # not that of "e.g."
_OPENINGS = ("The answer is {} when", "The answer is {} if it is about", "Choose {} for")


@dataclass(frozen=True)
class RewriteRequest:
    """A whole new instruction."""

    text: str
    shown: str
    opening: str = "```\n"
    stop: tuple[str, ...] = ("```",)
    max_tokens: int = REWRITE_TOKENS

    def reply(self, written: str, *, cut_off: bool) -> str:
        closing = "" if cut_off else "\n```"
        return f"```\n{written.partition('```')[0].strip()}{closing}"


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
    task: str, parent: Parent, examples: Sequence[ExampleView], answers: Sequence[str], serial: int
) -> RewriteRequest | ClassRuleRequest:
    """`answers` has each example's class, where that is what the program outputs, and else ""."""
    pairs = list(zip(examples, answers, strict=True))
    mistakes = [(view, answer) for view, answer in pairs if view.score < 1] or pairs
    instruction = parent.instructions[parent.focus]
    if len(parent.fields) == 1 and (wanted := mistakes[serial % len(mistakes)][1]):
        views = [view for view, answer in pairs if answer == wanted][:_MISTAKES]
        shown, name = "\n".join(f"- {_line(view.inputs)}" for view in views), _line(wanted)
        text = (
            f"{instruction.splitlines()[0]}\n\nThe right answer to each of these is {name}:\n{shown}\n\n"
            f"Write one short, general rule that says when the answer is {name}."
        )
        return ClassRuleRequest(text, shown, _OPENINGS[serial // 3 % len(_OPENINGS)].format(name))
    shown = "\n".join(
        f"- {_line(view.inputs)} -> gave {_line(view.output)}; wanted {_line(view.expected or view.feedback)}"
        for view, _ in mistakes[:_MISTAKES]
    )
    text = (
        f"{task}\n\nThis instruction is given to a model:\n{instruction}\n\nThe model made these mistakes:\n{shown}\n\n"
        "Write a clearer instruction for the same task, in one to three sentences. Do not repeat the examples."
    )
    return RewriteRequest(text, shown)


def _line(text: str) -> str:
    return clip(" ".join(text.split()), _LINE_CHARS)
