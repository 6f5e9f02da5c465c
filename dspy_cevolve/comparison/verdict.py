"""The one decision between the seed and what the search found."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..errors import ConfigError
from ..store.record import RunRecord
from ..store.verdict import Basis, Interval, Measured, Verdict
from .intervals import mean_interval, paired_interval

SEED, BEST_MEMBER, VOTE = "seed", "best member", "vote"  # the rows of a comparison that a verdict is made from
_TIE = 1e-9

Row = Mapping[str, Any]  # of `Comparison.to_dict()`


def verdict_of(
    comparison: Mapping[str, Any],
    seed: Row,
    evolved: Row | None,
    members: int,
    basis: Basis,
    settings: Mapping[str, Any],
) -> Verdict:
    """`seed` and `evolved` are rows of the comparison. `evolved` is None if the search's result is the seed."""
    examples, objective = len(seed["scores"]), comparison.get("objective", "mean")
    inputs = comparison.get("different_inputs") or examples
    verdict = Verdict("seed", basis, examples, inputs, objective, measured(seed), **_cost_terms(settings))
    if evolved is None:
        return verdict
    ours, theirs = measured(evolved), verdict.seed
    gain = ours.score - theirs.score
    unit = "dollars" if verdict.several_models else "tokens"
    is_cheaper = (getattr(ours, unit) or 0) < (getattr(theirs, unit) or 0)
    wins = basis != "test" or verdict.seed_too_dear or gain > _TIE or (gain > -_TIE and is_cheaper)
    return replace(
        verdict,
        deploy="evolved" if wins else "seed",
        evolved=ours,
        members=members,
        gain=gain,
        gain_interval=_gain_interval(seed, evolved, objective),
    )


def _cost_terms(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {"several_models": "task_lms" in settings, "seed_too_dear": (settings.get("max_answer_cost") or 1) < 1}


def measured(row: Row) -> Measured:
    score, low, high = (row["score"], *row["interval"]) if "interval" in row else mean_interval(row["scores"])
    return Measured(score, (low, high), *(row.get(name) or None for name in ("calls", "tokens", "dollars")))


def is_beaten(option: Measured, others: Iterable[Measured]) -> bool:
    """Whether another is better in score or in cost, and no worse in the other. Dollars count, where all have them."""
    others = list(others)
    unit = "dollars" if all(one.dollars for one in (option, *others)) else "tokens"
    score, cost = option.score, getattr(option, unit)
    pairs = [(other.score, getattr(other, unit)) for other in others]
    return any(pair[0] >= score and pair[1] <= cost for pair in pairs if pair[1] and cost and pair != (score, cost))


def kept_seed(run: RunRecord) -> bool:
    """Whether the search's result answers as the seed does. A fitted rule can change the seed's own answers."""
    if run.verdict:
        return run.verdict.evolved is None
    return _has_seeds_prompts(run) and (run.scores is None or abs(run.scores.vote - run.scores.seed) < _TIE)


def _has_seeds_prompts(run: RunRecord) -> bool:
    return bool(run.lineage) and run.members == (run.lineage[0].id,)


def with_verdict(run: RunRecord) -> RunRecord:
    """A run that is live, was stopped or is older than verdicts gets one from the scores that it holds."""
    if run.verdict is not None:
        return run
    if run.holdout is None:
        return replace(run, verdict=_from_validation(run))
    rows = {row["name"]: row for row in run.holdout["rows"]}
    verdict = verdict_of(
        run.holdout, rows[SEED], None if kept_seed(run) else rows[VOTE], len(run.members), "test", run.settings
    )
    if verdict.evolved and verdict.deploy == "seed":
        seeds = tuple(birth.id for birth in run.lineage if not birth.parents)
        run = replace(run, seed_plan={"members": seeds, "member_prompts": (), "calibration": None, "stop_at": None})
    return replace(run, verdict=verdict)


def _from_validation(run: RunRecord) -> Verdict | None:
    scores = run.scores
    if scores is None:
        return None
    seed = Measured(scores.seed, tokens=scores.seed_tokens or None, dollars=scores.seed_dollars)
    verdict = Verdict(
        "seed",
        "validation",
        scores.examples,
        scores.examples,
        run.settings.get("objective", "mean"),
        seed,
        **_cost_terms(run.settings),
    )
    if kept_seed(run):
        return verdict
    seeds, votes = [case.seed_score for case in run.cases], [case.vote_score for case in run.cases]
    return replace(
        verdict,
        deploy="evolved",
        evolved=Measured(scores.vote, tokens=scores.vote_tokens or None, dollars=scores.vote_dollars),
        members=len(scores.members),
        new_prompts=not _has_seeds_prompts(run),
        gain=scores.vote - scores.seed,
        gain_interval=paired_interval(votes, seeds)[1:] if run.cases and verdict.objective == "mean" else None,
    )


def _gain_interval(seed: Row, evolved: Row, objective: str) -> Interval:
    if seed.get("difference") is None and (interval := evolved.get("difference_interval")):
        return interval[0], interval[1]
    if objective != "mean":
        raise ConfigError(f'A difference in {objective} is measured from the first program, so put "seed" first.')
    return paired_interval(evolved["scores"], seed["scores"])[1:]
