"""The texts sent to the evolver and to the compressor.

What the children of one parent have in common comes first, so that a provider's prompt cache can serve it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .markup import escape_data, escape_instruction

_ROLE = "You improve the instructions of a program that calls a language model."
_EXAMPLES = "How the program did on some examples, with scores from 0 to 1:"
_VOTING = (
    "This program is one member of a group that answers by vote. What counts is the score of the consensus: make it "
    "right where its vote decides the result or where the whole group fails, without losing what it gets right now."
)
_IMPROVE = "Work out why the program lost points, and improve the instruction of {focus}."
_CONTENT = """\
The model that follows it will not see these examples, so write down what they teach: the task's conventions, such as \
what each allowed value covers and how to tell confused ones apart; facts about the domain that the model lacked; and \
a method. Keep what works, and say each thing once. Describe kinds of input in your own words, and never quote the \
examples."""
_GUIDANCE = "The program's author asks this of every instruction:"
_KEEP = "These parts of the instruction must stay in it, word for word:"
_LIMIT = "An instruction may have at most {limit:,} characters."
_REWRITE = "Reply with the whole new instruction between <new_instruction> and </new_instruction>, and nothing else."
_BLOCKS = """Reply with one or more edit blocks in exactly this form:

<<<<<<< SEARCH
text copied from an instruction
=======
the text that takes its place
>>>>>>> REPLACE

Leave the search text empty to add to the end of the instruction. If you cannot write blocks, give the whole new \
instruction between <new_instruction> and </new_instruction>."""
_NAMING = "Put the predictor's name alone on the line before each block. Edit another one only if the fault lies there."
_RETRY = "Your last reply could not be used."


@dataclass(frozen=True)
class TaskView:
    """What is the same in every request of a run."""

    description: str
    signatures: Mapping[str, str]  # every predictor's, as "inputs -> outputs"
    fields: Mapping[str, str]  # every predictor's descriptions, allowed values and schemas
    tools: Sequence[str] = ()
    guidance: str = ""


@dataclass(frozen=True)
class Parent:
    """The individual to improve, and what is known of it."""

    instructions: Mapping[str, str]  # the editable ones
    focus: str
    errors: str = ""  # its score so far, and a summary of its errors


@dataclass(frozen=True)
class EditRequest:
    """A request to the evolver, apart from its examples."""

    task: TaskView
    parent: Parent
    kept: Sequence[str]  # text that the child must still hold
    max_chars: int
    voting: bool = False
    angle: str = ""

    def text(self, examples: str, *, rewrite: bool, minimal: bool = False) -> str:
        """`minimal` leaves out all that the evolver can do without, for a model with little room."""
        task, parent = self.task, self.parent
        sections = [_ROLE, f"The task:\n{escape_data(task.description)}", self._program(minimal)]
        if not minimal:
            sections.append(escape_data(parent.errors))
        sections += [f"{_EXAMPLES}\n<feedback>\n{examples}\n</feedback>", self._ask()]
        if task.guidance:
            sections.append(f"{_GUIDANCE}\n{task.guidance}")
        if self.kept:
            sections.append("\n".join([_KEEP, *(f"- {escape_instruction(text)}" for text in self.kept)]))
        reply_form = [_LIMIT.format(limit=self.max_chars), _REWRITE if rewrite else _BLOCKS]
        if not rewrite and len(parent.instructions) > 1:
            reply_form.append(_NAMING)
        return "\n\n".join(filter(None, [*sections, " ".join(reply_form)]))

    def _program(self, minimal: bool) -> str:
        lines = ["The program:"]
        for name, signature in self.task.signatures.items():
            lines.append(f"Predictor {name}: {signature}")
            if self.task.fields[name] and not minimal:
                lines.append(escape_data(self.task.fields[name]))
            if name in self.parent.instructions:
                instruction = escape_instruction(self.parent.instructions[name])
                lines.append(f'<instruction predictor="{name}">\n{instruction}\n</instruction>')
            else:
                lines.append("Its instruction is fixed.")
        if self.task.tools and not minimal:
            lines += ["The tools that it can call:", *(f"- {escape_data(tool)}" for tool in self.task.tools)]
        return "\n".join(lines)

    def _ask(self) -> str:
        goal = _IMPROVE.format(focus=self.parent.focus)
        return " ".join(filter(None, [_VOTING if self.voting else "", goal, _CONTENT, self.angle]))


def retry_request(request: str, problem: str) -> str:
    return f"{request}\n\n{_RETRY} {problem} Try again."


def compress_request(trace: str) -> str:
    return (
        "Below are the steps that a program took on one example. Summarise them in at most 250 words for someone who "
        "has to find what went wrong. For each step keep its name, what it was given that mattered, and what it "
        f"wrote. Keep titles, queries and answers exactly.\n\n<steps>\n{trace}\n</steps>"
    )
