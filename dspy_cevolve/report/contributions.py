"""Where the score comes from: what the vote, the probabilities, the classifier and the demos each add."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING

from .._util.text import clip, show
from ..spend import NOTHING
from ..store.record import RunRecord
from .individuals import Individual, line_of
from .wording import count_of, percent

if TYPE_CHECKING:
    from ..voting.calibration import Calibration

_DEMOS = {"examples": "fixed", "relabelled": "relabelled", "nearest": "retrieved"}  # by the operator that makes them


@dataclass(frozen=True)
class Part:
    """One row. `score` is with this part and those above it. With neither figure, `basis` says why."""

    name: str
    basis: str
    gain: float | None = None
    score: float | None = None


def parts_of_the_vote(calibration: "Calibration", members: Sequence[Individual]) -> list[Part]:
    """From the best member's own answers to the full vote, on the examples that the calibration rests on."""
    where = count_of(calibration.examples, "calibration example")
    best = max(calibration.member_scores)
    parts = [Part(f"The answers of {members[calibration.member_scores.index(best)].name} alone", where, None, best)]
    scores = _scores_with_aids(calibration)
    rule = f"The vote of {calibration.size} members" if calibration.size > 1 else "The fitted rule"
    names = {"rule": rule + ", on the answers alone" * (len(scores) > 1)} if scores else {}
    if calibration.labels:
        names |= {"probabilities": "The model's probabilities", "classifier": "The classifier"}
    for key, name in names.items():
        if key in scores:
            parts.append(Part(name, where, scores[key] - best, scores[key]))
            best = scores[key]
        else:
            parts.append(Part(name, "Not used"))
    return parts


def _scores_with_aids(calibration: "Calibration") -> dict[str, float]:
    """After each part is added. The last is the calibration's own, and the others are fitted anew."""
    from ..aggregators import load_rule  # these import DSPy
    from ..comparison.objective import Objective
    from ..voting.fitting import Fit
    from ..voting.kept import kept_table

    used = {
        "rule": calibration.size > 1 or calibration.pool_decides,
        "probabilities": calibration.reads_probabilities,
        "classifier": calibration.classifier is not None,
    }
    steps, scores = [name for name in used if used[name]], {}
    for name in steps[:-1]:
        assert calibration.kept is not None  # a rule that reads aids keeps its table
        table = kept_table(calibration.kept, load_rule(calibration.rule), calibration.labels)
        logprobs = table.logprobs if name == "probabilities" else None
        table = replace(table, logprobs=logprobs, classifier=None, costs=[NOTHING] * table.size)
        scores[name] = Fit(table, Objective(calibration.objective)).confirmed().score()
    return scores | dict.fromkeys(steps[-1:], calibration.score())


def parts_of_demos(individuals: Sequence[Individual], members: Sequence[Individual]) -> list[Part]:
    """Each step to a member that brought demos, against its parent. If there is none, the best that was tried."""
    tried = [one for one in individuals if one.birth.operator in _DEMOS and one.parents]
    line = line_of(members)
    if used := [one for one in tried if one in line]:
        return [_demos(one, f"The {_DEMOS[one.birth.operator]} demos of {one.name}") for one in used]
    if measured := [one for one in tried if one.birth.lead is not None]:
        most = max(one.birth.shared for one in measured)  # the search runs the promising ones on more examples
        best = max((one for one in measured if one.birth.shared == most), key=lambda one: one.birth.lead or 0)
        return [_demos(best, f"Demos, not used (of {len(tried):,} tries, {best.name} went furthest)")]
    return [Part("New demos", "Not used" + f"; the search tried {count_of(len(tried), 'set')}" * bool(tried))]


def _demos(child: Individual, name: str) -> Part:
    birth, parent = child.birth, child.parents[0]
    if birth.lead is None:
        return Part(name, f"This run did not record a comparison with {parent.name}")
    return Part(name, f"{count_of(birth.shared, 'example')} of the search, against {parent.name}", birth.lead)


def what_the_rule_has_learnt(run: RunRecord, calibration: "Calibration", members: Sequence[Individual]) -> list[str]:
    """Sentences. There are none where one member answers as it is."""
    trust, labels = calibration.trust, calibration.labels
    if calibration.size == 1 and not calibration.pool_decides:
        return []
    if trust is None:
        return [f"The members answer by the rule “{run.aggregator.get('name')}”, which learns nothing about them."]
    member = "each member" if calibration.size > 1 else "the member"
    learnt = f"which mistakes {member} makes, class by class" if trust.classes else f"how often {member} is right"
    aids = ["the model's probabilities"] * calibration.reads_probabilities + ["the classifier"] * bool(
        calibration.classifier
    )
    lines = [
        f"The rule has learnt {learnt}, and weighs the answers by that"
        + f", beside {' and '.join(aids)}" * bool(aids)
        + "."
    ]
    names = dict(zip(labels.codes, labels.values, strict=True)) if labels else {}
    named = {place: clip(show(names[code])) for place, code in enumerate(trust.classes) if code in names}
    if mistakes := [one for one in trust.confusions if one[1] != one[2] and {one[1], one[2]} <= named.keys()]:
        seat, truth, answer, times = max(mistakes, key=lambda one: one[3])
        lines.append(
            f"{members[seat].name} says “{named[answer]}” on {times:,} of the {trust.sizes[truth]:,} examples of "
            f"“{named[truth]}” that the rule learnt from, so that answer counts for “{named[truth]}” too."
        )
    return lines + ([] if run.seed_plan else _overruled(run))


def _overruled(run: RunRecord) -> list[str]:
    pairs = []
    for case in run.cases:
        for answer, times in Counter(filter(None, case.member_answers)).most_common(1):
            if times > case.backers:
                pairs.append((case.vote_score, case.member_scores[case.member_answers.index(answer)]))
    if not pairs:
        return []
    ours, theirs = map(fmean, zip(*pairs, strict=True))
    whose = "the members' commonest answer" if len(run.members) > 1 else "the member's answer"
    return [
        f"The rule overrules {whose} on {len(pairs):,} of {count_of(len(run.cases), 'validation example')}, and "
        f"there it scores {percent(ours)} against that answer's {percent(theirs)}."
    ]
