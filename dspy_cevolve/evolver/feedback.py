"""What the evolver is told about a parent's rollouts, within a fixed size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .._util.text import clip

FEEDBACK_CHARS = 24_000  # all examples together
LONG_TRACE_CHARS = 4_000  # a longer trace is compressed by a model
COMPRESSOR_INPUT_CHARS = 24_000


@dataclass(frozen=True)
class GroupView:
    """One group's vote on one example. The parent is the member called "this program"."""

    members: tuple[tuple[str, str, float], ...]  # name, output, score
    consensus: str
    score: float
    metric_score: float | None  # of the group, on the whole metric set


@dataclass(frozen=True)
class ExampleView:
    inputs: str
    expected: str
    output: str
    score: float
    feedback: str
    steps: tuple[tuple[str, str, str], ...]  # predictor, inputs, outputs
    advice: tuple[tuple[str, str], ...]  # predictor, the metric's feedback for it
    groups: tuple[GroupView, ...] = ()


def render(examples: Sequence[ExampleView], compress: Callable[[str], str]) -> str:
    share = FEEDBACK_CHARS // max(1, len(examples))
    return "\n".join(f"<example>\n{clip(_example(view, share, compress), share)}\n</example>" for view in examples)


def _example(view: ExampleView, share: int, compress: Callable[[str], str]) -> str:
    part = share // 8
    lines = [f"Inputs:\n{clip(view.inputs, 2 * part)}"]
    if trace := _trace(view):
        if len(trace) > LONG_TRACE_CHARS:
            trace = f"The steps, summarised:\n{compress(clip(trace, COMPRESSOR_INPUT_CHARS))}"
        lines.append(clip(trace, min(LONG_TRACE_CHARS, 4 * part)))
    lines.append(f"Output:\n{clip(view.output, part)}")
    if view.expected:
        lines.append(f"Expected:\n{clip(view.expected, part)}")
    lines.append(f"Score: {view.score:.2f}")
    if view.feedback:
        lines.append(f"Feedback: {clip(view.feedback, part)}")
    lines += [f"Feedback for {name}: {clip(text, part)}" for name, text in view.advice if text != view.feedback]
    lines += [_group(number, group, part // 3) for number, group in enumerate(view.groups, 1)]
    return "\n".join(lines)


def _trace(view: ExampleView) -> str:
    return "\n".join(f"{name} received:\n{inputs}\n{name} wrote:\n{outputs}" for name, inputs, outputs in view.steps)


def _group(number: int, group: GroupView, limit: int) -> str:
    standing = "" if group.metric_score is None else f" (scores {group.metric_score:.2f} on the metric set)"
    lines = [f"Group {number}{standing}:"]
    lines += [f"  {name} answered {clip(output, limit)!r} (score {score:.2f})" for name, output, score in group.members]
    lines.append(f"  consensus: {clip(group.consensus, limit)!r} (score {group.score:.2f})")
    return "\n".join(lines)
