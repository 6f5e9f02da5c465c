"""Import of optional dependencies."""

from importlib import import_module
from typing import Any

from ..errors import ConfigError


class MissingExtra(ConfigError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f"This needs {module}, which could not be imported ({error}). Install the '{extra}' extra of "
            f'dspy-cevolve; from a checkout: pip install ".[{extra}]"'
        ) from error
