"""An OpenAI-style server on 127.0.0.1 whose replies, delays and faults come from functions of the request.

    with Server(lambda body: "<answer>4</answer>") as server:
        dspy.Predict("question -> answer")(question="2 + 2?", lm=server.lm())
        server.stats().requests

It uses the standard library only, and counts four characters as a token.
"""

import contextlib
import hashlib
import importlib
import json
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

if TYPE_CHECKING:
    import dspy

Body = dict[str, Any]
Answer = tuple[int, Any, dict[str, str] | None]  # status, JSON body or bytes, headers
Fault = Answer | Literal["drop", "hang", "trickle"] | None
CHARS_PER_TOKEN = 4


@dataclass
class Stats:
    requests: int = 0  # all that arrived, faults included
    served: int = 0  # those answered by `reply`
    input_tokens: int = 0
    output_tokens: int = 0
    active: int = 0
    peak_concurrency: int = 0
    busy_seconds: float = 0.0  # summed over requests: divide by wall time for the mean number in flight
    by_model: dict[str, int] = field(default_factory=dict)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def messages_of(body: Body) -> list[tuple[str, str]]:
    """The role and text of each message, from a request to either endpoint."""
    items = body.get("messages") or body.get("input") or []
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    messages = [("system", body["instructions"])] if body.get("instructions") else []
    for item in items:
        content = item.get("content") or ""
        text = content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)
        messages.append((item.get("role", "user"), text))
    return messages


def text_of(body: Body) -> str:
    return "\n".join(text for _, text in messages_of(body))


def count_tokens(chars: int) -> int:
    return -(-chars // CHARS_PER_TOKEN)


def error(status: int, code: str, message: str = "", headers: dict[str, str] | None = None) -> Answer:
    """A fault in OpenAI's error format: `error(429, "rate_limit_exceeded", headers={"Retry-After": "1"})`."""
    return status, {"error": {"message": message or code, "type": code, "param": None, "code": code}}, headers


def connect(url: str, model: str = "task", **options: Any) -> "dspy.LM":
    """A real `dspy.LM` for the server at `url`."""
    import dspy

    defaults = {"api_base": url, "api_key": "loopback", "model_type": "chat", "cache": False}
    return dspy.LM(model if "/" in model else f"openai/{model}", **{**defaults, **options})


class Server:
    """`reply(body)` gives the text, `latency(body)` the seconds to wait and `fault(n, body)` a failure instead.

    `n` counts requests from 0. A fault is `(status, json_body, headers)`, "drop" (close the connection), "hang"
    (say nothing until the client leaves), "trickle" (send blanks until then) or None.
    With `log="bodies"` or `log="hashes"`, `server.log` lists every request as it arrives.
    The functions are called from one thread per connection.
    """

    def __init__(
        self,
        reply: Callable[[Body], str],
        latency: Callable[[Body], float] | None = None,
        fault: Callable[[int, Body], Fault] | None = None,
        log: Literal["bodies", "hashes"] | None = None,
    ) -> None:
        self.reply, self.latency, self.fault = reply, latency, fault
        self.log: list[Any] = []
        self._log_kind = log
        self._stats = Stats()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._connections: set[socket.socket] = set()
        self._thread = threading.local()

    def __enter__(self) -> "Server":
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self._address = self._listener.getsockname()
        self.url = f"http://127.0.0.1:{self._address[1]}/v1"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        socket.create_connection(self._address).close()  # closing a socket does not wake a blocked accept()
        self._acceptor.join()
        self._listener.close()
        with self._lock:
            for connection in self._connections:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def lm(self, model: str = "task", **options: Any) -> "dspy.LM":
        return connect(self.url, model, **options)

    def stats(self) -> Stats:
        with self._lock:
            return replace(self._stats, by_model=dict(self._stats.by_model))

    @property
    def requests(self) -> int:
        return self._stats.requests

    def complete(self, body: Body) -> Body:
        """Count and answer a chat request with no socket, delay or fault."""
        started = time.monotonic()
        self._arrive(body, b"")
        try:
            return self._complete("/v1/chat/completions", body)
        finally:
            self._leave(started)

    def bill(self, body: Body, hidden_tokens: int = 0) -> Body:
        """For a fault that changes the true answer: that answer, counted as served."""
        with self._lock:
            self._stats.output_tokens += hidden_tokens
        return self._complete("/v1/chat/completions", body)

    def _accept(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            if self._closed.is_set():
                connection.close()
                return
            with self._lock:
                self._connections.add(connection)
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError), connection, connection.makefile("rb") as stream:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._thread.connection = connection
            while (request := _read(stream)) and (answer := self._answer(*request)):
                connection.sendall(_encode(*answer))
        with self._lock:
            self._connections.discard(connection)

    def _answer(self, path: str, raw: bytes) -> Answer | None:
        if path == "/v1/stats":
            return 200, asdict(self.stats()), None
        if path not in ("/v1/chat/completions", "/v1/responses"):
            return error(404, "not_found", f"No such endpoint: {path}")
        body, started = json.loads(raw), time.monotonic()
        number = self._arrive(body, raw)
        try:
            fault = self.fault(number, body) if self.fault else None
            if fault in ("hang", "trickle"):
                self._stall(self._thread.connection, trickle=fault == "trickle")
            if fault:
                return None if isinstance(fault, str) else fault
            if self.latency and self._closed.wait(self.latency(body)):
                return None
            return 200, self._complete(path, body), None
        except Exception as bug:  # a 400 is not retried, so a mistake in a script shows at once
            return error(400, "script_error", f"The server's script raised {bug!r}")
        finally:
            self._leave(started)

    def _stall(self, connection: socket.socket, *, trickle: bool) -> None:
        with contextlib.suppress(OSError):
            if not trickle:
                connection.recv(1)
                return
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
            while not self._closed.wait(0.05):
                connection.sendall(b" ")

    def _arrive(self, body: Body, raw: bytes) -> int:
        with self._lock:
            stats = self._stats
            stats.requests += 1
            stats.active += 1
            stats.peak_concurrency = max(stats.peak_concurrency, stats.active)
            stats.by_model[body["model"]] = stats.by_model.get(body["model"], 0) + 1
            if self._log_kind == "bodies":
                self.log.append(body)
            elif self._log_kind:
                self.log.append(hashlib.sha256(raw or json.dumps(body).encode()).hexdigest())
            return stats.requests - 1

    def _leave(self, started: float) -> None:
        with self._lock:
            self._stats.active -= 1
            self._stats.busy_seconds += time.monotonic() - started

    def _complete(self, path: str, body: Body) -> Body:
        choices = [_cut(self.reply(body), body) for _ in range(body.get("n") or 1)]
        read = count_tokens(sum(len(text) for _, text in messages_of(body)))
        written = sum(count_tokens(len(text)) for text, _ in choices)
        with self._lock:
            self._stats.served += 1
            self._stats.input_tokens += read
            self._stats.output_tokens += written
        shape = _response if path == "/v1/responses" else _chat_completion
        return {"id": "loopback", "model": body["model"], **shape(choices, read, written)}


class ServerProcess:
    """A `Server` in a child process, so that its CPU time is not the caller's.

    `factory` is "module:function"; the child calls it with `arguments` (JSON values) to get the `Server`.
    """

    def __init__(self, factory: str, **arguments: Any) -> None:
        self._command = [sys.executable, "-m", "benchmarks.server", factory, json.dumps(arguments)]

    def __enter__(self) -> "ServerProcess":
        root = Path(__file__).resolve().parents[1]
        self._child = subprocess.Popen(self._command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._child.stdout
        self.url = self._child.stdout.readline().decode().strip()
        if not self.url:
            self.__exit__()
            raise RuntimeError(f"The server did not start: {self._command}")
        return self

    def __exit__(self, *exception: object) -> None:
        self._child.communicate()  # the child ends when its input closes, so it cannot outlive a killed parent

    def lm(self, model: str = "task", **options: Any) -> "dspy.LM":
        return connect(self.url, model, **options)

    def stats(self) -> Stats:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}/stats") as response:
            return Stats(**json.load(response))


def _read(stream: BinaryIO) -> tuple[str, bytes] | None:
    """The next request's path and body, or None once the client has gone."""
    first = stream.readline().split()
    length = 0
    while line := stream.readline().strip() if first else b"":
        if line.lower().startswith(b"content-length:"):
            length = int(line.partition(b":")[2])
    raw = stream.read(length)
    return (first[1].decode(), raw) if len(first) == 3 and len(raw) == length else None


def _encode(status: int, body: Any, headers: dict[str, str] | None) -> bytes:
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    fields = {"Content-Type": "application/json", "Content-Length": len(raw), **(headers or {})}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"HTTP/1.1 {status} {'OK' if status == 200 else 'Error'}\r\n{head}\r\n".encode() + raw


def _cut(text: str, body: Body) -> tuple[str, bool]:
    """The text up to any stop string and the token limit, and whether the limit cut it."""
    stops = body.get("stop") or []
    for stop in [stops] if isinstance(stops, str) else stops:
        text = text.partition(stop)[0]
    limit = body.get("max_tokens") or body.get("max_completion_tokens") or body.get("max_output_tokens")
    if limit and len(text) > limit * CHARS_PER_TOKEN:
        return text[: limit * CHARS_PER_TOKEN], True
    return text, False


def _chat_completion(choices: list[tuple[str, bool]], read: int, written: int) -> Body:
    return {
        "object": "chat.completion",
        "created": 0,
        "choices": [
            {
                "index": i,
                "message": {"role": "assistant", "content": text},
                "finish_reason": "length" if cut else "stop",
            }
            for i, (text, cut) in enumerate(choices)
        ],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


def _response(choices: list[tuple[str, bool]], read: int, written: int) -> Body:
    text, cut = choices[0]
    status = "incomplete" if cut else "completed"
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "object": "response",
        "created_at": 0,
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "output": [{"type": "message", "id": "message", "role": "assistant", "status": status, "content": content}],
        "usage": {"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
    }


def main(factory: str, arguments: str) -> None:
    module, _, function = factory.partition(":")
    with getattr(importlib.import_module(module), function)(**json.loads(arguments)) as server:
        print(server.url, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
