"""How long a request and its reply may be."""

from dataclasses import dataclass, replace

REPLY_TOKENS = 4_096  # room for an instruction of the default length, and for some reasoning before it
MOST_REPLY_TOKENS = 32_768
_CHARS_PER_TOKEN = 3  # fewer than in English prose, to be safe


@dataclass(frozen=True)
class Limits:
    """What one draft starts from. None means no limit."""

    request_chars: int | None = None
    reply_tokens: int | None = None
    most_reply_tokens: int = MOST_REPLY_TOKENS  # to which `reply_tokens` may grow after a reply was cut off

    def within_context(self, tokens: int) -> "Limits":
        """For a model whose context is known: the reply gets up to a quarter of it."""
        reply_tokens = min(self.reply_tokens or tokens, tokens // 4)
        request_chars = (tokens - reply_tokens) * _CHARS_PER_TOKEN
        return Limits(request_chars, reply_tokens, min(self.most_reply_tokens, tokens // 2))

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
