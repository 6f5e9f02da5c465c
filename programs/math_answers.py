"""Extracting and comparing the answers of MATH."""

import atexit
import json
import re
import subprocess
import sys
import threading
from functools import cache

from dspy_cevolve._util.extras import require
from dspy_cevolve.errors import MetricError

# In the order of Hendrycks et al. (2021), whose rules these are. Order matters: `\\frac` must become `\frac` first.
_RESPELLINGS = [
    ("\n", ""),
    (r"\!", ""),
    ("\\\\", "\\"),
    ("tfrac", "frac"),
    ("dfrac", "frac"),
    *[(mark, "") for mark in (r"\left", r"\right", r"^{\circ}", r"^\circ", r"\$", r"\%", "%")],
    (" .", " 0."),
    ("{.", "{0."),
]


def last_boxed(text: str) -> str | None:
    r"""The content of the last `\boxed{...}` or `\fbox{...}`; None if there is none, or it is not closed."""
    boxes = list(re.finditer(r"\\boxed\s*", text)) or list(re.finditer(r"\\fbox\s*", text))
    if not boxes:
        return None
    rest = text[boxes[-1].end() :]
    if not rest.startswith("{"):
        bare = re.match(r"[^\s$]+", rest)
        return bare[0].rstrip(".") if bare else None
    depth = 0
    for token in re.finditer(r"\\.|[{}]", rest, re.S):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return rest[1 : token.start()].strip()
    return None


def final_answer(text: str) -> str:
    """The last box of a reply; with no box, the reply itself without the marks of inline mathematics."""
    boxed = last_boxed(text)
    if boxed is not None:
        return boxed
    inline = re.fullmatch(r"\$+([^$]*)\$+|\\[(\[](.*)\\[)\]]", text.strip(), re.S)
    return ((inline[1] or inline[2] or "") if inline else text).strip()


def normalize(answer: str) -> str:
    """The form in which Hendrycks's match compares answers."""
    for old, new in _RESPELLINGS:
        answer = answer.replace(old, new)
    value, *units = answer.split(r"\text{ ")
    if len(units) > 1 or (units and not value.strip()):  # words, not a number with its unit
        return answer
    value = re.sub(r"^\.", "0.", value)
    value = re.sub(r"^[^=]{0,2}=(?=[^=]*$)", "", value)
    value = re.sub(r"\\sqrt([^{])", r"\\sqrt{\1}", value).replace(" ", "")
    value = re.sub(r"\\frac([^{])([^{])", r"\\frac{\1}{\2}", value)
    value = re.sub(r"\\frac([^{])", r"\\frac{\1}", value)
    whole = r"(0|-?[1-9]\d*)"
    return re.sub(rf"^{whole}/{whole}$", r"\\frac{\1}{\2}", "1/2" if value == "0.5" else value)


# math-verify bounds its time with signals, which only a main thread gets, and metrics run in other threads.
_VERIFIER = """
import json, sys
from math_verify import parse, verify
for line in sys.stdin:
    gold, answer = (parse("\\\\boxed{" + text + "}") for text in json.loads(line))
    print(json.dumps(bool(verify(gold, answer))), flush=True)
"""
_verifying = threading.Lock()


@cache
def _verifier() -> "subprocess.Popen[str]":
    require("math_verify", "programs")
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        [sys.executable, "-c", _VERIFIER], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
    )
    atexit.register(process.kill)
    return process


def equivalent(gold: str, answer: str) -> bool:
    """Whether `math-verify` finds the two equal, as it does `0.75` and `3/4`."""
    with _verifying:
        process = _verifier()
        assert process.stdin and process.stdout
        try:
            print(json.dumps([gold, answer]), file=process.stdin, flush=True)
            return bool(json.loads(process.stdout.readline()))
        except (OSError, ValueError) as error:
            _verifier.cache_clear()
            raise MetricError(f"math-verify stopped while comparing {answer!r:.100} with {gold!r}.") from error
