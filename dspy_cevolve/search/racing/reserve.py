"""The part of the budget that a `Racing` search keeps back, so that it can always score its result."""

from collections.abc import Callable

from ..individual import Group, Individual
from ..protocols import Evaluator, founders
from .population import Population
from .races import Races

OVERDRAFT = 0.04  # of the rollouts for scoring the members, which may come from the part of a cap that is not planned


class Reserve:
    """Amounts are in rollouts. `growth` is a member's tokens as a multiple of the seed's, until there are members."""

    def __init__(self, evaluator: Evaluator, races: Races, population: Population, growth: float) -> None:
        self._evaluator, self._races, self._population = evaluator, races, population
        self._founders = founders(evaluator)
        self.growth = growth

    def to_score(self) -> Group:
        """Those that must end with a score on every example in use."""
        return tuple(dict.fromkeys([*self._founders, *self._population.group]))

    def available(self) -> float:
        """What is left after the votes of the last check."""
        votes = self._races.size * (1 + (len(self._founders) > 1))
        return self._evaluator.remaining_rollouts() - votes * self._evaluator.vote_cost()

    def spare(self, *, in_warm_up: bool) -> float:
        """What is not needed to score the seed and a full group."""
        evaluator, population = self._evaluator, self._population
        needed = self._races.cost(self.to_score())
        if in_warm_up:  # a seat may yet go to a child that has not been made
            children = [member for member in population.group if member in population.children]
            growth = max(map(evaluator.answer_cost, children), default=self.growth)
            needed += (len(population.seats) - len(children)) * self._races.size * evaluator.rollout_cost(growth)
        return self.available() - needed

    def is_wasted_on(self, individual: Individual) -> bool:
        """A member that cannot be scored in full must not spend what was set aside for the one before it."""
        return individual in self._population.seats and self._races.cost([individual]) > self.available()

    def seating_test(self) -> Callable[[Individual, Group], bool]:
        """Tells whether what is left now can score an individual in full, as well as those who are seated."""
        available = self.available()
        overdraft = OVERDRAFT * available

        def can_score(individual: Individual, seated: Group) -> bool:
            before = self._races.cost([*self._founders, *seated])
            after = self._races.cost([*self._founders, *seated, individual])
            return after <= max(available + overdraft, before)

        return can_score
