"""The result that a worked solution ends in."""

import re
from fractions import Fraction
from typing import Any

_MARKED = re.compile(r"####[ \t]*(\S[^\n]*?)\s*\Z")
_MARKED_NUMBER = re.compile(r"^####[ \t]*(\$?-?\d[\d,./]*)[ \t\r]*$", re.MULTILINE)  # unlike a Markdown heading
_WITH_UNIT = re.compile(r"(\\?\$?-?\d[\d,./]*)(?: +(?!hundred|thousand|\w+illion|dozen)[a-z]{3,})+\.?")
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?(?:/\d+)?")
_FRACTION = re.compile(r"(-?\d{1,15})/([1-9]\d{0,14})")
_SENTENCE = re.compile(r"(?<!\S)[^\W\d]{2,}[:,]?\s")  # a plain word with more after it, unlike a bare result


def marked_answer(text: str) -> str | None:
    r"""What follows a closing `####`, or stands in the last `\boxed{...}`, or else the last `#### number`."""
    if marked := _MARKED.search(text):
        return marked[1]
    _, opening, rest = text.rpartition("\\boxed{")
    depth = 1
    for index, char in enumerate(rest if opening else ""):
        depth += (char == "{") - (char == "}")
        if not depth:
            return rest[:index]
    numbers = _MARKED_NUMBER.findall(text)
    return numbers[-1] if numbers else None


def final_answer(value: Any) -> str:
    """The marked result, or else a sentence's last number, without the notation that does not change it."""
    text = str(value).strip()
    if (marked := marked_answer(text)) is not None:
        text = marked_answer(marked) or marked
    elif _SENTENCE.search(text) and (numbers := _NUMBER.findall(text)):
        text = numbers[-1]
    text = re.sub(r"\\[dt]frac", r"\\frac", text)
    text = re.sub(r"\\text\{([^{}]*)\}", r"\1", text)
    if with_unit := _WITH_UNIT.fullmatch(text):
        text = with_unit[1]
    text = re.sub(r"\\?\$|\\left|\\right|\\[!,; ]|\*\*|\s", "", text).removesuffix(".")
    if parts := _FRACTION.fullmatch(re.sub(r"\\frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2", text)):
        fraction = Fraction(int(parts[1]), int(parts[2]))
        decimal = f"{float(fraction):.15g}"
        return decimal if Fraction(decimal) == fraction else str(fraction)
    return text.replace(",", "") if re.fullmatch(r"-?\d{1,3}(,\d{3})+(\.\d+)?", text) else text
