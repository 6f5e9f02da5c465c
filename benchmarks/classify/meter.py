"""An engine that counts every request and keeps the replies on disk."""

import hashlib
import json
import sqlite3
import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from dspy.lm15 import Request, Response

from dspy_cevolve.lm.replies import dump_reply, load_reply
from dspy_cevolve.program.probabilities import ALTERNATIVES
from dspy_cevolve.spend import Spend

_IN_FLIGHT: dict[str, threading.Lock] = {}  # so that runs side by side send a request once


class Meter:
    """A reply read back from disk is counted like a fresh one, so a resumed run reports the same spend.

    A sampled request without a seed gets one from its text and from how often it was sent before.
    """

    def __init__(self, engine: Any, path: Path, seed: int = 0) -> None:
        self.engine, self.seed = engine, seed
        self.supported_params: frozenset[str] = getattr(engine, "supported_params", frozenset())
        self.drops_logprobs = False  # as some providers do
        self.supports_response_schema = getattr(engine, "supports_response_schema", False)
        self.spend: Counter[str] = Counter()
        self._sent: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._db = sqlite3.connect(path, check_same_thread=False, isolation_level=None, timeout=60)
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;")
        self._db.execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT)")

    def __deepcopy__(self, memo: Any) -> "Meter":
        return self

    def close(self) -> None:
        self._db.close()

    def complete(self, request: Request) -> Response:
        with self._lock:
            if request.config.temperature and request.config.seed is None:
                key = _key(request)
                self._sent[key] += 1
                seed = int(key[:7], 16) + 1000 * self.seed + self._sent[key]
                request = replace(request, config=replace(request.config, seed=seed))
        wants_logprobs = request.config.logprobs is not None and not self.drops_logprobs
        if {"form", "logprobs"} <= self.supported_params:  # one stored reply serves with and without them
            request = replace(request, config=replace(request.config, logprobs=ALTERNATIVES))
        response = self._reply(request)
        with self._lock:
            self.spend.update(
                calls=1,
                input_tokens=response.usage.input_tokens or 0,
                output_tokens=response.usage.output_tokens or 0,
                sampled_calls=int(bool(request.config.temperature)),
            )
        return response if wants_logprobs else replace(response, logprobs=None)

    def _reply(self, request: Request) -> Response:
        key = _key(request)
        with _IN_FLIGHT.setdefault(key, threading.Lock()):
            with self._lock:
                row = self._db.execute("SELECT reply FROM replies WHERE key = ?", (key,)).fetchone()
            if row:
                return load_reply(row[0])[0]
            response = self.engine.complete(request)
            with self._lock:
                self._db.execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", (key, dump_reply(response, Spend())))
            return response


def _key(request: Request) -> str:
    config = request.config
    turns = [(turn.role, [getattr(part, "text", "") for part in turn.parts]) for turn in request.messages]
    options = [config.max_tokens, float(config.temperature or 0), config.top_p, config.top_k, config.stop, config.seed]
    content = [
        request.model,
        request.system,
        turns,
        options,
        config.response_format,
        config.extensions,
        config.logprobs,
    ]
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=dict).encode()).hexdigest()
