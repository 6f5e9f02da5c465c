"""The request that `Select` and `Summary` send to a model."""

import html
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import dspy

from .._util import text
from .._util.text import without_thinking
from ..errors import ConfigError
from ..lm.faults import classify
from ..lm.retrying import retrying

logger = logging.getLogger(__name__)

MAX_CHARS = 6000  # of each input and each answer
_OUR_TAG = re.compile(r"</?(?:input|candidate)\b", re.IGNORECASE)


def check_lm(lm: Any) -> Any:
    if lm is not None and not isinstance(lm, dspy.BaseLM):
        raise ConfigError(f"The aggregator's lm must be a dspy.LM, such as dspy.LM('openai/...'); got {lm!r}.")
    return lm


def request(inputs: Mapping[str, Any], candidates: Sequence[str], question: str) -> str:
    lines = ["Several solvers were given the same input. Their candidate answers follow it.", "", "<input>"]
    lines += [*(f"{name}: {show(value)}" for name, value in inputs.items()), "</input>", ""]
    for number, candidate in enumerate(candidates, 1):
        lines += [f'<candidate number="{number}">', candidate, "</candidate>"]
    return "\n".join([*lines, "", question])


def show(value: Any) -> str:
    """A value as text that holds no media and cannot close the tag around it."""
    return _OUR_TAG.sub(lambda tag: html.escape(tag[0]), text.clip(text.show(value), MAX_CHARS))


def ask(lm: Any, prompt: str) -> str:
    """The reply without its thinking; empty if the model refuses this one request. Other faults propagate."""
    lm = lm or dspy.settings.lm
    if lm is None:
        raise ConfigError(
            "This aggregator needs a model. Give it one, as in Select(lm=...), call dspy.configure(lm=...), "
            'or use aggregator="medoid".'
        )
    try:
        with retrying():
            outputs = lm(prompt)
    except dspy.LMInvalidRequestError as error:
        if classify(error, lm).kind == "fatal":
            raise
        logger.warning("The aggregator's model refused a request, so word overlap decides: %s", error)
        return ""
    reply = outputs[0] if outputs else None
    answer = (reply.get("text") if isinstance(reply, dict) else reply) or ""
    return without_thinking(answer).strip()
