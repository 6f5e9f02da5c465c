"""Which settings must never be stored or shown."""

import re

_SECRET_NAME = re.compile(r"key|secret|password|credential|authorization|token(?!s)", re.IGNORECASE)


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))
