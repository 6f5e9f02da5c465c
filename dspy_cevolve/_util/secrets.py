"""Which settings must never be stored or shown."""

import re
from urllib.parse import urlsplit

LEFT_OUT = "..."  # stands for a part of a URL's path
_SECRET_NAME = re.compile(r"key|secret|password|credential|authorization|token(?!s)", re.IGNORECASE)
_USUAL_PART = re.compile(r"|v\d\d?(alpha|beta)?\d?|api|openai|anthropic|ollama|compatible-mode|inference|engines")


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def path_tokens(url: str) -> list[str]:
    """Some gateways take a key in the path, and nothing marks it. So every part but the usual ones may be one."""
    return [part for part in urlsplit(url).path.split("/") if not _USUAL_PART.fullmatch(part)]


def without_tokens(url: str) -> str:
    parts, tokens = urlsplit(url), path_tokens(url)
    path = "/".join(LEFT_OUT if part in tokens else part for part in parts.path.split("/"))
    return parts._replace(path=path).geturl() if tokens else url
