"""Which settings of a predictor or an LM shape its requests, and so are saved, and which are private."""

import re
from collections.abc import Mapping
from typing import Any

from .._util.secrets import is_secret
from .._util.values import Unencodable, encode

_CONNECTION = re.compile(r"(^|[_-])(url|base|endpoint|host|port|headers?|proxy|ssl|verify|cert)($|[_-])", re.IGNORECASE)
# Text can be a key, or send a request elsewhere, under any name. So it is saved and loaded only under these.
_MAY_HOLD_TEXT = frozenset(
    {
        *("stop", "rollout_id", "logit_bias", "grammar", "response_format", "tool_choice", "prediction"),
        *("reasoning", "reasoning_effort", "thinking", "think", "verbosity", "text", "truncation", "service_tier"),
        *("modalities", "safety_settings", "web_search_options", "chat_template_kwargs", "keep_alive"),
    }
)
_BODIES = ("extra_body", "extensions")  # settings of any name, which go into the request as they are


def is_private(name: str, value: Any) -> bool:
    """Whether a setting is a key, an endpoint or a header."""
    return bool(_CONNECTION.search(name)) or (is_secret(name) and not _is_numeric(value))


def request_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a file may hold, and that are taken from one."""
    kept = {}
    for name, value in settings.items():
        if is_private(name, value) or not _is_storable(value):
            continue
        if name in _BODIES:
            kept[name] = without_private(value)
        elif name in _MAY_HOLD_TEXT or _is_numeric(value):
            kept[name] = value
    return kept


def without_private(settings: Any) -> Any:
    """The settings without keys, endpoints and headers, at any depth. A schema's fields may have any name."""
    if not isinstance(settings, dict):
        return settings
    return {
        name: value if name in _MAY_HOLD_TEXT else without_private(value)
        for name, value in settings.items()
        if not is_private(str(name), value)
    }


def with_saved(present: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    """The saved settings in place of the present ones. Those that no file holds stay, also inside a request body."""
    replaced = request_settings(present)
    settings = {name: value for name, value in present.items() if name not in replaced} | request_settings(saved)
    for body in _BODIES:
        if isinstance(present.get(body), dict):
            private = {name: value for name, value in present[body].items() if is_private(str(name), value)}
            if private:
                settings[body] = {**(settings.get(body) or {}), **private}
    return settings


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_numeric, value))
    return value is None or isinstance(value, int | float)


def _is_storable(value: Any) -> bool:
    try:
        encode(value)
    except Unencodable:
        return False
    return True
