"""What to deploy, and the figures that say so. The summary, the command and the report all show this."""

from dataclasses import dataclass, field
from typing import Literal

from ..spend import money

Interval = tuple[float, float]  # 95%
Basis = Literal["test", "fresh", "validation"]

_EXAMPLES = {"test": "held-out", "fresh": "fresh", "validation": "validation"}
_CLASSES_NAMED = 5


@dataclass(frozen=True)
class Measured:
    """One program on one set of examples. Costs are means for one answer, and None where they are not known."""

    score: float
    interval: Interval | None = None
    calls: float | None = None
    tokens: float | None = None
    dollars: float | None = None


@dataclass(frozen=True)
class Verdict:
    """`print(run.verdict)`, or read its fields. Scores are the objective's, on 0 to 1.

    `basis` names the examples that it rests on: the "test" set, "fresh" ones that the search kept back and that chose
    nothing, or the "validation" examples that it chose on. Only test examples can overrule the search.
    """

    deploy: Literal["evolved", "seed"]
    basis: Basis
    examples: int
    different_inputs: int  # the intervals rest on this many
    objective: str
    seed: Measured  # the program as it was given, which may be an ensemble
    evolved: Measured | None = None  # None if the search found nothing better than the seed
    members: int = 1  # of the evolved ensemble
    fitted_rule: bool = False  # probabilities, a classifier or costs decide, so a member alone answers otherwise
    new_prompts: bool = True  # False where the search only fitted a rule to the seed's answers
    gain: float = 0.0  # of the evolved ensemble over the seed
    gain_interval: Interval | None = None
    constant_answer: str | None = None  # the best one to give to every example, if the task has such answers
    constant_score: float | None = None
    never_found: dict[str, int] = field(default_factory=dict)  # classes that what is deployed always misses: examples
    is_update: bool = False  # the seed is an earlier ensemble, scored as it is deployed
    # Classes that it lacks and no test example has: how many of their validation examples are found, and of how many.
    new_classes: dict[str, list[int]] = field(default_factory=dict)
    changes: tuple[str, ...] = ()  # lines that say how its prompts became the evolved ones
    several_models: bool = False  # so that dollars are compared, not tokens
    seed_too_dear: bool = False  # for the limit on an answer's cost, so that it cannot be deployed

    @property
    def deployed(self) -> Measured:
        """The score and the cost of what is to be deployed."""
        return self.evolved if self.evolved and self.deploy == "evolved" else self.seed

    @property
    def optimistic(self) -> bool:
        return self.basis == "validation"

    @property
    def proven(self) -> bool:
        """Whether the gain is beyond chance, on examples that did not choose it."""
        return not self.optimistic and self.gain_interval is not None and self.gain_interval[0] > 0

    @property
    def seed_name(self) -> str:
        return "the earlier ensemble" if self.is_update else "the seed"

    @property
    def evolved_name(self) -> str:
        if self.is_update:
            return "the update"
        if not self.new_prompts:
            return "the seed with its fitted rule"
        if self.several_models and self.members == 1:
            return "the best prompt and model"
        if self.members > 1:
            return f"the vote of {self.members} members"
        return "the evolved prompt with its fitted rule" if self.fitted_rule else "the evolved prompt"

    @property
    def headline(self) -> str:
        if self.deploy == "seed":
            return f"Keep {self.seed_name}"
        if self.optimistic:
            return f"Test {self.evolved_name} on held-out examples, then deploy it if the gain holds"
        if self.seed_too_dear and not self.proven:
            is_worse = self.gain_interval is not None and self.gain_interval[1] < 0
            return f"Deploy {self.evolved_name} to keep to the cost limit" + ", but it scores below the seed" * is_worse
        if self.proven:
            return f"Deploy {self.evolved_name}"
        if any(found for found, _ in self.new_classes.values()):
            return f"Deploy {self.evolved_name}, for its new classes"
        return f"Try {self.evolved_name}, but {'its gain could be chance' if self.gain > 0 else 'it has shown no gain'}"

    @property
    def where(self) -> str:
        text = f"{self.examples:,} {_EXAMPLES[self.basis]} example{'s' * (self.examples != 1)}"
        if self.different_inputs < self.examples:
            text += f" ({self.different_inputs:,} different inputs)"
        return text

    def scores_text(self) -> str:
        scores = "scores" if self.objective == "mean" else f"has a {self.objective} of"
        if self.evolved is None:
            text = f"The seed {scores} {self.seed.score:.1%} on {self.where}."
        else:
            text = (
                f"{self.evolved_name.capitalize()} {scores} {self.evolved.score:.1%} against {self.seed_name}'s "
                f"{self.seed.score:.1%} on {self.where}: {100 * self.gain:+.1f} points"
            )
            if self.gain_interval:
                text += " (95% interval {:+.1f} to {:+.1f})".format(*(100 * end for end in self.gain_interval))
            text += "."
        if self.optimistic and self.evolved:
            text += " That is optimistic: the search chose on these examples, so expect less on new data."
        return text

    def cost_text(self) -> str:
        cost, seed = self.deployed, self.seed
        if self.several_models and seed.dollars:
            text = f"1,000 answers cost {money(1000 * (cost.dollars or 0))}"
            share = f", {(cost.dollars or 0) / seed.dollars:.2f} times {self.seed_name}'s {money(1000 * seed.dollars)}"
            return f"{text}{share * (self.deploy == 'evolved')}."
        if not cost.tokens:
            return ""
        text = f"An answer takes {cost.tokens:,.0f} tokens"
        if cost.calls:
            text += f" in {round(cost.calls, 1):g} call{'s' * (round(cost.calls, 1) != 1)}"
        if self.deploy == "evolved" and seed.tokens:
            text += f", {cost.tokens / seed.tokens:.1f} times {self.seed_name}'s {seed.tokens:,.0f}"
        return f"{text}." + (f" 1,000 answers cost {money(1000 * cost.dollars)}." if cost.dollars else "")

    def cautions(self) -> list[str]:
        """What the score alone would hide."""
        lines = []
        if self.constant_score is not None:
            beaten = self.deployed.score > self.constant_score + 1e-9
            lines.append(
                f'Always answering "{self.constant_answer}" scores {self.constant_score:.1%}'
                + ("." if beaten else ", so the program does no better than a constant answer.")
            )
        if self.new_classes:
            named = [f'"{label}" ({found:,} of {count:,})' for label, (found, count) in self.new_classes.items()]
            lines.append(
                f"New classes, as the update finds them among the validation examples: {', '.join(named)}. The scores "
                "and the review threshold leave them out, until a random sample holds them."
            )
        if self.never_found:
            named = [f'"{label}" (0 of {count:,})' for label, count in self.never_found.items()]
            if len(named) > _CLASSES_NAMED:
                named[_CLASSES_NAMED:] = [f"and {len(named) - _CLASSES_NAMED} more classes"]
            lines.append(f"Never found: {', '.join(named)}.")
        return lines

    def __str__(self) -> str:
        lines = [f"{self.headline}.", self.scores_text(), self.cost_text(), *self.cautions(), *self.changes]
        return "\n".join(filter(None, lines))
