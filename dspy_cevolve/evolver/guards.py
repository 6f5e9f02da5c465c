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
        self._inputs = [
            {_plain(show(value))[:_SNIPPET] for value in example.inputs().values()} for example in feedback_set
        ]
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
            if lost := [part for part in self.kept(before[name]) if not holds(text, part)]:
                quoted = ", ".join(f'"{clip(part, 200)}"' for part in lost)
                raise Unusable(f"The instruction of {name} must keep this text word for word: {quoted}.")
        old, new = _plain(" ".join(before.values())), _plain(" ".join(after.values()))
        inputs = set().union(*(self._inputs[example] for example in shown)) - self._common
        copies = [text for text in inputs if _is_phrase(text) and text in new and text not in old]
        if len(copies) >= _SHORT_COPIES or any(_size(text) >= _TELLING for text in copies):
            raise Unusable("The edit copies inputs from the examples. State the general rule instead.")


def holds(instruction: str, text: str) -> bool:
    """Word for word, though lines may be wrapped differently. `$user` is not held by `$username`."""
    ending = r"(?![A-Za-z0-9_])" if re.search(r"[A-Za-z0-9_]\Z", text) else ""
    return bool(re.search(r"\s+".join(map(re.escape, text.split())) + ending, instruction))


def _is_phrase(text: str) -> bool:
    """A single word may be a term that the instruction needs."""
    return " " in text or len(_UNSPACED.findall(text)) >= _UNSPACED_PHRASE


def _size(text: str) -> int:
    """A character of a script without spaces says about as much as two letters."""
    return len(text) + len(_UNSPACED.findall(text))


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
