"""How a model is asked at an `--endpoint` that speaks OpenAI's chat protocol."""

import ipaddress
import json
import re
import urllib.request
from contextlib import suppress
from http.client import HTTPException
from urllib.parse import urlsplit

from ...errors import ConfigError

# Providers that speak another protocol at an endpoint. Any other name is a model on an OpenAI-style server.
KEYED_PROTOCOLS = ("anthropic/", "azure/")
PROTOCOLS = ("openai/", "ollama/", "ollama_chat/", "hosted_vllm/", *KEYED_PROTOCOLS)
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


def is_in_house(endpoint: str) -> bool:
    """Whether it is on this computer or a private network."""
    host = urlsplit(endpoint).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_private
    return bool(re.fullmatch(r"[a-z][\w-]*|[\w.-]+\.(local|internal)", host, re.ASCII))


def full_address(name: str, endpoint: str) -> str:
    """Ollama's address is usually given without a path, but DSPy speaks to its OpenAI-style API."""
    is_bare = re.fullmatch(r"https?://[^/?]+/?", endpoint)
    return f"{endpoint.rstrip('/')}/v1" if is_bare and name.startswith(("ollama/", "ollama_chat/")) else endpoint


def chat_route(name: str, endpoint: str, key: str) -> str | None:
    """The DSPy model name that sends what the server understands, or None if `name` chooses another protocol.

    DSPy's route for OpenAI sends the reply limit as `max_completion_tokens`. OpenAI's own models need that, but Ollama
    ignores it; the route for vLLM sends `max_tokens`.
    """
    model_id = _model_id(name, endpoint, key)
    if model_id is None:
        return None
    return f"openai/{model_id}" if _OPENAIS_OWN.match(model_id) else f"hosted_vllm/{model_id}"


def _model_id(name: str, endpoint: str, key: str) -> str | None:
    """A prefix such as "anthropic/" is DSPy's name for a protocol or a part of the id, so the server is asked."""
    if not name.startswith(PROTOCOLS):
        return name
    served = _served_ids(endpoint, key)
    if name in served:
        return name
    protocol, _, short = name.partition("/")
    if protocol != "openai":
        return None
    return name if short.startswith("gpt-oss-") and short not in served else short


def _served_ids(endpoint: str, key: str) -> list[str]:
    request = urllib.request.Request(f"{endpoint.rstrip('/')}/models")
    request.add_unredirected_header("Authorization", f"Bearer {key}")
    with (
        suppress(OSError, HTTPException, ValueError, LookupError, TypeError),  # not every server has such a list
        urllib.request.urlopen(request, timeout=_LISTING_SECONDS) as response,
    ):
        return [model["id"] for model in json.load(response)["data"]]
    return []
