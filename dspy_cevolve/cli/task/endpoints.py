"""How a model is asked at an `--endpoint` that speaks OpenAI's chat protocol."""

import json
import re
import urllib.request
from contextlib import suppress
from http.client import HTTPException
from urllib.parse import urlsplit

from ...errors import ConfigError

_OPENAIS_OWN = re.compile(r"gpt-(?!oss)|o\d")
_LISTING_SECONDS = 10


def check_endpoint(endpoint: str) -> None:
    try:
        parts = urlsplit(endpoint)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ConfigError("An endpoint is a URL such as http://localhost:11434/v1.")
    if "@" in parts.netloc or parts.query:
        raise ConfigError(
            "An endpoint is saved with the ensemble, so it takes no password or query. Use --api-key-env."
        )


def chat_route(name: str, endpoint: str, key: str) -> str:
    """The DSPy model name that sends what the server understands.

    DSPy's route for OpenAI sends the reply limit as `max_completion_tokens`. OpenAI's own models need that, but Ollama
    ignores it; the route for vLLM sends `max_tokens`.
    """
    model_id = _model_id(name, endpoint, key)
    return f"openai/{model_id}" if _OPENAIS_OWN.match(model_id) else f"hosted_vllm/{model_id}"


def _model_id(name: str, endpoint: str, key: str) -> str:
    """A leading "openai/" is either DSPy's name for the protocol or a part of the id, so the server is asked."""
    short = name.removeprefix("openai/")
    if short == name:
        return name
    served = _served_ids(endpoint, key)
    if name in served or short in served:
        return name if name in served else short
    return name if short.startswith("gpt-oss-") else short


def _served_ids(endpoint: str, key: str) -> list[str]:
    request = urllib.request.Request(f"{endpoint.rstrip('/')}/models")
    request.add_unredirected_header("Authorization", f"Bearer {key}")
    with (
        suppress(OSError, HTTPException, ValueError, LookupError, TypeError),  # not every server has such a list
        urllib.request.urlopen(request, timeout=_LISTING_SECONDS) as response,
    ):
        return [model["id"] for model in json.load(response)["data"]]
    return []
