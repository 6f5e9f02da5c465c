"""Each prompt of the lineage, with the one name and the one score that the page and its figures give it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .._util.text import show
from ..store.record import Birth, RunRecord
from .changes import Change, changes

if TYPE_CHECKING:
    from ..voting.prompts import Prompt

_CONTEXT = 160  # unchanged characters shown beside a child's edit
_VERBS = {
    "edit": "An edit of",
    "examples": "Other demos for",
    "relabelled": "Relabelled demos for",
    "merge": "A merge of",
    "undo": "One change undone in",
    "nearest": "Retrieved demos for",
}


@dataclass(eq=False)
class Individual:
    """`index` is its place in time, by which the page's links find it."""

    index: int
    birth: Birth
    name: str
    is_member: bool  # of what the search found
    parents: list["Individual"] = field(repr=False)

    @property
    def score(self) -> float | None:
        """Its mean on the examples that the search ran it on. Only one that never ran alone has an estimate."""
        return self.birth.estimate if self.birth.score is None else self.birth.score

    @property
    def verb(self) -> str:
        return _VERBS.get(self.birth.operator, "A child of")

    def changes_from(self, other: Birth, *, whole: bool = False) -> list[Change]:
        return changes(other, self.birth, None if whole else _CONTEXT)


def individuals_of(run: RunRecord) -> dict[str, Individual]:
    """By id, in the order of time. A run that starts from an ensemble has several without a parent."""
    founders = sum(not birth.parents for birth in run.lineage)
    kind = "Earlier" if run.verdict and run.verdict.is_update else "Seed"
    found: dict[str, Individual] = {}
    for index, birth in enumerate(sorted(run.lineage, key=lambda birth: (bool(birth.parents), birth.iteration))):
        name = kind if founders == 1 else f"{kind} {index + 1}"
        if birth.parents:
            name = f"Child {index - founders + 1}"
        parents = [found[parent] for parent in birth.parents if parent in found]
        found[birth.id] = Individual(index, birth, name, birth.id in run.members, parents)
    return found


def line_of(members: Iterable[Individual]) -> set[Individual]:
    """These and all that they descend from."""
    line, waiting = set(), list(members)
    while waiting:
        if (one := waiting.pop()) not in line:
            line.add(one)
            waiting += one.parents
    return line


def prompts_of(plan: RunRecord, seat: int, birth: Birth) -> list["Prompt"]:
    """A run that did not store its members' prompts still has their instructions and demos, but not the messages."""
    from ..voting.prompts import Prompt  # it imports DSPy

    if plan.member_prompts:
        return [Prompt(**prompt) for prompt in plan.member_prompts if prompt["member"] == seat]
    prompts = []
    for name, instructions in birth.instructions.items():
        demos = [{key: show(value) for key, value in demo.items()} for demo in birth.demos.get(name, [])]
        prompts.append(Prompt(seat, name, instructions, demos, messages=[]))
    return prompts
