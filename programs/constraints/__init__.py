"""Checkers for the constraint types of IFEval (25), IF-RLVR (29 more) and IFBench (58).

They follow the behaviour of the benchmarks' own checkers, which is sometimes looser than a constraint's wording.
A constraint is plain JSON: `{"type": "count:numbers", "arguments": {"N": 2}}`.
"""

from typing import Any

from dspy_cevolve.errors import ConfigError

from . import ifbench_custom, ifbench_format, ifbench_words, ifeval, ifrlvr
from .checker import Checker
from .text import RELATIONS, check_installed, count_words, sentences

__all__ = ["RULES", "check_installed", "describe", "is_met", "measurements", "parse"]

Constraint = dict[str, Any]
RULES: dict[str, Checker] = (
    ifeval.RULES | ifrlvr.RULES | ifbench_words.RULES | ifbench_format.RULES | ifbench_custom.RULES
)
_LISTS = ("keywords", "forbidden_words")


def parse(kind: str, given: dict[str, Any] | None) -> Constraint:
    """A constraint from a row's `instruction_id_list` and `kwargs`, which may hold nulls and counts such as `5.0`."""
    arguments = {}
    for name in _rule(kind).parameters:
        value = (given or {}).get(name)
        if isinstance(value, list) and name not in _LISTS:  # IF-RLVR wraps some single keywords in a list
            value = value[0] if value else None
        if value is None:
            raise ConfigError(f"The constraint {kind} needs the argument {name!r}")
        if name.endswith("relation") and value not in RELATIONS:
            raise ConfigError(f"The {name} of {kind} must be one of {list(RELATIONS)}, not {value!r}")
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        arguments[name] = value.strip() if isinstance(value, str) and name != "prompt_to_repeat" else value
    return {"type": kind, "arguments": arguments}


def is_met(constraint: Constraint, response: str, *, loose: bool = False) -> bool:
    check = _rule(constraint["type"]).check
    candidates = [response]
    if loose:
        lines = response.split("\n")
        candidates += ["\n".join(kept).strip() for kept in (lines[1:], lines[:-1], lines[1:-1])]
        candidates += [text.replace("*", "") for text in candidates]
    return any(text.strip() and check(text, **constraint["arguments"]) for text in dict.fromkeys(candidates))


def describe(constraint: Constraint) -> str:
    return _rule(constraint["type"]).wording.format(**constraint["arguments"])


def measurements(response: str) -> str:
    """Counts that a model cannot make reliably by reading, for its feedback."""
    paragraphs = sum(bool(part.strip()) for part in response.split("\n\n"))
    return f"Words: {count_words(response)}. Sentences: {len(sentences(response))}. Paragraphs: {paragraphs}."


def _rule(kind: str) -> Checker:
    if kind not in RULES:
        raise ConfigError(f"{kind!r} is not a constraint type of IFBench, IFEval or IF-RLVR")
    return RULES[kind]
