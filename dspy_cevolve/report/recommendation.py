"""The first screen: what to deploy, the code that loads it, its gain over the seed and its cost."""

from dataclasses import dataclass

from ..store.record import RunRecord
from .agreement import group_size
from .evidence import Evidence, Measured
from .wording import count_of, per_thousand, percent, points, span, whole

_TIE = 0.0005  # smaller differences print as 0.0 points


@dataclass(frozen=True)
class Candidate:
    """The better way to serve the search's result: all of it, or its best member alone."""

    name: str
    role: str  # "vote" or "best_member"
    measured: Measured


@dataclass(frozen=True)
class Card:
    """One figure of the first screen."""

    name: str
    title: str
    figure: str
    detail: str
    tone: str = ""  # "good", "bad" or "unsure"


@dataclass(frozen=True)
class Recommendation:
    """`code` is empty when the advice is to keep the seed."""

    headline: str
    reason: str
    code: str
    cards: list[Card]


def choose(run: RunRecord, sample: Evidence) -> Candidate:
    size = group_size(run)
    if size < 2:
        return Candidate("the seed" if _kept_seed(run) else "the evolved prompt", "vote", sample.vote)
    # A small loss on few examples shows no more than a small gain does, but the vote's extra calls are certain.
    if sample.vote.score - sample.best_member.score < _TIE:
        return Candidate(f"member {sample.best_seat + 1} alone", "best_member", sample.best_member)
    return Candidate(f"the vote of {size} members", "vote", sample.vote)


def recommend(run: RunRecord, sample: Evidence, load_code: str | None) -> Recommendation:
    if _kept_seed(run):
        return _seed_unchanged(run, sample)
    candidate = choose(run, sample)
    name, measured = candidate.name, candidate.measured
    cards = [_gain(sample, candidate), _answer_cost(measured, sample.seed)]
    if measured.score - sample.seed.score < _TIE:
        reason = f"The best that the search found, {name}, scores no higher than the seed on {sample.where}."
        return Recommendation("Keep the seed", reason, "", cards)
    if not sample.held_out:
        headline = f"Test {name} on held-out examples, then deploy it if the gain holds"
    elif measured.gain and measured.gain[0] > 0:
        headline = f"Deploy {name}"
    else:
        headline = f"Try {name}, but its gain could be chance"
    code = load_code or _default_load_code(run)
    if candidate.role == "best_member":
        code += f"\nmember = ensemble.members[{sample.best_seat}]  # call this in place of the ensemble"
    return Recommendation(headline, _vote_or_member(run, sample, candidate), code, cards)


def _kept_seed(run: RunRecord) -> bool:
    return bool(run.lineage) and run.members == (run.lineage[0].id,)


def _seed_unchanged(run: RunRecord, sample: Evidence) -> Recommendation:
    tried = count_of(sum(bool(birth.parents) for birth in run.lineage), "child was", "children were")
    finished = run.stop_reason not in (None, "interrupted")
    reason = f"{'Nothing beat the seed' if finished else 'Nothing beats the seed yet'}; {tried} tried."
    score = Card("gain", "The seed's score", percent(sample.seed.score), f"On {sample.where}.")
    cards = [score, _answer_cost(sample.seed, None)]
    return Recommendation("Keep the seed" if finished else "Keep the seed for now", reason, "", cards)


def _default_load_code(run: RunRecord) -> str:
    return (
        "from dspy_cevolve import Consensus\n\n"
        'ensemble.save("ensemble.json")  # once, after compile\n'
        f'ensemble = Consensus.from_file("ensemble.json", program{aggregator_argument(run)})'
    )


def aggregator_argument(run: RunRecord) -> str:
    """What the loading code must add if the voting rule is the user's own code, which no file holds."""
    from ..aggregators.registry import needs_code  # it imports DSPy

    return ", aggregator=your_aggregator" if run.aggregator and needs_code(run.aggregator) else ""


def _vote_or_member(run: RunRecord, sample: Evidence, candidate: Candidate) -> str:
    if group_size(run) < 2:
        return "The result has one member, so there is no vote: an answer takes one run of the program."
    vote, member, interval = sample.vote, sample.best_member, sample.vote_lead
    text = f"The vote scores {points(vote.score - member.score)} points against its best member"
    if interval:
        text += f" (95% interval {span(interval)})"
    if vote.calls and member.calls:
        text += f", for {vote.calls / member.calls:.1f} times the calls"
    if candidate.role == "best_member":
        return f"{text}, so these examples give no reason to pay for it."
    if interval and interval[0] > 0:
        return f"{text}."
    return f"{text}. That lead is not proven: if cost matters more, serve ensemble.members[{sample.best_seat}] alone."


def _gain(sample: Evidence, candidate: Candidate) -> Card:
    score, interval = candidate.measured.score, candidate.measured.gain
    detail = f"It scores {percent(score)} against the seed's {percent(sample.seed.score)} on {sample.where}."
    if interval is None:
        verdict, tone = "The run holds no scores by example yet, so there is no interval.", "unsure"
    elif not sample.held_out:
        verdict, tone = "The search chose on these examples, so expect less on new data.", "unsure"
    elif interval[0] > 0:
        verdict, tone = "That is beyond chance.", "good"
    elif interval[1] < 0:
        verdict, tone = "That is clearly worse.", "bad"
    else:
        verdict, tone = "That includes zero, so it could be chance; more held-out examples would tell.", "unsure"
    if interval:
        detail += f" The 95% interval is {span(interval)} points."
    title = "Gain over the seed" if sample.held_out else "Gain over the seed (optimistic)"
    return Card("gain", title, f"{points(score - sample.seed.score)} points", f"{detail} {verdict}", tone)


def _answer_cost(measured: Measured, seed: Measured | None) -> Card:
    amounts = []
    if measured.tokens:
        amounts.append(f"{whole(measured.tokens)} tokens")
    if measured.calls:
        amounts.append(f"{round(measured.calls, 1):g} {'call' if round(measured.calls, 1) == 1 else 'calls'}")
    if not amounts:
        return Card("answer-cost", "Cost per answer", "Not recorded", "A held-out check with compare measures it.")
    details = []
    if seed and seed.tokens and measured.tokens:
        details.append(f"That is {measured.tokens / seed.tokens:.1f} times the seed's {whole(seed.tokens)} tokens.")
    if measured.dollars:
        details.append(f"1,000 answers cost about {per_thousand(measured.dollars)}.")
    return Card("answer-cost", "Cost per answer", " in ".join(amounts), " ".join(details))
