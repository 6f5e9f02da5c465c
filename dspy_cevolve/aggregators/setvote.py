"""A vote on each item of a collection."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from statistics import median_high
from typing import Any, ClassVar

from .._util.equality import canonical, canonical_set, form_for, part_type
from .rule import FieldRule, Fields, commonest

COLLECTIONS = (list, tuple, set, frozenset)
Occurrence = tuple[Hashable, int]  # an item's form, and whether this is its first mention, its second, and so on


class SetVote(FieldRule):
    """Keeps the items that more than half of the members found; with `union=True`, those that any found.

        SetVote(fields=["documents"])

    A field that is not a collection goes to its commonest value.
    """

    name = "set"
    options: ClassVar[tuple[str, ...]] = ("union",)

    def __init__(self, fields: Fields = None, union: bool = False) -> None:
        super().__init__(fields)
        self.union = union

    def form(self, value: Any, annotation: Any = None) -> Hashable:
        return canonical_set(value, annotation) if isinstance(value, COLLECTIONS) else canonical(value, annotation)

    def settled(self, answers: Sequence[Hashable], waiting: int) -> bool:
        return not self.union and super().settled(answers, waiting)

    def count_backers(self, name: str, merged: Any, values: list[Any], annotation: Any) -> dict[str, int]:
        """A collection is backed as far as its most disputed item, kept or dropped."""
        if not isinstance(merged, COLLECTIONS):
            return super().count_backers(name, merged, values, annotation)
        form = form_for(part_type(annotation, merged))
        kept = set(map(form, merged))
        found = [set(map(form, value)) for value in values if isinstance(value, COLLECTIONS)]
        backers = [sum((item in items) == (item in kept) for items in found) for item in kept.union(*found)]
        return {name: min(backers, default=len(found))}

    def merge(self, inputs: Mapping[str, Any], name: str, values: list[Any]) -> Any:
        collections = [value for value in values if isinstance(value, COLLECTIONS)]
        if not collections:
            return commonest(values, self.types.get(name))
        return self._keep(collections, len(values), self.types.get(name))

    def _keep(self, collections: list[Any], voters: int, annotation: Any) -> Any:
        return common_items(collections, voters, annotation, union=self.union)


class TopItems(SetVote):
    """Keeps the items that the most members found, and as many as the middle member returned: for retrieved documents.

        TopItems(fields=["documents"])

    Items with equal backing come in the strongest member's order, and then in the next one's.
    """

    name = "top"
    options = ()

    def __init__(self, fields: Fields = None) -> None:
        super().__init__(fields)

    def _keep(self, collections: list[Any], voters: int, annotation: Any) -> Any:
        finders, wording = _found(collections, annotation)
        ranked = [wording[form, nth] for (form, nth), _ in finders.most_common() if nth == 1]
        return _like(collections[0], ranked[: median_high(map(len, collections))])


def common_items(collections: Sequence[Any], voters: int, annotation: Any, *, union: bool = False) -> Any:
    """The items that more than half of the voters found, each as often as more than half list it."""
    finders, wording = _found(collections, annotation)
    kept = [item for (form, nth), item in wording.items() if 2 * finders[form, nth] > voters or (union and nth == 1)]
    return _like(collections[0], kept)


def _found(collections: Sequence[Any], annotation: Any) -> tuple[Counter[Occurrence], dict[Occurrence, Any]]:
    """How many of the collections have each occurrence, and how the first of them words it."""
    finders: Counter[Occurrence] = Counter()
    wording: dict[Occurrence, Any] = {}
    for collection in collections:
        seen: Counter[Hashable] = Counter()
        for item in collection if isinstance(collection, list | tuple) else sorted(collection, key=repr):
            form = canonical(item, part_type(annotation, collection))
            seen[form] += 1
            finders[form, seen[form]] += 1
            wording.setdefault((form, seen[form]), item)
    return finders, wording


def _like(collection: Any, items: list[Any]) -> Any:
    return next(kind for kind in COLLECTIONS if isinstance(collection, kind))(items)
