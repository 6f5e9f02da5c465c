"""Replies that are no answer, in the forms that providers document, as faults for the loopback `Server`."""

from typing import Any

from .server import Answer, Body, Server, error


def completion(finish_reason: str, **choice: Any) -> Body:
    message = {"role": "assistant", "content": "<ans"}
    return {
        "id": "loopback",
        "object": "chat.completion",
        "created": 0,
        "model": "task",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason, **choice}],
    }


def inside_200(code: int, message: str) -> Answer:
    """OpenRouter has sent its status by the time that the model behind it fails."""
    return 200, {"error": {"code": code, "message": message}}, None


# Each may hit any request, and is gone at the next attempt.
PASSING: dict[str, Answer] = {
    "empty object": (200, {}, None),
    "no choices": (200, {**completion("stop"), "choices": []}, None),
    "html": (200, b"<html><body>Please wait</body></html>", {"Content-Type": "text/html"}),
    "no body": (200, b"", None),
    "a list": (200, ["not", "a", "completion"], None),
    "finish_reason error": (200, completion("error", error={"code": 502, "message": "Provider disconnected"}), None),
    "insufficient_system_resource": (200, completion("insufficient_system_resource"), None),
    "502 inside a 200": inside_200(502, "Provider returned error"),
    "429 inside a 200": inside_200(429, "Temporarily rate-limited upstream"),
}
# Each hits one example, every time.
OF_ONE_EXAMPLE: dict[str, Answer] = {
    "500": error(500, "server_error", "The model produced invalid content"),
    "moderation 403": (403, {"error": {"code": 403, "message": "Your input was flagged for violence"}}, None),
    "400 inside a 200": inside_200(400, "The input is not valid"),
}
# Each hits every request.
LASTING: dict[str, Answer] = {
    "402 inside a 200": inside_200(402, "Insufficient credits"),
    "429 with limit 0": error(429, "RESOURCE_EXHAUSTED", "Quota exceeded for metric: free_tier_requests, limit: 0"),
    "400 unknown model": (400, {"error": {"code": 400, "message": "task is not a valid model ID"}}, None),
    "400 unknown parameter": (400, {"error": {"message": "property 'seed' is unsupported"}}, None),
    "400 billing limit": error(400, "billing_hard_limit_reached", "Billing hard limit has been reached"),
    "403 region": (403, {"error": {"code": 403, "message": "This model is not available in your region"}}, None),
}


def with_usage(server: Server, body: Body, usage: Body | None) -> Answer:
    """The server's true answer, which it counts, with other usage or none."""
    answer = {name: value for name, value in server.bill(body).items() if name != "usage"}
    return 200, answer if usage is None else {**answer, "usage": usage}, None


def with_reasoning(server: Server, body: Body, tokens: int) -> Answer:
    """As xAI answers: the reasoning is outside `max_tokens` and `completion_tokens`, but is billed."""
    answer = server.bill(body, hidden_tokens=tokens)
    usage = answer["usage"]
    usage.update(total_tokens=usage["total_tokens"] + tokens, completion_tokens_details={"reasoning_tokens": tokens})
    return 200, answer, None
