"""How likely two canonical forms are to be wordings of one thing."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from difflib import SequenceMatcher
from typing import Any

from .._util.equality import LabelForm, as_number
from .answers import overlap, words

ALIKE = 0.5  # the least similarity of two wordings of one item
SPELT_ALIKE = 0.75  # and the least likeness of their letters, where their words differ
REWORDED = 0.7  # and the least overlap of their words, where one word stands in the place of another


def similarity(first: Hashable, second: Hashable, common: Collection[Hashable] = ()) -> float:
    """On 0 to 1. That two records agree on one of the `common` fields does not count."""
    if first == second:
        return 1.0
    if isinstance(first, LabelForm) and isinstance(second, LabelForm):
        return 0.0
    if (ours := _record(first)) and (theirs := _record(second)):
        return _record_similarity(ours, theirs, common)
    in_words = overlap(words(first), words(second))
    in_letters = 0.0
    if isinstance(first, str) and isinstance(second, str):
        numbers = [set(re.findall(r"\d+", text)) for text in (first, second)]
        if not (numbers[0] <= numbers[1] or numbers[1] <= numbers[0]):  # "room 12" is not "room 21"
            return 0.0
        in_letters = _spelling(first, second)
    likeness = max(in_words, in_letters)
    if likeness and in_words < REWORDED and _replaces_a_word(words(first), words(second)):
        return 0.0
    return likeness


def common_fields(lists: Sequence[Sequence[Hashable]]) -> set[Hashable]:
    """The fields, such as an entity's type, in which most records of some list have the same value as another."""
    common = set()
    for forms in lists:
        records = [record for record in map(_record, set(forms)) if record]
        for key in {key for record in records for key in record}:
            counts = Counter(record.get(key) for record in records)
            if 2 * sum(count for count in counts.values() if count > 1) > len(records):
                common.add(key)
    return common


def _record(form: Hashable) -> dict[Hashable, Any]:
    return dict(form[1:]) if isinstance(form, tuple) and form[:1] == ("dict",) else {}


def _record_similarity(ours: dict[Hashable, Any], theirs: dict[Hashable, Any], common: Collection[Hashable]) -> float:
    """A field counts by its length, but one text, such as a long type, does not make up for another that differs."""
    pairs = {key: (ours.get(key), theirs.get(key)) for key in {**ours, **theirs}}
    alike = {key: similarity(*pair) for key, pair in pairs.items() if key not in common or pair[0] != pair[1]}
    texts = [key for key in alike if key not in common and all(map(_is_text, pairs[key]))]
    if sum(alike[key] >= ALIKE for key in texts) < min(2, len(texts)):
        return 0.0
    lengths = {key: sum(len(str(form or "")) for form in pairs[key]) for key in alike}
    return sum(lengths[key] * alike[key] for key in alike) / max(1, sum(lengths.values()))


def _is_text(form: Hashable) -> bool:
    return isinstance(form, str) and form not in ("", "true", "false") and as_number(form) is None


def _spelling(first: str, second: str) -> float:
    letters = SequenceMatcher(None, first, second)
    ratio = letters.ratio() if letters.quick_ratio() >= SPELT_ALIKE else 0.0
    return ratio if ratio >= SPELT_ALIKE else 0.0


def _replaces_a_word(first: set[str], second: set[str]) -> bool:
    """Whether each has a word that the other lacks in any spelling, as "Bank of America" and "Bank of England" do."""

    def has_own_word(ours: set[str], theirs: set[str]) -> bool:
        return any(
            not any(word in other or other in word or _spelling(word, other) for other in theirs - ours)
            for word in ours - theirs
            if not word.isdigit()
        )

    return has_own_word(first, second) and has_own_word(second, first)
