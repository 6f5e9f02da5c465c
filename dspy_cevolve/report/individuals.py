"""What the page says about each individual of the lineage, and about each member."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .._util.text import show
from ..store.record import Birth, Migration, RunRecord
from .canvas import island_name
from .changes import Change, changes

if TYPE_CHECKING:
    from ..voting.prompts import Prompt

_CONTEXT = 160  # unchanged characters shown beside a child's edit
_VERBS = {
    "edit": "An edit of",
    "examples": "Other demos for",
    "merge": "A merge of",
    "undo": "One change undone in",
    "nearest": "Retrieved demos for",
}


@dataclass
class Record:
    """What a click on an individual shows."""

    index: int
    birth: Birth
    title: str
    verb: str
    level: float | None  # its height in the lineage
    fate: str  # whether it was kept, and why
    parents: list["Record"]
    changes: list[list[Change]]  # against each parent
    moves: list[Migration] = field(default_factory=list)


@dataclass(frozen=True)
class Member:
    """A member's prompts, one for each predictor, and how they differ from the seed's."""

    record: Record
    score: float | None
    prompts: list["Prompt"]
    changes: list[Change]


def titles(run: RunRecord) -> list[str]:
    """A name for each individual of the lineage. A run that starts from an ensemble has several seeds."""
    names, seeds, children = [], 0, 0
    for birth in run.lineage:
        if birth.parents:
            children += 1
            name = f"Child {children}"
        else:
            seeds += 1
            name = "Seed" if seeds == 1 else f"Seed {seeds}"
        names.append(f"{name} (member {run.members.index(birth.id) + 1})" if birth.id in run.members else name)
    return names


def own_score(run: RunRecord, birth: Birth) -> float | None:
    """Its mean on all validation examples, or else the search's estimate, since a mean of a few says less."""
    in_full = run.scores is not None and birth.examples >= run.scores.examples
    return birth.score if in_full or birth.estimate is None else birth.estimate


def records_of(run: RunRecord) -> list[Record]:
    records: list[Record] = []
    by_id: dict[str, Record] = {}
    for index, (birth, title) in enumerate(zip(run.lineage, titles(run), strict=True)):
        parents = [by_id[parent] for parent in birth.parents if parent in by_id]
        edits = [changes(parent.birth, birth, _CONTEXT) for parent in parents] or [changes(birth, birth)]
        verb = _VERBS.get(birth.operator, "A child of")
        records.append(Record(index, birth, title, verb, own_score(run, birth), _fate(run, birth), parents, edits))
        by_id[birth.id] = records[-1]
    for move in run.migrations:
        if move.individual in by_id and move.target != by_id[move.individual].birth.island:
            by_id[move.individual].moves.append(move)
    return records


def members_of(run: RunRecord, records: list[Record]) -> list[Member]:
    by_id = {record.birth.id: record for record in records}
    members = []
    for seat, name in enumerate(run.members):
        if record := by_id.get(name):
            score = run.scores.members[seat] if run.scores else None
            prompts = _prompts(run, seat, record.birth)
            members.append(Member(record, score, prompts, changes(run.lineage[0], record.birth)))
    return members


def _prompts(run: RunRecord, seat: int, birth: Birth) -> list["Prompt"]:
    """A run that did not store its members' prompts still has their instructions and demos, but not the messages."""
    from ..voting.prompts import Prompt  # it imports DSPy

    if run.member_prompts:
        return [Prompt(**prompt) for prompt in run.member_prompts if prompt["member"] == seat]
    prompts = []
    for name, instructions in birth.instructions.items():
        demos = [{key: show(value) for key, value in demo.items()} for demo in birth.demos.get(name, [])]
        prompts.append(Prompt(seat, name, instructions, demos, messages=[]))
    return prompts


def _fate(run: RunRecord, birth: Birth) -> str:
    if not birth.parents:
        return ""
    if not birth.kept:
        return f"Dropped. {birth.reason or 'This run did not record why.'}"
    if birth.id in run.members:
        return "Kept: it is a member of the result."
    if step := next((step for step in run.history if step.individual == birth.id), None):
        return f"Kept: it was the best of {island_name(step.island).lower()} in iteration {step.iteration}."
    if any(birth.id in other.parents for other in run.lineage):
        return "Kept: it became a parent."
    return "Kept: it joined its island, where it could be drawn as a parent."
