"""What a failed request says of itself. Where that settles nothing, `diagnosis.py` watches how the model behaves."""

import os
import re
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

import dspy

from .._util.dspy_internals import Call, HttpReply, Reply, causes, http_reply, response_text, retry_after_seconds
from .._util.secrets import is_secret, path_tokens
from .._util.text import clip
from ..spend import Spend

# An empty account or a spending limit, which providers report as a 400 or as a 429 that no wait mends.
_NO_CREDIT = re.compile(
    r"credit.balance.(is too low|exhausted)|reached your [\w ]*usage limits|spend_limit_(exceeded|reached)"
    r"|usage_limit_exceeded|blocked_api_access",
    re.IGNORECASE,
)
# A 402 and "insufficient_quota" are also sent for limits that clear by themselves.
_CLEARS_SOON = re.compile(r"token-limit|per.minute|in_flight_budget_exhausted", re.IGNORECASE)
_NO_QUOTA = re.compile(r"\blimit: 0(?![\d.])")
_NEVER_FITS = re.compile(r"request too large", re.IGNORECASE)  # a 429 for one request above the limit per minute
_BAD_OPTION = ("unsupported_parameter", "unsupported_value", "unknown_parameter")
_BROKEN_OFF = re.compile(r"error|insufficient_system_resource|abort")  # a finish reason
_UNREACHED = re.compile(
    r"refused|connect call failed|name or service not known|nodename nor servname|getaddrinfo|name resolution", re.I
)
_WAIT_IN_BODY = re.compile(r'"retry_?(?:delay|after)"\s*:\s*"?(\d+(?:\.\d+)?)', re.IGNORECASE)
_SECRET_VARIABLE = re.compile(r"(_KEY|_TOKEN|_SECRET)$")
_BUSY = (409, 429, 498, 503, 529)
_REFUSED = (400, 403, 422, 451)
KEY_ADVICE = "Check the API key and its permissions."
_CREDIT_ADVICE = "Add credit or raise the account's quota."


class ModelRefusal(dspy.LMInvalidRequestError):
    """The model, or the provider's filter, declined to answer. The reply is paid for."""

    reply: Reply | None = None


@dataclass(frozen=True)
class Fault:
    """One failed attempt.

    - `busy`: the server asks for patience. Retried.
    - `passing`: a server's error, a timeout, or a reply that is no completion. Retried while it may be chance.
    - `odd`: an error of the engine itself, or an unusual status. Retried a few times.
    - `refused`: a 4xx that may concern this request or all of them.
    - `option`: the server may have refused an option. Sent again at once without it.
    - `request`: this request is too large, or its reply was blocked or refused.
    - `fatal`: the key, the account or the model's name is wrong.
    - `abandoned`: the caller stopped waiting.
    """

    kind: Literal["busy", "passing", "odd", "refused", "option", "request", "fatal", "abandoned"]
    message: str
    retry_after: float | None = None
    unreached: bool = False  # no server answered at that address
    maybe_billed: bool = False  # the provider may have finished the request without our hearing what it cost
    status: int | None = None
    too_large: bool = False
    tokens: tuple[int, int] | None = None  # input and output, if the failed reply reports them
    paid: Spend | None = None  # those at the model's price


def send_checked(call: Call) -> Reply:
    """One attempt. A reply that DSPy would pass on as an answer, though it is none, raises."""
    reply = call.send()
    response = reply.response
    reasons = [part.text for part in response.message.parts if part.type == "refusal"]
    if reasons or response.finish_reason == "content_filter":
        refusal = ModelRefusal(" ".join(["The model refused to answer.", *reasons]), model=call.lm.model)
        refusal.reply = reply
        raise refusal
    if not isinstance(call.lm.engine, str):
        return reply
    body = response.provider_data or {}
    choice: dict[str, Any] = next(iter(body.get("choices") or ()), {})
    choice = {**choice, **(choice.get("provider_specific_fields") or {})}  # where litellm moves what it does not know
    reason = f"{choice.get('finish_reason')} {choice.get('native_finish_reason') or ''}".strip()
    if choice.get("error") or _BROKEN_OFF.search(reason):
        problem = f'The reply was broken off, with the finish reason "{reason.split()[-1]}".'
    elif not choice and _is_blank(response) and ("choices" in body or not response.usage.input_tokens):
        problem = f"The reply holds no completion: {clip(str(body), 200)}"
    else:
        return reply
    error = dspy.LMServerError(problem, model=call.lm.model, status=200)
    error.http_reply = HttpReply(200, {}, "", {"error": choice.get("error"), "usage": body.get("usage")})
    raise error


def classify_attempt(error: BaseException, call: Call, *, repeats_refused: bool = False) -> Fault:
    """As `classify`, but `call` may change its options for the next attempt.

    If the caller sends a refused request a second time anyway, that attempt also serves to try a guess.
    """
    fault = classify(error, call.lm)
    # A server's fatal reply names its cause, except for a router's 404 when none of its hosts takes the options.
    may_guess = fault.kind != "fatal" or not fault.status or (fault.status == 404 and "parameter" in fault.message)
    if fault.kind in ("busy", "request", "abandoned") or not call.changes_options_after(error, may_guess=may_guess):
        return fault
    if repeats_refused and fault.kind == "refused" and call.negotiation.guessed:
        return fault
    return replace(fault, kind="option")


def classify(error: BaseException, lm: dspy.BaseLM) -> Fault:
    if not isinstance(error, Exception):
        return Fault("abandoned", "", maybe_billed=True)
    http = http_reply(error)
    detail = _error_in(http.body) if http else {}
    status = _status(error, http, detail)
    fault = Fault("odd", _message(error, detail, lm), status=status, tokens=_tokens_in(http.body) if http else None)
    if not isinstance(error, dspy.LMError):
        return replace(fault, kind="fatal", maybe_billed=True)
    if isinstance(error, ModelRefusal):
        return replace(fault, kind="request")
    # Other fields of the body may quote the user's input, and so may any part of a 403 from moderation.
    words = f"{_code(error, detail)} {detail.get('code')} {detail.get('message') or error}" if status != 403 else ""
    exhausted = _NO_CREDIT.search(words) or (status == 429 and _NO_QUOTA.search(words))
    if exhausted or status == 402 or isinstance(error, dspy.LMBillingError) or "insufficient_quota" in words:
        wait = _wait(error, http)
        if not exhausted and (wait is not None or _CLEARS_SOON.search(f"{words} {detail.get('metadata')}")):
            return replace(fault, kind="busy", retry_after=wait)
        return replace(fault, kind="fatal", message=f"{fault.message} {_CREDIT_ADVICE}")
    if advice := _advice(error, status, detail, lm):
        return replace(fault, kind="fatal", message=f"{fault.message} {advice}")
    # The status comes first: DSPy takes Anthropic's "would exceed ... tokens per minute" for a context overflow.
    overflow = isinstance(error, dspy.ContextWindowExceededError) and status not in _BUSY
    if overflow or status == 413 or (status == 429 and _NEVER_FITS.search(fault.message)):
        return replace(fault, kind="request", too_large=True)
    if status in _BUSY or (status is None and isinstance(error, dspy.LMRateLimitError)):
        return replace(fault, kind="busy", retry_after=_wait(error, http))
    if status == 200 and isinstance(error, dspy.LMInvalidRequestError) and (fault.tokens or detail.get("code")):
        return replace(fault, kind="request" if fault.tokens else "refused")
    if http is None and status in (None, 500) and any(_UNREACHED.search(str(cause)) for cause in causes(error)):
        return replace(fault, kind="busy", unreached=True)
    if status == 200 or (status or 0) >= 500 or status == 408 or (dspy.is_retryable_lm_error(error) and not status):
        lost = status == 200 or isinstance(error, dspy.LMTransportError | dspy.LMTimeoutError) or _is_dropped(error)
        return replace(fault, kind="passing", retry_after=_wait(error, http), maybe_billed=lost)
    if status in _REFUSED or (not status and isinstance(error, dspy.LMInvalidRequestError)):
        return replace(fault, kind="refused")
    return replace(fault, maybe_billed=not status)


def for_the_caller(error: BaseException, fault: Fault) -> BaseException:
    """The error that a program sees: in the provider's words, with no key, and of one class if it was too large."""
    words = fault.message.partition(": ")[2]
    if fault.too_large and not isinstance(error, dspy.ContextWindowExceededError):
        return dspy.ContextWindowExceededError(message=words, status=fault.status)
    if not fault.too_large and isinstance(error, dspy.ContextWindowExceededError):
        return dspy.LMRateLimitError(words, status=fault.status)
    error.args = (words,)
    return error


def redact(text: str, lm: dspy.BaseLM | None) -> str:
    """Some servers repeat the key or the address in their error."""
    given = getattr(lm, "kwargs", {})
    url = given.get("api_base") or given.get("base_url") or ""
    in_url = {"password": urlsplit(url).password, **dict(parse_qsl(urlsplit(url).query))}
    options = {**given, **(given.get("extra_headers") or {}), **(given.get("headers") or {}), **in_url}
    secrets = [value for name, value in options.items() if is_secret(name) and isinstance(value, str)]
    secrets += [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    secrets += path_tokens(url)
    for secret in secrets:
        if len(token := secret.rpartition(" ")[2]) >= 8:  # without a header's "Bearer "
            text = text.replace(token, "[key]")
    return re.sub(r"\bsk-[\w-]{16,}", "[key]", text)


def _is_blank(response: Any) -> bool:
    parts = response.message.parts
    return (
        response.finish_reason == "stop" and all(part.type == "text" for part in parts) and not response_text(response)
    )


def _error_in(body: dict[str, Any]) -> dict[str, Any]:
    detail = body.get("error") or body
    return detail if isinstance(detail, dict) else {"message": detail}


def _status(error: Exception, http: HttpReply | None, detail: dict[str, Any]) -> int | None:
    """An error inside a 200 counts by its own code."""
    status = http.status if http else getattr(error, "status", None)
    code = str(detail.get("code"))
    return int(code) if status == 200 and re.fullmatch(r"[45]\d\d", code) else status


def _message(error: Exception, detail: dict[str, Any], lm: dspy.BaseLM) -> str:
    """Each engine drops the provider's words in some cases, and DSPy's adds advice that is not true of a run."""
    text = str(error).partition("\n\n  ")[0] if getattr(error, "status", None) else str(error)
    words = str(detail.get("message") or getattr(causes(error)[-1], "message", None) or "").partition("\n\n  ")[0]
    if words[:40] not in text:
        text = f"{text.rstrip()} {words}"
    return clip(redact(f"{type(error).__name__}: {text}", lm), 600)


def _tokens_in(body: dict[str, Any]) -> tuple[int, int] | None:
    usage = body.get("usage") or body.get("usageMetadata")
    if not isinstance(usage, dict):
        return None
    inputs = usage.get("prompt_tokens") or usage.get("input_tokens") or usage.get("promptTokenCount")
    total = usage.get("total_tokens") or usage.get("totalTokenCount")
    return (inputs, max(total - inputs, 0)) if isinstance(inputs, int) and isinstance(total, int) else None


def _code(error: dspy.LMError, detail: dict[str, Any]) -> str | None:
    return error.provider_code or detail.get("type")


def _advice(error: dspy.LMError, status: int | None, detail: dict[str, Any], lm: dspy.BaseLM) -> str | None:
    """What to change, if the reply itself shows that the provider would refuse every request."""
    code = _code(error, detail)
    if status == 401 or code == "permission_error" or (isinstance(error, dspy.LMAuthError) and status != 403):
        return KEY_ADVICE  # any other 403 may be moderation
    if isinstance(error, dspy.LMUnsupportedModelError) or status in (404, 405):
        if "/v1" not in (lm.kwargs.get("api_base") or "/v1"):
            return "Check the model's name and address. Most servers need /v1 added to the address."
        return 'Check the model\'s name and address; some servers need model_type="chat".'
    if isinstance(error, dspy.LMConfigurationError | dspy.LMUnsupportedFeatureError) or code in _BAD_OPTION:
        return "Check the model's arguments."
    return None


def _wait(error: dspy.LMError, http: HttpReply | None) -> float | None:
    if error.retry_after is not None or http is None:
        return error.retry_after
    in_body = _WAIT_IN_BODY.search(http.text)
    return retry_after_seconds(http.headers.get("retry-after") or (in_body and in_body[1]))


def _is_dropped(error: BaseException) -> bool:
    """LiteLLM reports a broken connection as a server's 500."""
    return any(type(cause).__name__ == "APIConnectionError" for cause in causes(error))
