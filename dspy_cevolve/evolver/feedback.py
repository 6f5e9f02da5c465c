"""The examples that the evolver is shown: whole where they fit, and fewer of them before any is cut."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from .._util.text import clip
from .markup import escape_data

FEEDBACK_CHARS = 24_000  # all examples together
_SUMMARISED_EXAMPLES = 3
_REPEAT_CHARS = 120  # a longer value is written out once, and referred to afterwards
_VOTE_CHARS = 300  # of each answer in a group's vote

Fields = Mapping[str, str]  # each field's value as text


@dataclass(frozen=True)
class GroupView:
    """One group's vote on one example. The parent is the member called "this program"."""

    members: tuple[tuple[str, str, float], ...]  # name, output, score
    consensus: str
    score: float
    metric_score: float | None  # of the group, on the whole metric set


@dataclass(frozen=True)
class ExampleView:
    """The parent's rollout on one example, as text."""

    inputs: Fields
    expected: Fields
    output: Fields  # empty if the program raised an error
    score: float
    feedback: str = ""
    steps: tuple[tuple[str, Fields, Fields], ...] = ()  # predictor, inputs, outputs
    advice: tuple[tuple[str, str], ...] = ()  # predictor, the metric's feedback for it
    groups: tuple[GroupView, ...] = ()
    steps_summary: str = ""  # stands in for steps that are too long to show


def render(examples: Sequence[ExampleView], limit: int, summarise: Callable[[str], str]) -> str:
    """As many whole examples as fit in `limit` characters, failures first.

    If no failure fits even alone, long traces are summarised. If that does not help, one example is cut.
    """
    failures = [view for view in examples if view.score < 1] or list(examples)
    if not failures or any(len(_text([view])) <= limit for view in failures):
        return _pack(examples, limit)
    shortened = [_with_summary(view, limit, summarise) for view in failures[:_SUMMARISED_EXAMPLES]]
    return _pack(shortened, limit) or _cut(shortened[0], limit)


def _pack(examples: Sequence[ExampleView], limit: int) -> str:
    chosen: list[ExampleView] = []
    for view in sorted(examples, key=lambda view: view.score >= 1):
        if len(_text([*chosen, view])) <= limit:
            chosen.append(view)
    return _text(chosen)


def _with_summary(view: ExampleView, limit: int, summarise: Callable[[str], str]) -> ExampleView:
    trace = "\n".join(_Writer(limit, view.inputs).steps(view))
    if len(trace) <= limit // 2:
        return view
    summary = summarise(escape_data(clip(trace, limit)))
    return replace(view, steps=(), steps_summary=summary) if summary else view


def _cut(view: ExampleView, limit: int) -> str:
    """Every value gets the same allowance, the largest that fits, so a short one between long ones stays whole."""
    low, high = 20, limit
    while low < high:
        middle = (low + high + 1) // 2
        if len(_text([view], middle)) <= limit:
            low = middle
        else:
            high = middle - 1
    return clip(_text([view], low), limit)


def _text(examples: Sequence[ExampleView], value_chars: int | None = None) -> str:
    parts = []
    for position, view in enumerate(examples):
        first_inputs = examples[0].inputs if position else {}
        lines = _Writer(value_chars).example(view, first_inputs)
        parts += ["<example>", escape_data("\n".join(lines)), "</example>"]
    return "\n".join(parts)


class _Writer:
    """Writes the lines of one example, each long value once."""

    def __init__(self, value_chars: int | None, shown: Fields | None = None) -> None:
        self._value_chars = value_chars
        self._names = {value: name for name, value in (shown or {}).items()}

    def example(self, view: ExampleView, first_inputs: Fields) -> list[str]:
        inputs = dict(view.inputs)
        for name, value in view.inputs.items():
            if len(value) > _REPEAT_CHARS and first_inputs.get(name) == value:
                inputs[name] = "[as in the first example]"
                self._names[value] = name
        lines = [*self._fields(inputs), *self.steps(view)]
        if view.steps_summary:
            lines += ["The steps, summarised:", self._value(view.steps_summary)]
        # Unless it is told which is which, a mid-size model takes a wrong output for the right one.
        if view.expected and view.expected != view.output:
            lines.append("Expected: " + "\n".join(self._fields(view.expected)))
        output = "\n".join(self._fields(view.output)) or "none, as the program raised an error"
        lines.append(f"Output: {output}" if view.score > 0 else f"Wrong output: {output}")
        lines.append(f"Score: {view.score:.2f}")
        if view.feedback:
            lines.append(f"Feedback: {self._value(view.feedback)}")
        lines += [f"Feedback for {name}: {self._value(text)}" for name, text in view.advice if text != view.feedback]
        for number, group in enumerate(view.groups, 1):
            lines += self._group(number, group)
        return lines

    def steps(self, view: ExampleView) -> list[str]:
        lines = []
        for name, inputs, outputs in view.steps:
            lines += [f"{name} received:", *self._fields(inputs), f"{name} wrote:", *self._fields(outputs)]
        return lines

    def _fields(self, fields: Fields) -> list[str]:
        lines = []
        for name, value in fields.items():
            if len(value) > _REPEAT_CHARS and value in self._names:
                lines.append(f"{name}: [the same as {self._names[value]} above]")
            else:
                self._names[value] = name
                lines.append(f"{name}: {self._value(value)}" if name else self._value(value))
        return lines

    def _group(self, number: int, group: GroupView) -> list[str]:
        standing = "" if group.metric_score is None else f" (scores {group.metric_score:.2f} on the metric set)"
        lines = [f"Group {number}{standing}:"]
        for name, output, score in group.members:
            lines.append(f"  {name} answered {self._value(clip(output, _VOTE_CHARS))!r} (score {score:.2f})")
        lines.append(f"  consensus: {self._value(clip(group.consensus, _VOTE_CHARS))!r} (score {group.score:.2f})")
        return lines

    def _value(self, text: str) -> str:
        return text if self._value_chars is None else clip(text, self._value_chars)
