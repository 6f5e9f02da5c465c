"""The first screen: did it help, how surely, what did it cost, and is the vote worth its calls?"""

from dataclasses import dataclass

from ..store.record import RunRecord
from .agreement import group_size
from .evidence import Difference, Evidence
from .wording import count_of, duration, percent, points, price, whole

_TIE = 0.0005  # smaller differences print as 0.0 points


@dataclass(frozen=True)
class Card:
    name: str
    question: str
    answer: str
    detail: str
    tone: str = ""  # "good", "bad" or "unsure"


def headline(run: RunRecord, evidence: list[Evidence]) -> str:
    if not evidence:
        return "The seed has not been scored yet"
    sample = evidence[0]
    if _kept_seed(run):
        return "Nothing beat the seed, so it is returned unchanged" if run.stop_reason else "Nothing beats the seed yet"
    subject = "The vote" if group_size(run) > 1 else "The evolved prompt"
    where = (
        f"on {count_of(sample.examples, 'held-out example')}" if sample.held_out else "on the metric set (optimistic)"
    )
    return f"{subject} scores {percent(sample.vote)} against the seed's {percent(sample.seed)} {where}"


def cards(run: RunRecord, evidence: list[Evidence]) -> list[Card]:
    if not evidence:
        return [_cost(run)]
    sample = evidence[0]
    if _kept_seed(run):
        return [_no_change(run, sample), _cost(run)]
    return [_helped(sample), _surely(sample), _cost(run), _worth(run, sample)]


def _kept_seed(run: RunRecord) -> bool:
    return bool(run.lineage) and run.members == (run.lineage[0].id,)


def _no_change(run: RunRecord, sample: Evidence) -> Card:
    tried = count_of(len(run.lineage) - 1, "child was", "children were")
    detail = f"The seed scores {percent(sample.seed)} on {_examples(sample)}, and {tried} tried."
    return Card("helped", "Did it help?", "No" if run.stop_reason else "Not yet", detail, "unsure")


def _helped(sample: Evidence) -> Card:
    gain, question = sample.vote - sample.seed, "Did it help?"
    detail = f"From {percent(sample.seed)} to {percent(sample.vote)} on {_examples(sample)}."
    if not sample.held_out:
        detail += " That is optimistic: expect less on new data."
        return Card("helped", question, f"{points(gain)} points", detail, "unsure")
    if gain < _TIE:
        return Card("helped", question, f"No, {points(gain)} points", detail, "bad")
    if sample.gain and sample.gain.low > 0:
        return Card("helped", question, f"Yes, {points(gain)} points", detail, "good")
    return Card("helped", question, f"Maybe, {points(gain)} points", detail, "unsure")


def _surely(sample: Evidence) -> Card:
    gain, question = sample.gain, "How surely?"
    if gain is None:
        return Card("surely", question, "Not known yet", "The run holds no scores by example yet.", "unsure")
    interval = f"The 95% interval of the change is {_span(gain)} points"
    if not sample.held_out:
        detail = f"{interval}, but it takes no account of the search having chosen on these examples."
        return Card("surely", question, "Not tested on new data", detail, "unsure")
    if gain.low > 0:
        return Card("surely", question, "Beyond chance", f"{interval}, wholly above zero.", "good")
    if gain.high < 0:
        return Card("surely", question, "Clearly worse", f"{interval}, wholly below zero. Keep the seed.", "bad")
    detail = f"{interval}, which includes zero. More test examples would narrow it."
    return Card("surely", question, "Could be chance", detail, "unsure")


def _cost(run: RunRecord) -> Card:
    spend = run.spend
    amounts = f"{whole(spend.tokens)} tokens and {count_of(spend.rollouts, 'rollout')} in {duration(spend.seconds)}"
    question = "What did it cost?" if run.stop_reason else "What has it cost so far?"
    if not spend.dollars:
        unpriced = " The model has no known price." if spend.unpriced_calls else ""
        return Card("cost", question, count_of(spend.calls, "call"), f"{amounts}.{unpriced}")
    unpriced = (
        f" The price leaves out {count_of(spend.unpriced_calls, 'unpriced call')}." if spend.unpriced_calls else ""
    )
    dollars = price(spend)
    return Card(
        "cost", question, dollars[0].upper() + dollars[1:], f"{count_of(spend.calls, 'call')}, {amounts}.{unpriced}"
    )


def _worth(run: RunRecord, sample: Evidence) -> Card:
    size, question = group_size(run), "Is the vote worth its calls?"
    if size < 2:
        detail = "The result has one member, so an answer takes one run of the program, as the seed's does."
        return Card("worth", question, "There is no vote", detail)
    edge, spread = sample.vote - sample.best_member, sample.edge
    detail = f"{points(edge)} points against its best member"
    detail += "" if sample.held_out else " on the metric set"
    detail += f" (95%: {_span(spread)})" if spread else ""
    detail += (
        f", for {sample.call_ratio:.1f} times the calls." if sample.call_ratio else f", for {size} runs an answer."
    )
    if edge < _TIE:
        # A small loss on few examples shows no more than a small gain does, but the calls are certain.
        detail += " Unless you use the agreement, serve that member alone."
        return Card("worth", question, "No" if spread and spread.high < 0 else "Not on this evidence", detail, "bad")
    if not (spread and spread.low > 0):
        detail += " One member may do as well."
        return Card("worth", question, "Not proven", detail, "unsure")
    if sample.held_out:
        return Card("worth", question, "Yes, it scores higher", detail, "good")
    return Card("worth", question, "Perhaps", f"{detail} That is optimistic too.", "unsure")


def _examples(sample: Evidence) -> str:
    if sample.held_out:
        return count_of(sample.examples, "held-out example")
    return f"the {count_of(sample.examples, 'example')} that the search chose on"


def _span(difference: Difference) -> str:
    return f"{points(difference.low)} to {points(difference.high)}"
