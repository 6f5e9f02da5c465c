"""Log-probabilities of a reply that the engine has steered. llama.cpp gives those from before the grammar."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dspy import lm15

CANDIDATES = 256  # tokens among which to look for the allowed ones, which a small model may rank low


def written(text: str) -> tuple[lm15.TokenLogprob, ...]:
    """Text that the engine wrote, as one certain token."""
    return (lm15.TokenLogprob(text, 0.0),) if text else ()


def among_choices(tokens: Sequence[lm15.TokenLogprob], choices: Sequence[str]) -> tuple[lm15.TokenLogprob, ...]:
    """The tokens that spell one of the choices, each renormalised over those that were allowed in its place."""
    rests, scored = [choice.encode() for choice in choices], []
    for token in tokens:
        piece = bytes(token.bytes or ())
        is_listed = any(other.bytes == token.bytes for other in token.top)
        if not (is_listed or piece.isascii()):
            return ()  # llama.cpp gives a character of several tokens the score of the last alone
        allowed = [other for other in token.top if _is_allowed(bytes(other.bytes or ()), rests)]
        # Allowed tokens that are not listed together get as much as the least likely that is.
        least = min(one.logprob for one in (token, *token.top))
        logprobs = [least, *(other.logprob for other in allowed), *([] if is_listed else [token.logprob])]
        most = max(logprobs)
        total = most + math.log(sum(math.exp(logprob - most) for logprob in logprobs))
        top = tuple(replace(other, logprob=other.logprob - total) for other in allowed)
        scored.append(replace(token, logprob=token.logprob - total, top=top))
        rests = [rest[len(piece) :] for rest in rests if rest.startswith(piece)]
    return tuple(scored)


def _is_allowed(piece: bytes, rests: Sequence[bytes]) -> bool:
    """An empty token ends the reply."""
    return any(rest.startswith(piece) for rest in rests) if piece else b"" in rests
