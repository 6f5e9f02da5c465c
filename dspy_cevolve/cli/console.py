"""What the command prints: the result on standard output, remarks on standard error."""

import re
import sys
from dataclasses import dataclass
from typing import Any, TextIO

from .data.values import to_json

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Result:
    """What a command found, for people and for `--json`."""

    lines: list[str]
    data: dict[str, Any]
    exit_code: int = 0


@dataclass(frozen=True)
class Console:
    as_json: bool = False
    quiet: bool = False

    def remark(self, *lines: str) -> None:
        if lines and not self.quiet:
            _write("\n".join(lines), sys.stderr)

    def result(self, result: Result) -> int:
        text = to_json(result.data, indent=2) if self.as_json else "\n".join(result.lines)
        _write(text, sys.stdout)
        return result.exit_code

    def failure(self, kind: str, message: str, exit_code: int) -> int:
        _write(f"cevolve: {message}", sys.stderr)
        if self.as_json:
            self.result(Result([], {"error": kind, "message": message, "exit_code": exit_code}))
        return exit_code


def _write(text: str, stream: TextIO) -> None:
    """Text from files and models must not drive the terminal, nor fail on one that is not UTF-8."""
    text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
