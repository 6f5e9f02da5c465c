"""Children that differ from their parent in their worked examples."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from ..individual import Demo, Individual
from ..protocols import Evaluator
from ..scheduler import gather

ROUNDS = 3  # of looking for examples that the program can solve


async def with_new_examples(
    evaluator: Evaluator, parent: Individual, size: int, rng: random.Random, affords: Callable[[float], bool]
) -> Individual | None:
    """The parent with a fresh set of worked examples, in which the classes have equal shares."""
    waiting = _by_class(evaluator.classes, rng)
    demos: list[Demo] = []
    for _ in range(ROUNDS):
        picks = _picks(waiting, Counter(evaluator.classes[demo.example] for demo in demos), size - len(demos))
        if not picks or not affords(len(picks)):
            break
        demos += filter(None, await gather(evaluator.demo(parent, example) for example in picks))
    rng.shuffle(demos)
    return Individual(parent.instructions, tuple(demos)) if demos else None


def _by_class(classes: Sequence[str], rng: random.Random) -> dict[str, list[int]]:
    waiting = defaultdict(list)
    for example in rng.sample(range(len(classes)), min(len(classes), 2_000)):
        waiting[classes[example]].append(example)
    return waiting


def _picks(waiting: dict[str, list[int]], held: Counter[str], count: int) -> list[int]:
    picks: list[int] = []
    while len(picks) < count and (names := [name for name, examples in waiting.items() if examples]):
        name = min(names, key=held.__getitem__)
        held[name] += 1
        picks.append(waiting[name].pop())
    return picks
