"""Children that are refused however well they would score."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import dspy

from .._util.text import clip, show
from .problems import Unusable

_SNIPPET = 100  # characters from the start of an input that count as a copy of it
_TELLING = 20  # an input this long is no coincidence
_SHORT_COPIES = 3
_SUBSTANTIAL_CHARS = 200
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Chinese characters, which are written without spaces.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_UNSPACED_PHRASE = 5  # characters

_NAME = r"[^\W\d][\w.-]*"
_PLACEHOLDER = re.compile(
    "|".join(
        [
            r"(?P<maths>\\[A-Za-z]+(?:\{[^{}]*\})+|\$[A-Za-z]\w*\$)",  # LaTeX, matched only to be skipped
            r"\$?\{\{\{?[^{}\"\n][^{}\n]*\}\}\}?",  # Jinja, Mustache, Handlebars, Go
            r"\{%.+?%\}|<%.+?%>",  # Jinja and Liquid statements, ERB and EJS
            r"[$#]\{[^{}\n]+\}|\$[A-Za-z_]\w+",  # shell, JavaScript, Ruby, string.Template
            rf"\{{(?:{_NAME}|\d+)(?:\[\w+\])*(?:![rsa])?(?::[^{{}}\s]+)?\}}",  # str.format
            r"%\(\w+\)[-+.\d]*[sdfr]|(?<![\w%])%[sd]\b",  # printf
            rf"\[\[ ?{_NAME} ?\]\]|<< ?{_NAME} ?>>",
            r"<[A-Z][A-Z_\d]{2,}>|\[[A-Z][A-Z_\d]{2,}\]|%[A-Z][A-Z_\d]+%|__[A-Z][A-Z_\d]+__",
        ]
    )
)


def placeholders(text: str) -> list[str]:
    """The template variables and statements in an instruction, in any of the usual syntaxes."""
    return [match.group() for match in _PLACEHOLDER.finditer(text) if not match["maths"]]


class Guards:
    """Checks a child's length, that it keeps the protected text, and that it does not paste training inputs."""

    def __init__(self, feedback_set: Sequence[dspy.Example], max_chars: int, protected: Iterable[str] = ()) -> None:
        self.max_chars = max_chars
        self._protected = list(dict.fromkeys(protected))
        self._inputs = [_snippets(example) for example in feedback_set]
        # An input that most examples share, such as a list of options, is part of the task and not of the data.
        counts = Counter(text for inputs in self._inputs for text in inputs)
        self._common = {text for text, count in counts.items() if count > max(1, len(feedback_set) / 2)}

    def kept(self, instruction: str) -> list[str]:
        """The protected text that this instruction holds, and that its children must hold too."""
        return [text for text in self._protected if holds(instruction, text)]

    def check(self, before: Mapping[str, str], after: Mapping[str, str], shown: Sequence[int]) -> None:
        for name, text in after.items():
            if len(text) > self.max_chars:
                raise Unusable(
                    f"The instruction of {name} would have {len(text):,} characters, and the limit is "
                    f"{self.max_chars:,} (max_instruction_chars). Make it shorter."
                )
            if lost := [part for part in self.kept(before[name]) if not _keeps(before[name], text, part)]:
                quoted = ", ".join(f'"{clip(part, 200)}"' for part in lost)
                raise Unusable(f"The instruction of {name} must keep this text word for word: {quoted}.")
        if self._pasted(before, after, shown):
            raise Unusable("The edit copies inputs from the examples. State the general rule instead.")

    def without_pasted_lines(
        self, before: Mapping[str, str], after: Mapping[str, str], shown: Sequence[int]
    ) -> dict[str, str]:
        """Drops the lines that quote inputs, where they only illustrate a long edit that stands without them."""
        pasted = self._pasted(before, after, shown)
        trimmed = dict(after)
        for name, text in after.items() if pasted else ():
            lines = text.split("\n")
            quoting = [any(one in _plain(line) for one in pasted) for line in lines]
            rest = _without_lines(lines, quoting)
            written = sum(len(line) for line in rest.split("\n") if line not in before[name])
            if written >= max(_SUBSTANTIAL_CHARS, len(text) - len(rest)):
                trimmed[name] = rest
        return trimmed

    def _pasted(self, before: Mapping[str, str], after: Mapping[str, str], shown: Sequence[int]) -> list[str]:
        """The inputs that the edit copies, unless they are few and short enough to be a coincidence."""
        old, new = _plain(" ".join(before.values())), _plain(" ".join(after.values()))
        inputs = set().union(*(self._inputs[example] for example in shown)) - self._common
        copies = [text for text in inputs if text in new and text not in old]
        is_telling = len(copies) >= _SHORT_COPIES or any(_size(text) >= _TELLING for text in copies)
        return copies if is_telling else []


def holds(instruction: str, text: str) -> bool:
    """Word for word, though lines may be wrapped differently. `$user` is not held by `$username`."""
    ending = r"(?![A-Za-z0-9_])" if re.search(r"[A-Za-z0-9_]\Z", text) else ""
    return bool(re.search(r"\s+".join(map(re.escape, text.split())) + ending, instruction))


def _keeps(before: str, after: str, part: str) -> bool:
    """A placeholder must still be that placeholder, and one that is filled by position must be there as often."""
    wanted = placeholders(before).count(part)
    if not wanted:
        return holds(after, part)
    found = placeholders(after).count(part)
    return found == wanted if part in ("%s", "%d") else found > 0


def _without_lines(lines: Sequence[str], unwanted: Sequence[bool]) -> str:
    """Also without the lines indented under them, or a "For example:" that is left with nothing after it."""
    kept: list[str] = []
    dropped_indent = None
    for line, is_unwanted in zip([*lines, ""], [*unwanted, False], strict=True):
        indent = len(line) - len(line.lstrip())
        if dropped_indent is not None and line.strip() and indent > dropped_indent:
            continue
        if is_unwanted:
            dropped_indent = indent
            continue
        if dropped_indent is not None and not line.strip():
            text = "\n".join(kept).rstrip()
            kept = text.split("\n")[:-1] if text.endswith((":", ":**")) else kept
        dropped_indent = None
        kept.append(line)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip()


def _snippets(example: dspy.Example) -> set[str]:
    starts = [show(value).strip()[: 4 * _SNIPPET] for value in example.inputs().values()]
    return {_plain(text)[:_SNIPPET] for text in starts if _is_phrase(text)} - {""}


def _is_phrase(text: str) -> bool:
    """A single word may be a term that the instruction needs."""
    return len(text.split()) > 1 or len(_UNSPACED.findall(text)) >= _UNSPACED_PHRASE


def _size(text: str) -> int:
    """A character of a script without spaces says about as much as two letters."""
    return len(text) + len(_UNSPACED.findall(text))


def _plain(text: str) -> str:
    """Only the words, since a model that quotes an input often mends its punctuation."""
    letters = unicodedata.normalize("NFKC", text).casefold()
    return " ".join("".join(" " if unicodedata.category(char)[0] == "P" else char for char in letters).split())
