"""Whether values come from a fixed set, and how to tell a model the sets and keys in a JSON answer."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from .values import clean, label_key

MAX_LABELS = 1_000
MAX_LABEL_CHARS = 80


def spellings(values: Sequence[Any]) -> dict[str, Counter[str]]:
    """For each different value, how often it is written in each way."""
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in Counter(map(clean, values)).items():
        found[label_key(text)][text] = count
    return found


def may_be_labels(values: Sequence[Any]) -> bool:
    """Whether the values are short, and either recur or are just two."""
    found = spellings(values)
    return 0 < len(found) <= max(2, 0.7 * len(values)) and max(map(len, found)) <= MAX_LABEL_CHARS


def is_fixed_set(values: Sequence[Any]) -> bool:
    """The share of the values that occur only once estimates how often new data will have a new one (Good, 1953)."""
    counts = [group.total() for group in spellings(values).values()]
    return len(counts) <= MAX_LABELS and counts.count(1) <= len(values) / 10 and may_be_labels(values)


def describe_json(values: Sequence[Any]) -> str:
    return f"A JSON {_shape(values)}"


def _shape(values: Sequence[Any], many: bool = False) -> str:
    """What the values have in common, in words, or "" if they are plain and free. `many` are the items of a list."""
    objects = [value for value in values if isinstance(value, dict)]
    lists = [value for value in values if isinstance(value, list)]
    plural = "s" if many else ""
    if objects:
        return f"object{plural} {_keys(objects)}".strip()
    if many and len(set(map(len, lists))) == 1:
        parts = [_shape(part) or _plain(part) for part in zip(*lists, strict=True)]
        return f"lists like [{', '.join(f'<{part}>' for part in parts)}]"
    if lists:
        items = [item for value in lists for item in value]
        return f"list{plural} of {_shape(items, many=True) or f'{_plain(items)}s'}"
    texts = [value for value in values if isinstance(value, str) and value.strip()]
    if is_fixed_set(texts):
        usual = sorted(group.most_common(1)[0][0] for group in spellings(texts).values())
        return f"{'items from' if many else 'one of'}: {'; '.join(usual)}"
    return ""


def _keys(objects: list[dict[str, Any]]) -> str:
    """Keys that hardly recur are part of the answer, and are not given away."""
    by_key = defaultdict(list)
    for record in objects:
        for key, value in record.items():
            by_key[key].append(value)
    keys = sorted(by_key, key=lambda key: -len(by_key[key]))
    shared = [key for key in keys if len(by_key[key]) > 1 or len(objects) == 1]
    if not is_fixed_set([key for record in objects for key in record]):
        keys = [key for key in shared if 2 * len(by_key[key]) >= len(objects)]
    named = [f"{key} ({shape})" if (shape := _shape(by_key[key])) else key for key in keys]
    if len(keys) < len(by_key):
        rest = _shape([value for key, values in by_key.items() if key not in keys for value in values])
        named.append(f"{'and others ' if keys else ''}that the input calls for" + (f" (each: {rest})" if rest else ""))
    return f"with the keys {', '.join(named)}" if named else ""


def _plain(values: Sequence[Any]) -> str:
    return "number" if values and all(isinstance(value, int | float) for value in values) else "text"
