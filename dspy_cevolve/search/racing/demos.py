"""Children that differ from their parent in their demos."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from ..individual import Demo, Individual
from ..protocols import Evaluator
from ..scheduler import gather

ROUNDS = 3  # of looking for examples that the program can solve
MOST_CANDIDATES = 2_000


async def with_new_demos(
    evaluator: Evaluator,
    parent: Individual,
    size: int,
    preferred: Sequence[int],
    rng: random.Random,
    affords: Callable[[float], bool],
) -> Individual | None:
    """The parent with up to `size` new demos. Classes get equal shares, and in each `preferred` examples come first."""
    waiting = _by_class(evaluator.classes, preferred, rng)
    demos: list[Demo] = []
    for _ in range(ROUNDS):
        picks = _picks(waiting, Counter(evaluator.classes[demo.example] for demo in demos), size - len(demos))
        if not picks or not affords(len(picks)):
            break
        demos += filter(None, await gather(evaluator.demo(parent, example) for example in picks))
    while demos and evaluator.answer_cost(Individual(parent.instructions, tuple(demos))) > evaluator.max_answer_cost:
        demos.pop()
    rng.shuffle(demos)
    return Individual(parent.instructions, tuple(demos)) if demos else None


def _by_class(classes: Sequence[str], preferred: Sequence[int], rng: random.Random) -> dict[str, list[int]]:
    drawn = rng.sample(range(len(classes)), min(len(classes), MOST_CANDIDATES))
    waiting = defaultdict(list)
    for example in dict.fromkeys([*preferred, *drawn]):
        waiting[classes[example]].append(example)
    return waiting


def _picks(waiting: dict[str, list[int]], held: Counter[str], count: int) -> list[int]:
    picks: list[int] = []
    while len(picks) < count and (names := [name for name, examples in waiting.items() if examples]):
        name = min(names, key=held.__getitem__)
        held[name] += 1
        picks.append(waiting[name].pop(0))
    return picks
