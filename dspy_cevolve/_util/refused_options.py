"""A request whose options a server refuses is sent again without them, and the process remembers that for the model.

Only changes that leave the answer and its length limit as they are may be made, so any other refusal stands.
"""

import logging
import re
import weakref
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import dspy
from dspy import lm15

logger = logging.getLogger(__name__)

FEW_LOGPROBS = 5
_DOUBTS = 3  # of a model that has answered a request for token probabilities
_REFUSALS = (400, 403, 404, 422)
# DSPy's route for OpenAI sends the reply limit as `max_completion_tokens`, and that for vLLM as `max_tokens`.
_OTHER_ROUTE = {"openai": "hosted_vllm", "hosted_vllm": "openai"}


class Change(Enum):
    OTHER_LIMIT_NAME = "with the other name for the reply limit"
    FEWER_LOGPROBS = "for fewer token probabilities"
    NO_LOGPROBS = "without token probabilities"


@dataclass
class _Known:
    """What one model's replies have shown."""

    needs: frozenset[Change] = frozenset()
    doubts: int = 1  # so many requests must yet be mended by a guess before it is believed


_models: dict[tuple[Any, ...], _Known] = {}


class Negotiation:
    """The attempts at one request. A change is remembered only once a request with it has been answered."""

    def __init__(self, lm: dspy.BaseLM, request: lm15.Request) -> None:
        self._lm, self._request = lm, request
        self._known = _known_of(lm)
        self._changes: frozenset[Change] = frozenset()
        self.guessed = False  # the last change was for a refusal that named no option

    def next_request(self) -> lm15.Request:
        self._changes |= self._known.needs
        request, logprobs = self._request, self._request.config.logprobs
        if logprobs is not None and Change.NO_LOGPROBS in self._changes:
            request = replace(request, config=replace(request.config, logprobs=None))
        elif logprobs is not None and Change.FEWER_LOGPROBS in self._changes:
            request = replace(request, config=replace(request.config, logprobs=min(logprobs, FEW_LOGPROBS)))
        if Change.OTHER_LIMIT_NAME in self._changes and (route := self._other_route()):
            request = replace(request, model=route)
        return request

    def try_again(self, error: Exception, status: int | None, words: str, *, may_guess: bool) -> bool:
        """Whether a change may mend this failure. The server's `words` must name the option, unless `may_guess`."""
        if isinstance(error, dspy.ContextWindowExceededError):
            return False
        refused = status in _REFUSALS or isinstance(error, dspy.LMInvalidRequestError | dspy.LMUnsupportedFeatureError)
        logprobs, named = self._request.config.logprobs, bool(re.search(r"log.?prob", words, re.IGNORECASE))
        capped = re.search(rf"logprobs.*\b{FEW_LOGPROBS}\b", words)
        may_help = {
            Change.OTHER_LIMIT_NAME: refused and "max_completion_tokens" in words and self._other_route(),
            Change.FEWER_LOGPROBS: refused and capped and (logprobs or 0) > FEW_LOGPROBS,
            Change.NO_LOGPROBS: logprobs is not None and (named or (refused and may_guess)),
        }
        for change, helps in may_help.items():
            if helps and change not in self._changes:
                self._changes |= {change}
                self.guessed = change is Change.NO_LOGPROBS and not named
                return True
        return False

    def answered(self) -> None:
        known, learnt = self._known, self._changes - self._known.needs
        if self._request.config.logprobs is not None and Change.NO_LOGPROBS not in self._changes:
            known.doubts = _DOUBTS
        elif self.guessed:  # that refusal may have been chance
            known.doubts -= 1
            if known.doubts > 0:
                learnt -= {Change.NO_LOGPROBS}
        for change in learnt:
            logger.info("%s refused an option, and is now asked %s.", self._lm.model, change.value)
            known.needs |= {change}

    def _other_route(self) -> str | None:
        """Only for an LM with its own address and key, since each route has other defaults for both."""
        lm, (route, _, model_id) = self._lm, self._request.model.partition("/")
        if route in _OTHER_ROUTE and lm.model_type == "chat" and lm.kwargs.get("api_base") and lm.kwargs.get("api_key"):
            return f"{_OTHER_ROUTE[route]}/{model_id}"
        return None


def _known_of(lm: dspy.BaseLM) -> _Known:
    """Copies of an LM share it. Two engines under one model name do not."""
    custom = not isinstance(lm.engine, str)
    key = lm.model, lm.kwargs.get("api_base"), id(lm.engine) if custom else None
    if key not in _models and custom:
        with suppress(TypeError):  # not every object can be watched
            weakref.finalize(lm.engine, _models.pop, key, None)
    return _models.setdefault(key, _Known())
