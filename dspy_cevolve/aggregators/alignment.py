"""Which items of several lists stand for the same thing."""

import re
from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher

from .answers import overlap, plurality, words

ALIKE = 0.5  # the least similarity of two wordings of one item
SPELT_ALIKE = 0.75  # and the least likeness of their letters, where their words differ

Column = dict[int, int]  # for each list that has the item: the list's index, and the item's place in it
Lists = Sequence[Sequence[Hashable]]  # of canonical forms


def align(lists: Lists) -> list[Column]:
    """A column for each item that any list has, in the order that the lists mostly give them.

    Lists of tags, which repeat, are matched by position. Lists of things are matched by likeness, in any order.
    """
    by_likeness = _by_likeness(lists)
    if any(isinstance(form, tuple) for forms in lists for form in forms):
        return by_likeness
    same_length = len(set(map(len, lists))) == 1
    by_position = [dict.fromkeys(range(len(lists)), place) for place in range(len(lists[0]))]
    if same_length and all(len(set(column.values())) == 1 for column in by_likeness):  # nothing has moved
        return by_position
    if any(len(set(forms)) < len(forms) for forms in lists):
        in_order = by_position if same_length else _in_order(lists)
        if _in_step(lists, in_order):
            return in_order
    return by_likeness


def shared(columns: list[Column], lists: int) -> list[Column]:
    """The items that more than half of the lists have."""
    return [column for column in columns if 2 * len(column) > lists]


def similarity(first: Hashable, second: Hashable) -> float:
    """Of two canonical forms, on 0 to 1. In a record, a field counts by its length."""
    if first == second:
        return 1.0
    if isinstance(first, str) and isinstance(second, str):
        numbers = [set(re.findall(r"\d+", text)) for text in (first, second)]
        if not (numbers[0] <= numbers[1] or numbers[1] <= numbers[0]):  # "room 12" is not "room 21"
            return 0.0
        letters = SequenceMatcher(None, first, second)
        spelling = letters.ratio() if letters.quick_ratio() >= SPELT_ALIKE else 0.0
        return max(overlap(words(first), words(second)), spelling if spelling >= SPELT_ALIKE else 0.0)
    if isinstance(first, tuple) and isinstance(second, tuple) and first[0] == second[0] == "dict":
        ours, theirs = dict(first[1:]), dict(second[1:])
        lengths = {key: len(f"{ours.get(key) or ''}{theirs.get(key) or ''}") for key in {**ours, **theirs}}
        alike = sum(length * similarity(ours.get(key), theirs.get(key)) for key, length in lengths.items())
        return alike / max(1, sum(lengths.values()))
    return overlap(words(first), words(second))


def _by_likeness(lists: Lists) -> list[Column]:
    columns: list[Column] = []
    for index, forms in enumerate(lists):
        waiting = dict(enumerate(forms))
        # Equal items are paired first, which leaves few to compare letter by letter.
        for column in columns:
            known = {lists[other][place] for other, place in column.items()}
            if equal := [place for place, form in waiting.items() if form in known]:
                column[index] = equal[0]
                del waiting[equal[0]]
        pairs = [
            (max(similarity(form, lists[other][at]) for other, at in column.items()), number, place)
            for number, column in enumerate(columns)
            if index not in column
            for place, form in waiting.items()
        ]
        for likeness, number, place in sorted(pairs, key=lambda pair: -pair[0]):
            if likeness >= ALIKE and place in waiting and index not in columns[number]:
                columns[number][index] = place
                del waiting[place]
        columns += [{index: place} for place in waiting]

    def mean_position(column: Column) -> float:
        return sum((place + 0.5) / len(lists[index]) for index, place in column.items()) / len(column)

    return sorted(columns, key=mean_position)


def _in_step(lists: Lists, columns: list[Column]) -> bool:
    """Whether each list has the column's commonest item in at least half of its places."""
    agreeing = [0] * len(lists)
    for column in shared(columns, len(lists)):
        forms = [lists[index][place] for index, place in column.items()]
        for index, form in zip(column, forms, strict=True):
            agreeing[index] += form == forms[plurality(forms)]
    return all(2 * count >= len(forms) for count, forms in zip(agreeing, lists, strict=True))


def _in_order(lists: Lists) -> list[Column]:
    """Adds one list at a time, with the fewest items replaced, inserted or left out (Needleman and Wunsch)."""
    columns: list[Column] = []
    for index, forms in enumerate(lists):
        known = [{lists[other][place] for other, place in column.items()} for column in columns]
        # edits[c][p]: the fewest that turn the first c columns into the first p items.
        edits = [list(range(len(forms) + 1))]
        for count, choices in enumerate(known, 1):
            above, row = edits[-1], [count]
            for place, form in enumerate(forms):
                row.append(min(above[place] + (form not in choices), above[place + 1] + 1, row[place] + 1))
            edits.append(row)
        count, place, backwards = len(columns), len(forms), []
        while count or place:
            cost = edits[count][place]
            if count and place and cost == edits[count - 1][place - 1] + (forms[place - 1] not in known[count - 1]):
                count, place = count - 1, place - 1
                backwards.append({**columns[count], index: place})
            elif count and cost == edits[count - 1][place] + 1:
                count -= 1
                backwards.append(columns[count])
            else:
                place -= 1
                backwards.append({index: place})
        columns = backwards[::-1]
    return columns
