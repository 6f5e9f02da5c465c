"""llama.cpp in this process: one request at a time, each starting from its prompt's saved prefix."""

import atexit
import json
import logging
import os
import secrets
import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from dspy import lm15

from .._util.extras import require
from ..errors import ConfigError
from .weights import gguf_path

logger = logging.getLogger(__name__)

_FOLDER = "cevolve-prefixes-"
_PREFIX_BYTES = 1 << 30
_PREFIX_COUNT = 64
_REMEMBERED_REPLIES, _REMEMBERED_TAGS = 256, 4096
_IMPOSSIBLE = -9999.0  # as OpenAI writes it

_servers: dict[tuple[int, str, int, int], "Server"] = {}
_loading = threading.Lock()


def shared_server(source: str, threads: int, context: int) -> "Server":
    """The process's one server for these settings, loaded at the first request."""
    key = (os.getpid(), source, threads, context)
    with _loading:
        if key not in _servers:
            _servers[key] = Server(gguf_path(source), threads, context)
        return _servers[key]


@atexit.register
def _close_servers() -> None:
    """llama.cpp crashes if Python shuts down around a running request, as it would after Ctrl-C."""
    for (pid, *_), server in list(_servers.items()):
        if pid == os.getpid():
            server.close()


@dataclass(frozen=True)
class Completion:
    text: str
    cut_off: bool
    input_tokens: int
    output_tokens: int
    tokens: tuple[lm15.TokenLogprob, ...] = ()  # if the request asked for log-probabilities


class Server:
    """A loaded model.

    Reading the prompt is nearly the whole cost of a short answer, so the attention state of each prefix (instruction
    and demos) is saved. llama.cpp's own prompt cache would not do: it gives up a prefix whenever a similar one is
    read, and a search alternates between similar ones.
    """

    def __init__(self, path: Path, threads: int, context: int) -> None:
        llama = require("xllamacpp", "local")
        _remove_abandoned_folders()
        self._folder = tempfile.TemporaryDirectory(prefix=_FOLDER, ignore_cleanup_errors=True)
        self._in_use = require("filelock", "local").FileLock(Path(self._folder.name, "lock"), thread_local=False)
        self._in_use.acquire()
        self._key = secrets.token_urlsafe(32)
        self._lock = threading.Lock()
        self._saved: OrderedDict[str, tuple[str, int]] = OrderedDict()
        self._remembered = lru_cache(_REMEMBERED_REPLIES)(lambda body: self._generate(json.loads(body)))
        self.is_control = lru_cache(_REMEMBERED_TAGS)(self._is_control)
        self._current = ""
        self._closing = False
        self.tokens_read = 0

        params = llama.CommonParams()
        params.model.path = str(path)
        params.n_ctx, params.n_parallel, params.cache_ram_mib = context, 1, 0
        params.n_batch = 128  # A request can be ended only between batches.
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
        # With flash attention the logits depend on how much of the prompt was cached. On a CPU it is no faster.
        params.flash_attn_type = type(params.flash_attn_type)(0)
        params.hostnames, params.api_keys, params.ui = ["127.0.0.1"], [self._key], False
        params.slot_save_path = self._folder.name + os.sep
        params.verbosity = -1
        try:
            self._llama = llama.Server(params)
        except RuntimeError as error:
            raise ConfigError(
                f"llama.cpp could not load {path} ({error}). Check that the file is whole and fits in memory."
            ) from error
        self._address, self._no_proxy = self._llama.listening_address, build_opener(ProxyHandler({}))

    @contextmanager
    def turn(self, prefix: str) -> Iterator[None]:
        """Hold the model for the `chat` calls of one request whose prompt starts with `prefix`."""
        with self._lock:
            self._check_open()
            self._restore(prefix)
            read = self.tokens_read
            yield
            if self.tokens_read > read:
                self._current = prefix
                self._save(prefix)

    def chat(self, body: dict[str, Any]) -> Completion:
        """Answer an OpenAI-style request, within a `turn`. The text of a prefill is not repeated."""
        # A prompt that is cached whole takes another arithmetic path, which could change a close call on a repeat.
        return self._remembered(json.dumps(body)) if body.get("temperature") == 0 else self._generate(body)

    def close(self) -> None:
        """End the running request, refuse the waiting ones and free the model."""
        self._closing = True
        with self._lock:
            self._llama = None
            self._in_use.release()
            self._folder.cleanup()

    def _check_open(self) -> None:
        if self._closing:
            raise lm15.ConfigurationError("The local model was closed, because the process is ending.")

    def _generate(self, body: dict[str, Any]) -> Completion:
        chunks: list[dict[str, Any]] = []

        def receive(chunk: dict[str, Any]) -> bool:
            chunks.append(chunk)
            return self._closing

        streaming = {"stream": True, "stream_options": {"include_usage": True}, "return_progress": True}
        template = {"chat_template_kwargs": {"enable_thinking": False, **body.get("chat_template_kwargs", {})}}
        self._llama.handle_chat_completions(body | streaming | template, receive)
        self._check_open()
        if "usage" not in (last := chunks[-1] if chunks else {}):
            raise _error(last.get("error", last))
        self.tokens_read += last["timings"]["prompt_n"]
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        return Completion(
            text="".join(choice["delta"].get("content") or "" for choice in choices),
            cut_off=choices[-1]["finish_reason"] == "length",
            input_tokens=last["usage"]["prompt_tokens"],
            output_tokens=last["usage"]["completion_tokens"],
            tokens=tuple(
                _token(one) for choice in choices for one in (choice.get("logprobs") or {}).get("content", ())
            ),
        )

    def _restore(self, prefix: str) -> None:
        def overlap(other: str) -> tuple[bool, int]:
            return other == prefix, len(os.path.commonprefix([other, prefix]))  # noqa: RUF071 (text, not paths)

        if prefix in self._saved:
            self._saved.move_to_end(prefix)
        if prefix != self._current:
            closest = max([self._current, *self._saved], key=overlap)
            if closest != self._current:
                self._current = closest if self._slot("restore", self._saved[closest][0]) else ""

    def _save(self, prefix: str) -> None:
        if prefix in self._saved:
            return
        file = Path(self._folder.name, secrets.token_hex(8))
        if not self._slot("save", file.name):
            file.unlink(missing_ok=True)
            return
        self._saved[prefix] = (file.name, file.stat().st_size)
        while len(self._saved) > _PREFIX_COUNT or sum(size for _, size in self._saved.values()) > _PREFIX_BYTES:
            _, (name, _) = self._saved.popitem(last=False)
            Path(self._folder.name, name).unlink(missing_ok=True)

    def _slot(self, action: str, filename: str) -> bool:
        """A failure costs time, not answers."""
        try:
            self._post(f"/slots/0?action={action}", filename=filename)
        except (OSError, HTTPException) as error:
            logger.debug("Could not %s a prefix: %s", action, error)
            return False
        return True

    def _is_control(self, text: str) -> bool:
        """Whether the model would read this text as one of its control tokens."""
        special, plain = (self._post("/tokenize", content=text, parse_special=on) for on in (True, False))
        return special != plain

    def _post(self, path: str, **body: Any) -> Any:
        """For what the binding offers only on its loopback port."""
        headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
        request = Request(self._address + path, json.dumps(body).encode(), headers)
        with self._no_proxy.open(request, timeout=120) as response:
            return json.load(response)


def _remove_abandoned_folders() -> None:
    """A process that is killed, as Ray's workers are, leaves its folder behind, but holds its lock no more."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_FOLDER}*/lock"):
        with suppress(OSError), require("filelock", "local").FileLock(lock, timeout=0):
            shutil.rmtree(lock.parent, ignore_errors=True)


def _token(entry: dict[str, Any]) -> lm15.TokenLogprob:
    def parts(one: dict[str, Any]) -> tuple[str, float, tuple[int, ...], int]:
        return one["token"], max(one["logprob"], _IMPOSSIBLE), tuple(one["bytes"]), one["id"]

    return lm15.TokenLogprob(*parts(entry), tuple(lm15.TopLogprob(*parts(one)) for one in entry["top_logprobs"]))


def _error(error: dict[str, Any]) -> Exception:
    message = error.get("message", "llama.cpp gave no reason")
    if error.get("type") == "exceed_context_size_error":
        return lm15.ContextLengthError(f"{message}, with LocalLM(context=...).")
    return lm15.InvalidRequestError(message)
