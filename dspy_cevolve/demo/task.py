"""Routing the messages of a shop's customers to one of four teams.

The 320 messages in the two CSV files are model-written and model-labelled. They show the optimizer at work; they are
not a benchmark.
"""

import csv
import random
from importlib.resources import files
from typing import Any, Literal

import dspy

CALLS = 700
"""The budget for `compile`."""

_PER_LABEL = (12, 18, 20)


class Route(dspy.Signature):
    """Route the customer's message to the right team."""

    text: str = dspy.InputField()
    label: Literal["account", "billing", "delivery", "product"] = dspy.OutputField()


def program() -> dspy.Predict:
    """The seed program."""
    return dspy.Predict(Route)


def metric(gold: Any, pred: Any, trace: Any = None) -> dspy.Prediction:
    """Exact match, with a line of feedback."""
    if pred.label == gold.label:
        return dspy.Prediction(score=1.0, feedback="Correct.")
    return dspy.Prediction(score=0.0, feedback=f"This message is for {gold.label}, not {pred.label}.")


def splits() -> tuple[list[dspy.Example], list[dspy.Example], list[dspy.Example]]:
    """48 training, 72 validation and 200 test examples, with the labels in equal shares. Always the same."""
    by_label: dict[str, list[dspy.Example]] = {}
    for example in _read("messages.csv"):
        by_label.setdefault(example.label, []).append(example)
    rng = random.Random(0)
    parts: tuple[list[dspy.Example], list[dspy.Example], list[dspy.Example]] = ([], [], [])
    for examples in by_label.values():
        rng.shuffle(examples)
        for part, size in zip(parts, _PER_LABEL, strict=True):
            part.extend(examples.pop() for _ in range(size))
    # These stay out of the draw above, since a stored run resumes only on the same training and validation examples.
    parts[2].extend(_read("more_held_out.csv"))
    for part in parts:
        rng.shuffle(part)
    return parts


def _read(name: str) -> list[dspy.Example]:
    rows = csv.DictReader(files(__package__).joinpath(name).read_text(encoding="utf-8").splitlines())
    return [dspy.Example(**row).with_inputs("text") for row in rows]
