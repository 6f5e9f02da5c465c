"""A scripted model that gives log-probabilities when it is asked for them."""

import math
from dataclasses import replace

import dspy
from dspy.lm15 import TokenLogprob, TopLogprob

from tests.support.scripted import AsyncEngine, Engine, text_of


def tokens(*steps):
    """A step is a token, or a dict of tokens and their probabilities whose first key was generated."""
    steps = [step if isinstance(step, dict) else {step: 1.0} for step in steps]
    tops = [[_top(token, probability) for token, probability in step.items()] for step in steps]
    return tuple(TokenLogprob(top[0].token, top[0].logprob, top[0].bytes, top=tuple(top)) for top in tops)


def _top(token, probability):
    raw = token if isinstance(token, bytes) else token.encode()
    return TopLogprob(raw.decode(errors="replace"), math.log(probability) if probability else -9999.0, tuple(raw))


class TokenEngine(Engine):
    """`steps(system, messages)` gives the arguments of `tokens`. `asked` lists each request's `logprobs` option."""

    def __init__(self, steps, drops):
        super().__init__(lambda *prompt: b"".join(bytes(one.bytes) for one in tokens(*steps(*prompt))).decode())
        self.steps, self.drops, self.asked = steps, drops, []

    def complete(self, request):
        response = super().complete(request)
        self.asked.append(request.config.logprobs)
        if request.config.logprobs is None or self.drops:
            return response
        steps = self.steps(request.system or "", [text_of(message) for message in request.messages])
        return replace(response, logprobs=tokens(*steps))


def token_lm(steps, drops=False, **options):
    engine = TokenEngine(steps if callable(steps) else lambda *prompt: steps, drops)
    return dspy.LM("scripted/tokens", engine=engine, async_engine=AsyncEngine(engine), cache=False, **options)
