"""The commonest answer wins."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar, Literal

import dspy

from .._util.equality import canonical
from .._util.final_answer import final_answer
from ..errors import ConfigError
from .answers import is_empty, lots
from .answers import plurality as first_commonest
from .rule import Fields, Rule, function_name, given

# Keys of our own, which a saved rule names and gets back without the user's help.
BUILT_IN_KEYS: dict[str, Callable[[Any], Any]] = {"built-in:final_answer": final_answer}


class _Default(str):
    """An argument's default, which can be told from the same text given on purpose."""


_STRONGEST: Any = _Default("strongest")
_UNUSED = [("plurality", True), ("skip_empty", False)]


class Majority(Rule):
    """The answer that most members give, as the strongest of them wrote it. The fields vote together, as one answer.

        Majority(fields=["answer"], key=normalize)

    Args:
        key: Maps a field's value to what is compared, in place of the default equality.
        ties: A tie goes to the strongest member, or with "lot" to a draw that depends only on `seed` and the input.
            If it is not given, `Paper` draws lots with `plurality=False`, as the paper does.
        plurality: If False, all outputs are tied unless more than half of them agree.
        skip_empty: An answer that is None or blank, after `key`, abstains.
    """

    name = "majority"
    options: ClassVar[tuple[str, ...]] = ("ties", "seed", "plurality", "skip_empty")
    returns_member = counts_answers = True
    plurality = True  # for pickles from before this option

    def __init__(
        self,
        fields: Fields = None,
        key: Callable[[Any], Any] | None = None,
        ties: Literal["strongest", "lot"] = _STRONGEST,
        seed: int = 0,
        *,
        plurality: bool = True,
        skip_empty: bool = False,
    ) -> None:
        super().__init__(fields)
        if ties not in ("strongest", "lot"):
            raise ConfigError(f'ties must be "strongest" or "lot"; got {ties!r}.')
        if key is not None and not callable(key):
            raise ConfigError(f"key must be a function of a field's value, such as str.lower; got {key!r}.")
        self.key, self.ties, self.seed = key, ties, seed
        self.plurality, self.skip_empty = plurality, skip_empty

    def form(self, value: Any, annotation: Any = None) -> Hashable:
        if self.key is None or value is None:
            return canonical(value, annotation)
        form = self.key(value)
        try:
            hash(form)
        except TypeError:
            return canonical(form)
        return form

    def choose(self, inputs: Mapping[str, Any], answers: Sequence[Hashable]) -> int:
        """The index of the winner, given each member's `answer`, or None where it failed."""
        voted = self._counted(answers) or given(answers)
        commonest = voted[first_commonest(voted)]
        most = voted.count(commonest)
        if 2 * most > len(voted):
            return answers.index(commonest)
        if self.plurality:
            tied = list(dict.fromkeys(answer for answer in voted if voted.count(answer) == most))
        else:
            tied = voted
        return answers.index(tied[0] if self.ties == "strongest" else self._draw(inputs, tied))

    def leader(self, inputs: Mapping[str, Any], answers: Sequence[Hashable]) -> int:
        return self.choose(inputs, answers)

    def decide(
        self, inputs: Mapping[str, Any], predictions: Sequence[dspy.Prediction], answers: Sequence[Hashable]
    ) -> dspy.Prediction:
        return predictions[self.choose(inputs, answers)]

    def settled(self, answers: Sequence[Hashable], waiting: int) -> bool:
        voted = self._counted(answers)
        if not voted or not self.plurality:
            return super().settled(voted, waiting)
        first = first_commonest(voted)
        lead = voted.count(voted[first]) - waiting
        others = [(voted.count(answer), index) for index, answer in enumerate(voted) if answer != voted[first]]
        others.append((0, len(voted)))  # an answer that nobody has given yet
        wins_ties = self.ties == "strongest"
        return all(count < lead or (count == lead and wins_ties and index > first) for count, index in others)

    def can_stop(self, answers: Sequence[Hashable]) -> bool:
        return bool(given(answers))

    def adopt(self, settings: Mapping[str, Any]) -> None:
        if isinstance(self.ties, _Default) and settings.get("ties") == "lot":
            self.ties = "lot"
            self.seed = self.seed or settings.get("seed", 0)
            self.plurality = self.plurality and settings.get("plurality", True)

    def dump(self) -> dict[str, Any]:
        # Stored runs compare these settings, so the options that came later are left out while they are not used.
        state = {name: value for name, value in super().dump().items() if (name, value) not in _UNUSED}
        if "ties" in state:
            state["ties"] = str(self.ties)
        if self.key is not None:
            built_in = (name for name, key in BUILT_IN_KEYS.items() if key is self.key)
            state["key"] = next(built_in, function_name(self.key))
        return state

    def _counted(self, answers: Sequence[Hashable]) -> list[Hashable]:
        return [answer for answer in given(answers) if not (self.skip_empty and is_empty(answer))]

    def _draw(self, inputs: Mapping[str, Any], answers: list[Hashable]) -> Hashable:
        """An answer has one ticket for each time that it is listed."""
        if len(answers) == 1:
            return answers[0]
        lot, tickets = lots(self.seed, inputs), {}
        for index, answer in enumerate(answers):
            repeat = answers[:index].count(answer)
            tickets[lot((answer, repeat) if repeat else answer)] = answer
        return tickets[min(tickets)]
