"""A cheap and a dear scripted model on numbered questions. The cheap one fails on the hard ones, and knows it."""

import random
import re
from typing import Literal

import dspy

from .scripted import AsyncEngine
from .tokens import TokenEngine

LABELS = ("red", "green", "blue")
PRICES = {"mini": (1.0, 1.0), "small": (1.0, 1.0), "large": (20.0, 20.0)}
_RNG = random.Random(0)
TRUTHS, HARD = _RNG.choices(LABELS, k=1000), [_RNG.random() < 0.3 for _ in range(1000)]


def program(annotation=Literal[LABELS]):
    fields = {"question": (str, dspy.InputField()), "answer": (annotation, dspy.OutputField())}
    return dspy.Predict(dspy.Signature(fields, "Name the colour."))


def questions(start, count, text="Question {n}"):
    return [
        dspy.Example(question=text.format(n=n, hint="" if HARD[n] else TRUTHS[n]), answer=TRUTHS[n]).with_inputs(
            "question"
        )
        for n in range(start, start + count)
    ]


def is_right(example, prediction):
    return example.answer == prediction.answer


def cheap(number, rng):
    return (rng.choice(LABELS), rng.uniform(0.4, 0.6)) if HARD[number] else (TRUTHS[number], rng.uniform(0.9, 0.99))


def dear(number, rng):
    return TRUTHS[number] if rng.random() < 0.97 else rng.choice(LABELS), 0.9


def model(name, says, *, probabilities=True, **options):
    """`says(number, rng)` gives an answer and its probability. Set `lm.engine.down` to make every request fail."""

    def steps(system, messages):
        if engine.down:
            raise ConnectionError("The provider is down.")
        if "<instruction predictor=" in system + "".join(messages):
            return [f"<<<<<<< SEARCH\n=======\nRule {len(engine.requests)}.\n>>>>>>> REPLACE"]
        number = int(re.search(r"Question (\d+)", messages[-1])[1])
        answer, chance = says(number, random.Random(f"{name} {number}"))
        return ["<answer>", {answer: chance} | {one: (1 - chance) / 2 for one in LABELS if one != answer}, "</answer>"]

    engine = TokenEngine(steps, drops=not probabilities)
    engine.down = False
    settings = {"cache": False, "num_retries": 0, **options}
    return dspy.LM(f"scripted/{name}", engine=engine, async_engine=AsyncEngine(engine), **settings)


def on(lm, member=None):
    member = program() if member is None else member
    member.set_lm(lm)
    return member


def serve(ensemble, examples):
    """The score, and for each member the share of the examples that it was asked on."""
    results = [ensemble(question=example.question) for example in examples]
    statuses = zip(*([vote.status for vote in result.ballot.votes] for result in results), strict=True)
    score = sum(map(is_right, examples, results)) / len(examples)
    return score, [1 - column.count("skipped") / len(examples) for column in statuses]
