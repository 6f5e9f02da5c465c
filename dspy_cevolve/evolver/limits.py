"""How long a request and its reply may be and which form is asked for, as a run learns that of its evolver."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

REPLY_TOKENS = 4_096  # room for an instruction of the default length, and for some reasoning before it
MOST_REPLY_TOKENS = 32_768
_CHARS_PER_TOKEN = 3  # fewer than in English prose, to be safe
_RECENT_DRAFTS, _MISSES = 4, 3  # that many replies without usable blocks switch a run to whole instructions


@dataclass(frozen=True)
class Limits:
    """What one draft starts from. None means no limit."""

    request_chars: int | None = None
    reply_tokens: int | None = None
    most_reply_tokens: int = MOST_REPLY_TOKENS  # to which `reply_tokens` may grow after a reply was cut off
    rewrite: bool = False

    def within_context(self, tokens: int) -> "Limits":
        """For a model whose context is known: the reply gets up to a quarter of it."""
        reply_tokens = min(self.reply_tokens or tokens, tokens // 4)
        request_chars = (tokens - reply_tokens) * _CHARS_PER_TOKEN
        return Limits(request_chars, reply_tokens, min(self.most_reply_tokens, tokens // 2), self.rewrite)

    def after_refusal(self, request_chars: int) -> "Limits":
        """The reply's room counts towards the context too, and towards a limit on tokens per minute."""
        reply_tokens = self.reply_tokens
        if reply_tokens is not None and reply_tokens > REPLY_TOKENS // 4:
            reply_tokens //= 2
        return replace(self, request_chars=request_chars // 2, reply_tokens=reply_tokens)

    def after_cut_off(self) -> "Limits":
        if self.reply_tokens is None or self.reply_tokens >= self.most_reply_tokens:
            return self
        return replace(self, reply_tokens=min(max(4 * self.reply_tokens, REPLY_TOKENS), self.most_reply_tokens))


class LimitTracker:
    """Carries over to later drafts what earlier ones had to change.

    It is told of drafts in the order in which the search collects them, so a replay goes through the same limits.
    """

    def __init__(self, limits: Limits, *, may_switch: bool) -> None:
        self.limits = limits
        self._may_switch = may_switch
        self._misses: deque[bool] = deque(maxlen=_RECENT_DRAFTS)
        self._was_shortened = False

    def learn(self, adjustments: Mapping[str, Any]) -> None:
        """`adjustments` are those of a draft, as stored with it."""
        if "missed_blocks" in adjustments:
            self._misses.append(adjustments["missed_blocks"])
            if self._may_switch and sum(self._misses) >= _MISSES:
                self.limits = replace(self.limits, rewrite=True)
        if "reply_tokens" in adjustments:
            self.limits = replace(self.limits, reply_tokens=adjustments["reply_tokens"])
        shortened = adjustments.get("shortened")
        if shortened and self._was_shortened:  # one refusal may have been about an example's content
            self.limits = replace(self.limits, **shortened)
        self._was_shortened = bool(shortened)
