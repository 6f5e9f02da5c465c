"""Which items of several lists stand for the same thing."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import combinations

from .answers import plurality
from .likeness import ALIKE, common_fields, similarity

Column = dict[int, int]  # for each list that has the item: the list's index, and the item's place in it
Lists = Sequence[Sequence[Hashable]]  # of canonical forms


def align(lists: Lists) -> list[Column]:
    """A column for each item that any list has, in the order that the lists mostly give them.

    Lists of tags are matched by position: their items repeat, or each position has a majority. Lists of things are
    matched by likeness, in any order.
    """
    by_likeness = _by_likeness(lists)
    if any(isinstance(form, tuple) for forms in lists for form in forms):
        return by_likeness
    same_length = len(set(map(len, lists))) == 1
    by_position = [dict.fromkeys(range(len(lists)), place) for place in range(len(lists[0]))]
    nothing_moved = all(len(set(column.values())) == 1 for column in by_likeness)
    if same_length and (nothing_moved or all(map(_has_majority, zip(*lists, strict=True)))):
        return by_position
    if any(len(set(forms)) < len(forms) for forms in lists):
        in_order = by_position if same_length else _in_order(lists)
        if _in_step(lists, in_order):
            return in_order
    return by_likeness


def shared(columns: list[Column], lists: int) -> list[Column]:
    """The items that more than half of the lists have."""
    return [column for column in columns if 2 * len(column) > lists]


def _has_majority(forms: Sequence[Hashable]) -> bool:
    return 2 * forms.count(forms[plurality(forms)]) > len(forms)


def _equal_items(lists: Lists) -> list[tuple[Hashable, Column]]:
    """A column for each form, and another for each time that a list repeats it."""
    columns: dict[tuple[Hashable, int], Column] = {}
    for index, forms in enumerate(lists):
        seen: Counter[Hashable] = Counter()
        for place, form in enumerate(forms):
            seen[form] += 1
            columns.setdefault((form, seen[form]), {})[index] = place
    return [(form, column) for (form, _), column in columns.items()]


def _by_likeness(lists: Lists) -> list[Column]:
    """Joins the columns of equal items, the most alike first. Two items that one list has apart are never joined."""
    equal, common = _equal_items(lists), common_fields(lists)
    pairs = [
        (similarity(equal[first][0], equal[second][0], common), first, second)
        for first, second in combinations(range(len(equal)), 2)
        if equal[first][1].keys().isdisjoint(equal[second][1])
    ]
    columns = {number: column for number, (_, column) in enumerate(equal)}
    homes = list(columns)  # for each column of equal items, the one that it is now part of
    for likeness, first, second in sorted(pairs, key=lambda pair: -pair[0]):
        kept, joining = sorted((homes[first], homes[second]))
        if likeness >= ALIKE and columns[kept].keys().isdisjoint(columns[joining]):
            columns[kept] = dict(sorted({**columns[kept], **columns.pop(joining)}.items()))
            homes = [kept if home == joining else home for home in homes]

    def mean_position(column: Column) -> float:
        return sum((place + 0.5) / len(lists[index]) for index, place in column.items()) / len(column)

    return sorted(columns.values(), key=mean_position)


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
