"""What a failed request means for the run."""

import os
import re
from dataclasses import dataclass
from typing import Literal

import dspy

from .._util.secrets import is_secret
from .._util.text import clip

# An empty account or a spending limit: Anthropic and Groq report it as a 400, and Anthropic and OpenAI as a 429.
_NO_CREDIT = re.compile(
    r"credit.balance.(is too low|exhausted)|reached your [\w ]*usage limits|spend_limit_(exceeded|reached)"
    r"|usage_limit_exceeded|insufficient_quota|blocked_api_access",
    re.IGNORECASE,
)
_NEVER_FITS = re.compile(r"request too large for .* tokens per min", re.IGNORECASE)  # OpenAI's 429, which no wait mends
_BAD_OPTION = ("unsupported_parameter", "unsupported_value", "unknown_parameter")
_UNREACHED = re.compile(r"refused|name or service not known|nodename nor servname|getaddrinfo|name resolution", re.I)
_SECRET_VARIABLE = re.compile(r"(_KEY|_TOKEN|_SECRET)$")
_CREDIT_ADVICE = "Add credit or raise the account's quota."
_OPTION_ADVICE = "Check the arguments of dspy.LM."
_ADVICE = (
    (dspy.LMAuthError, "Check the API key and its permissions."),
    (dspy.LMBillingError, _CREDIT_ADVICE),
    (dspy.LMUnsupportedModelError, "Check the model's name."),
    (dspy.LMConfigurationError, _OPTION_ADVICE),
    (dspy.LMUnsupportedFeatureError, _OPTION_ADVICE),
)


@dataclass(frozen=True)
class Fault:
    """`passing` is retried, `odd` a few times only; `request` fails its own rollout; `fatal` ends the run."""

    kind: Literal["passing", "odd", "request", "fatal"]
    message: str
    retry_after: float | None = None
    unreached: bool = False  # no server answered at that address
    maybe_billed: bool = False  # the provider may have finished the request without our hearing of it


def classify(error: BaseException, lm: dspy.BaseLM) -> Fault:
    message = clip(redact(f"{type(error).__name__}: {error}", lm), 600)
    if advice := _advice(error):
        return Fault("fatal", f"{message} {advice}")
    status = getattr(error, "status", None)
    if _NEVER_FITS.search(str(error)):
        return Fault("request", message)
    # The status comes first: DSPy takes Anthropic's "would exceed ... tokens per minute" for a context overflow.
    if status in (409, 429) or (status or 0) >= 500 or dspy.is_retryable_lm_error(error):
        unreached = status in (None, 500) and _is_unreached(error)
        lost = (isinstance(error, dspy.LMTransportError | dspy.LMTimeoutError) or _is_dropped(error)) and not unreached
        return Fault("passing", message, getattr(error, "retry_after", None), unreached, lost)
    if isinstance(error, dspy.LMInvalidRequestError):
        return Fault("request", message)
    return Fault("odd" if isinstance(error, dspy.LMError) else "fatal", message, maybe_billed=True)


def redact(text: str, lm: dspy.BaseLM | None) -> str:
    """Some servers repeat the key in their error."""
    given = getattr(lm, "kwargs", {})
    options = {**given, **(given.get("extra_headers") or {}), **(given.get("headers") or {})}
    secrets = [value for name, value in options.items() if is_secret(name) and isinstance(value, str)]
    secrets += [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    for secret in secrets:
        if len(token := secret.rpartition(" ")[2]) >= 8:  # without a header's "Bearer "
            text = text.replace(token, "[key]")
    return re.sub(r"\bsk-[\w-]{16,}", "[key]", text)


def _advice(error: BaseException) -> str | None:
    """What to change, if the provider would refuse every request in the same way."""
    code, status = getattr(error, "provider_code", None), getattr(error, "status", None)
    if isinstance(error, dspy.LMError) and (status == 402 or _NO_CREDIT.search(f"{code} {error}")):
        return _CREDIT_ADVICE
    for kind, advice in _ADVICE:
        if isinstance(error, kind):
            return advice
    if status in (404, 405):
        return 'Check the model\'s name and api_base; some servers need model_type="chat".'
    return _OPTION_ADVICE if code in _BAD_OPTION else None


def _is_unreached(error: BaseException) -> bool:
    return any(_UNREACHED.search(str(cause)) for cause in _causes(error))


def _is_dropped(error: BaseException) -> bool:
    """LiteLLM reports a broken connection as a server's 500."""
    return any(type(cause).__name__ == "APIConnectionError" for cause in _causes(error))


def _causes(error: BaseException | None) -> list[BaseException]:
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain
