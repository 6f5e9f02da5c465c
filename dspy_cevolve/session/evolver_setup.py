"""What the evolver of a run is told about the task, and how much room it gets."""

from collections.abc import Mapping
from typing import Any

from .._util.text import clip
from ..errors import ConfigError
from ..evolver.guards import holds, placeholders
from ..evolver.limits import MOST_REPLY_TOKENS, REPLY_TOKENS, Limits
from ..evolver.request import TaskView
from ..lm.pricing import Pricing, max_tokens_of
from ..program.describe import describe_fields, describe_tools, visible_signatures
from ..program.template import ProgramTemplate
from .data import Data
from .options import Options

_RESERVED_SHARE = 0.05  # of a cap on tokens or dollars, which the room that we add to one reply may reserve
_FEWEST_REPLY_TOKENS = 512


def describe_task(options: Options, template: ProgramTemplate, data: Data) -> TaskView:
    signatures = visible_signatures(template.program)
    return TaskView(
        description=options.task_description or _default_description(list(signatures.values())[-1], data),
        signatures={name: signature.signature for name, signature in signatures.items()},
        fields={name: describe_fields(signature) for name, signature in signatures.items()},
        tools=describe_tools(template.program),
        guidance=options.guidance or "",
    )


def protected_text(options: Options, template: ProgramTemplate) -> list[str]:
    """What children must keep: the text that the user names, and every placeholder in the seed."""
    group = template.initial_group
    for number, member in enumerate(group):
        for text in options.protected:
            if not any(holds(instruction, text) for instruction in template.instructions(member).values()):
                owner = "the program" if len(group) == 1 else f"members[{number}] of the ensemble"
                raise ConfigError(
                    f"The protected text {clip(text, 200)!r} is in no instruction of {owner}. Copy it word for word, "
                    "or add it to the instruction first."
                )
    found = [one for member in group for instruction in member.instructions for one in placeholders(instruction)]
    return [*options.protected, *found]


def evolver_limits(lm: Any, pricing: Pricing, caps: Mapping[str, float], *, is_task_model: bool) -> Limits:
    """A task model's `max_tokens` was chosen for its answers, so as the evolver it gets more."""
    most = MOST_REPLY_TOKENS
    if pricing.reserves:
        per_token = pricing.ceiling(lm, 0, 1)
        for name in ("tokens", "dollars"):
            if name in caps and getattr(per_token, name):
                most = min(most, int(_RESERVED_SHARE * caps[name] / getattr(per_token, name)))
        most = max(most, _FEWEST_REPLY_TOKENS)
    reply_tokens = max_tokens_of(lm)
    if is_task_model and reply_tokens is not None:
        reply_tokens = max(reply_tokens, min(REPLY_TOKENS, most))
    limits = Limits(reply_tokens=reply_tokens, most_reply_tokens=most)
    context = getattr(lm, "context", None)
    return limits.within_context(context) if isinstance(context, int) else limits


def _default_description(last_signature: Any, data: Data) -> str:
    example, names = data.feedback[0], last_signature.output_fields
    outputs = [name for name in names if name in example.labels()] or [name for name in names if name != "reasoning"]
    text = f"Given {', '.join(example.inputs().keys())}, produce {', '.join(outputs)}."
    classes = data.answers
    is_listed = all(f'"{name}"' in describe_fields(last_signature) for name in classes)
    if not is_listed and 1 < len(classes) <= 30 and sum(map(len, classes)) <= 600:
        text += f" The expected answers include: {', '.join(classes)}."
    return text
