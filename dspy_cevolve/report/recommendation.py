"""The first screen: the verdict, the code that loads what it names, and its gain and cost as cards."""

from dataclasses import dataclass

from ..store.record import RunRecord
from ..store.verdict import Verdict
from .wording import count_of, per_thousand, percent, points, span, whole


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
    """`code` is empty when there is nothing to load but the program as it was given."""

    headline: str
    reason: str
    code: str
    cards: list[Card]


def recommend(run: RunRecord, verdict: Verdict, load_code: str | None) -> Recommendation:
    if verdict.evolved is None:
        return _seed_unchanged(run, verdict)
    if verdict.deploy == "seed":
        reason = (
            f"What the search found, {verdict.evolved_name}, scores no higher than {verdict.seed_name} on "
            f"{verdict.where}."
        )
    elif verdict.members > 1:
        reason = "The members are copies of your program with evolved prompts, and they answer by vote."
    else:
        reason = "The result has one member, so there is no vote: an answer takes one run of the program."
    # A comparison that the user passed can disagree with what the run serves.
    is_served = (verdict.deploy == "seed") == bool(run.seed_plan)
    code = (load_code or _default_load_code(run)) if is_served else ""
    return Recommendation(verdict.headline, reason, code, [_gain(verdict), _answer_cost(verdict)])


def _seed_unchanged(run: RunRecord, verdict: Verdict) -> Recommendation:
    tried = count_of(sum(bool(birth.parents) for birth in run.lineage), "child was", "children were")
    finished = run.stop_reason not in (None, "interrupted")
    reason = f"{'Nothing beat the seed' if finished else 'Nothing beats the seed yet'}; {tried} tried."
    score = Card("gain", "The seed's score", percent(verdict.seed.score), f"On {verdict.where}.")
    return Recommendation(verdict.headline + " for now" * (not finished), reason, "", [score, _answer_cost(verdict)])


def _default_load_code(run: RunRecord) -> str:
    return (
        "import dspy\n" * ("task_lms" in run.settings) + "from dspy_cevolve import Consensus\n\n"
        'ensemble.save("ensemble.json")  # once, after compile\n'
        f'ensemble = Consensus.from_file("ensemble.json", program{aggregator_argument(run)}{lms_argument(run)})'
    )


def aggregator_argument(run: RunRecord) -> str:
    """What the loading code must add if the voting rule is the user's own code, which no file holds."""
    from ..aggregators.registry import needs_code  # it imports DSPy

    return ", aggregator=your_aggregator" if run.aggregator and needs_code(run.aggregator) else ""


def lms_argument(run: RunRecord) -> str:
    """What the loading code must add for a run on several models."""
    names = run.settings.get("task_lms")
    return f", lms=[{', '.join(f'dspy.LM({name!r})' for name in names)}]" if names else ""


def _gain(verdict: Verdict) -> Card:
    assert verdict.evolved is not None
    interval, by = verdict.gain_interval, "" if verdict.objective == "mean" else f", by {verdict.objective}"
    detail = (
        f"{verdict.evolved_name.capitalize()} scores {percent(verdict.evolved.score)} against {verdict.seed_name}'s "
        f"{percent(verdict.seed.score)} on {verdict.where}{by}."
    )
    if interval is None:
        meaning, tone = "The run has not been judged yet, so there is no interval.", "unsure"
    elif verdict.optimistic:
        meaning, tone = "The search chose on these examples, so expect less on new data.", "unsure"
    elif verdict.proven:
        meaning, tone = "That is beyond chance.", "good"
    elif interval[1] < 0:
        meaning, tone = "That is clearly worse.", "bad"
    else:
        meaning, tone = "That includes zero, so it could be chance; more held-out examples would tell.", "unsure"
    if interval:
        detail += f" The 95% interval is {span(interval)} points."
    title = f"Gain over {verdict.seed_name}" + " (optimistic)" * verdict.optimistic
    return Card("gain", title, f"{points(verdict.gain)} points", f"{detail} {meaning}", tone)


def _answer_cost(verdict: Verdict) -> Card:
    measured, seed = verdict.deployed, verdict.seed
    if verdict.several_models and seed.dollars:
        return Card("answer-cost", "Cost per 1,000 answers", per_thousand(measured.dollars or 0), verdict.cost_text())
    amounts = []
    if measured.tokens:
        amounts.append(f"{whole(measured.tokens)} tokens")
    if measured.calls:
        amounts.append(f"{round(measured.calls, 1):g} {'call' if round(measured.calls, 1) == 1 else 'calls'}")
    if not amounts:
        return Card("answer-cost", "Cost per answer", "Not recorded", "A held-out check with compare measures it.")
    details = []
    if verdict.deploy == "evolved" and seed.tokens and measured.tokens:
        details.append(f"That is {measured.tokens / seed.tokens:.1f} times the seed's {whole(seed.tokens)} tokens.")
    if measured.dollars:
        details.append(f"1,000 answers cost about {per_thousand(measured.dollars)}.")
    return Card("answer-cost", "Cost per answer", " in ".join(amounts), " ".join(details))
