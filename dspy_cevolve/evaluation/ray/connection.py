"""Joins or starts Ray, and leaves the process as it was found."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, TypeGuard
from unittest.mock import patch

from ..._util.extras import require
from ...errors import ConfigError

LOOPBACK = "127.0.0.1"
REACH_SECONDS = 5.0


class Connection:
    """A process has one connection to Ray, which all its runs share. One that the user made is never closed."""

    _lock: ClassVar[threading.Lock] = threading.Lock()
    _runs: ClassVar[int] = 0  # that use a connection made here

    def __init__(self, address: str | None) -> None:
        self.ray = ray = require("ray", "ray")
        with Connection._lock:
            joined = ray.is_initialized()
            self._ours = not joined or Connection._runs > 0
            if not joined:
                _join(ray, address or os.environ.get("RAY_ADDRESS") or "local")
            elif _is_head(address) and _reach(address) != _reach(present := ray.get_runtime_context().gcs_address):
                raise ConfigError(
                    f"This process has already joined the Ray at {present}, and not {address}. Call ray.shutdown() "
                    "first, or leave out the address."
                )
            Connection._runs += self._ours

    def close(self) -> None:
        with Connection._lock:
            Connection._runs -= self._ours
            if self._ours and not Connection._runs:
                self.ray.shutdown()


@contextmanager
def loopback_only() -> Iterator[None]:
    """A node that is started in this block listens on 127.0.0.1 only, and contacts no other host.

    Ray has no public setting for either. It swaps a loopback address for the machine's outward one unless clusters
    are off. And its API server, which runs even with the dashboard and usage statistics off, asks the clouds'
    metadata services where it is; rollouts do not need that server.
    """
    quiet = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with ExitStack() as stack:
        try:
            from ray._private import node, ray_constants

            stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            stack.enter_context(patch.object(node.Node, "start_api_server", _no_api_server))
        except (ImportError, AttributeError) as error:
            raise ConfigError(
                f"This version of Ray cannot be kept to this machine ({error}). Call ray.init() yourself before "
                'compile, or install "ray<2.62".'
            ) from error
        stack.enter_context(patch.dict(os.environ, quiet))
        yield


def _no_api_server(node: Any, **options: Any) -> None:
    node._webui_url = None


def _join(ray: Any, address: str) -> None:
    options: dict[str, Any] = {"logging_level": logging.ERROR}
    if address == "local":
        # With no TPU, Ray has no reason to ask Google's metadata service about it.
        options.update(include_dashboard=False, _node_ip_address=LOOPBACK, resources={"TPU": 0})
    elif _is_head(address):
        _reach(address)
    with ExitStack() as stack:
        if address == "local" or address.rpartition("//")[2].partition(":")[0] in (LOOPBACK, "localhost"):
            stack.enter_context(loopback_only())
        on_term = signal.getsignal(signal.SIGTERM)
        if on_term is not None and threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, on_term)  # Ray replaces the user's handler
        try:
            ray.init(address, **options)
        except Exception as error:
            ray.shutdown()
            action = "start a local Ray" if address == "local" else f"join the Ray cluster at {address}"
            raise ConfigError(f"Could not {action}: {error}") from error


def _reach(address: str) -> str:
    """Where the address leads, however it is spelt. Ray itself retries a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal():
        raise ConfigError(f'The Ray address {address!r} must be "HOST:PORT", such as "head:6379", or "auto".')
    try:
        with socket.create_connection((host.strip("[]"), int(port)), REACH_SECONDS) as line:
            here, there = line.getsockname()[0], line.getpeername()[0]
    except OSError as error:
        raise ConfigError(
            f"No Ray cluster answers at {address} ({error}). Start one there with `ray start --head`, or leave out "
            "the address for a local Ray."
        ) from error
    return f"{LOOPBACK if here == there else there}:{port}"


def _is_head(address: str | None) -> TypeGuard[str]:
    """Whether it names a cluster's head, and is not a word or a URL that Ray looks up."""
    return address not in (None, "local", "auto") and "://" not in str(address)
