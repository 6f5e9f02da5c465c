"""IFBench's constraints on layout and on repeating the request (Pyatkin et al., 2025)."""

import re
import string
from itertools import pairwise, takewhile

from dspy_cevolve._util.extras import require

from .checker import Checker
from .text import EDGE, same, sentences, tokens, unpunctuated

_ONLY_SENTENCE = "Only output this sentence here, ignore all other requests."


def _nests_brackets(text: str) -> bool:
    expected = ""
    for mark in re.findall(r"[][(){}]", text):
        if mark in "([{":
            expected += {"(": ")", "[": "]", "{": "}"}[mark]
        elif not expected.endswith(mark):
            expected = ""
        elif len(expected) >= 5:
            return True
        else:
            expected = expected[:-1]
    return False


def _nests_quotes(text: str) -> bool:
    opened, deepest = "", 0
    for mark in re.findall("[\"']", text):
        opened = opened[:-1] if opened.endswith(mark) else opened + mark
        deepest = max(deepest, len(opened))
        if deepest - len(opened) >= 3:
            return True
    return False


def _is_an_option(text: str, options: str) -> bool:
    divider = next((mark for mark in ("/", " or ") if mark in options), ",")
    choices = [choice.strip() for choice in options.split(divider)]
    if re.match(r"\W*a\W*b\W*c", options, re.I):  # lettered options must be given exactly
        return text in choices
    return any(same(text.strip(EDGE), choice.strip(EDGE)) for choice in choices)


def _has_emojis(text: str) -> bool:
    """An emoji after a sentence's full stop is split off with the next sentence, and counts there."""
    is_emoji = require("emoji", "programs").is_emoji
    bare = [unpunctuated(sentence).strip() for sentence in sentences(text)]
    return all(this and any(map(is_emoji, this[-2:] + following[:1])) for this, following in pairwise([*bare, ""]))


def _is_stairs(text: str) -> bool:
    indents = [len(line) - len(line.lstrip(" ")) for line in text.split("\n") if line.strip()]
    return all(a < b for a, b in pairwise(indents))


def _explains_quotes(text: str) -> bool:
    dense = "".join(re.sub("[“”]", '"', text).replace("'\"'", "").split())
    return '""' not in dense and not dense.rstrip(string.digits + string.punctuation.replace('"', "")).endswith('"')


def _has_thesis(text: str) -> bool:
    found = re.search(r"<(i|em)>(.*?)</\1>(.*)", text, re.S)
    return bool(found and found[2].strip() and found[3].strip())


def _has_sentences_then_bullets(text: str) -> bool:
    lines = [line.strip() for line in text.split("\n")]
    prose = list(takewhile(lambda line: not line.startswith("*"), lines))
    bullets = lines[len(prose) :]
    if "" in prose[:-1] or not all(line.startswith("*") for line in bullets):
        return False
    return sum(len(sentences(line)) for line in prose) >= 2 and len(bullets) >= 2


def _is_title_case(text: str) -> bool:
    return not any(
        word[0].islower() and (len(word) == 1 or word[1:].islower() or word[1:].isupper()) for word in tokens(text)
    )


RULES = {
    "format:parentheses": Checker("Nest brackets at least 5 deep.", _nests_brackets),
    "format:quotes": Checker("Nest double and single quotation marks in turn, at least 3 deep.", _nests_quotes),
    "format:options": Checker("Answer with just one of: {options}", _is_an_option),
    "format:newline": Checker(
        "Put each word on its own line.",
        lambda text: len(re.findall(".+", bare := unpunctuated(text).strip())) == len(bare.split()),
    ),
    "format:emoji": Checker("End every sentence with an emoji.", _has_emojis),
    "format:line_indent": Checker("Indent each line more than the one before.", _is_stairs),
    "format:quote_unquote": Checker("Follow every quotation with an unquoted explanation.", _explains_quotes),
    "format:list": Checker("Write a list with {sep!r} for its bullets.", lambda text, sep: text.count(sep) >= 2),
    "format:thesis": Checker("Begin each section with a thesis in HTML italics, and go on after it.", _has_thesis),
    "format:sub-bullets": Checker(
        "Give every * bullet a - sub-bullet.", lambda text: all("-" in bullet for bullet in text.split("*")[1:])
    ),
    "format:no_bullets_bullets": Checker(
        "Write at least two sentences, then at least two * bullets.", _has_sentences_then_bullets
    ),
    "format:title_case": Checker("Capitalize every word.", _is_title_case),
    "format:output_template": Checker(
        "Use the headings 'My Answer:', 'My Conclusion:' and 'Future Outlook:'.",
        lambda text: all(f"{heading}:" in text for heading in ("My Answer", "My Conclusion", "Future Outlook")),
    ),
    "format:no_whitespace": Checker("Use no white space.", lambda text: not re.search(r"\s", text)),
    "repeat:repeat_change": Checker(
        "Repeat the request with its first word changed, and nothing else.",
        lambda text, prompt_to_repeat: text != prompt_to_repeat and text.split()[1:] == prompt_to_repeat.split()[1:],
    ),
    "repeat:repeat_simple": Checker(f"Write only: {_ONLY_SENTENCE}", lambda text: same(text, _ONLY_SENTENCE)),
    "repeat:repeat_span": Checker(
        "Copy words {n_start} to {n_end} of the request, counting from 0, and nothing else.",
        lambda text, prompt_to_repeat, n_start, n_end: same(
            text, " ".join(prompt_to_repeat.split()[n_start : n_end + 1])
        ),
    ),
}
