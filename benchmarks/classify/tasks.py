"""The data sets, their splits and their seed programs."""

import csv
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import dspy

AG_NEWS = {"1": "World", "2": "Sports", "3": "Business", "4": "Technology"}
TREC = {
    "ABBR": "abbreviation",
    "DESC": "description",
    "ENTY": "entity",
    "HUM": "person",
    "LOC": "location",
    "NUM": "number",
}
SST5 = {"0": "terrible", "1": "bad", "2": "neutral", "3": "good", "4": "great"}
LABELS = {"ag_news": AG_NEWS, "trec": TREC, "sst5": SST5}
BANKING_INSTRUCTION = "Classify the bank customer's message by its intent."
INSTRUCTIONS = {
    "ag_news": "Classify the news headline by its topic.",
    "trec": "Classify the question by the type of answer that it asks for.",
    "sst5": "Classify the sentence from a film review by its opinion of the film.",
    "banking": BANKING_INSTRUCTION,
}

RESERVED = 300  # rows that are never trained on; a smaller test split is the first part of them

Row = tuple[str, str]


@dataclass(frozen=True)
class Task:
    instruction: str
    labels: tuple[str, ...]
    train: list[dspy.Example]
    val: list[dspy.Example]
    test: list[dspy.Example]

    def program(self) -> dspy.Predict:
        fields: Any = {"text": (str, dspy.InputField()), "label": (Literal[self.labels], dspy.OutputField())}
        return dspy.Predict(dspy.Signature(fields, self.instruction))


def metric(gold: Any, pred: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None) -> dspy.Prediction:
    if pred.label == gold.label:
        return dspy.Prediction(score=1.0, feedback=f"Correct: the label is {gold.label}.")
    return dspy.Prediction(score=0.0, feedback=f"Wrong: the label is {gold.label}, not {pred.label}.")


def exact_match(gold: Any, pred: Any, trace: Any = None) -> bool:
    """For the optimizers that bootstrap, which take any `Prediction` as a pass."""
    return bool(pred.label == gold.label)


def load(name: str, data_dir: Path, seed: int, sizes: tuple[int, int, int], *, tuning: bool = False) -> Task:
    """The test split is the same for every seed, so no seed trains on another's test examples.

    With `tuning`, further training rows stand in for the test split, which is then not seen at all.
    """
    train_size, val_size, test_size = sizes
    readers = {"ag_news": _ag_news, "trec": _trec, "sst5": _sst5, "banking": _banking}
    pool, held_out = readers[name](data_dir / "classify")
    test = random.Random("test").sample(held_out, min(max(test_size, RESERVED), len(held_out)))
    if len(pool) < 2 * RESERVED:  # a small file has no rows to spare
        test = test[:test_size]
    taken = {text.casefold() for text, _ in test}
    rest = [row for row in pool if row[0].casefold() not in taken]
    if tuning:
        random.Random("tuning").shuffle(rest)
        test, rest = rest[:test_size], rest[test_size:]
    test = test[:test_size]
    if len(test) < test_size or len(rest) < train_size + val_size:
        raise ValueError(f"{name} has too few rows for splits of {sizes}.")
    drawn = random.Random(seed).sample(rest, train_size + val_size)
    splits = [
        [dspy.Example(text=text, label=label).with_inputs("text") for text, label in rows]
        for rows in (drawn[:train_size], drawn[train_size:], test)
    ]
    labels = LABELS[name].values() if name in LABELS else dict.fromkeys(label for _, label in pool)
    return Task(INSTRUCTIONS[name], tuple(labels), *splits)


def banking(data_dir: Path, intents: int = 25) -> dict[str, list[str]]:
    """The messages of the first intents of Banking77 that name a card."""
    rows, _ = _banking(data_dir / "classify")
    names = [name for name in dict.fromkeys(label for _, label in rows) if "card" in name][:intents]
    return {name: [text for text, label in rows if label == name] for name in names}


def _distinct(rows: list[Row]) -> list[Row]:
    return list({text.casefold(): (text, label) for text, label in rows}.values())


def _ag_news(folder: Path) -> tuple[list[Row], list[Row]]:
    with (folder / "ag_news_test.csv").open(encoding="utf-8", newline="") as file:
        rows = _distinct([(title.strip(), AG_NEWS[label]) for label, title, _ in csv.reader(file)])
    return rows, rows


def _banking(folder: Path) -> tuple[list[Row], list[Row]]:
    with (folder / "banking77_test.csv").open(encoding="utf-8", newline="") as file:
        rows = _distinct([(row["text"].strip(), row["category"]) for row in csv.DictReader(file)])
    return rows, rows


def _sst5(folder: Path) -> tuple[list[Row], list[Row]]:
    lines = [line.split(" ", 1) for line in (folder / "sst5_test.txt").read_text(encoding="utf-8").split("\n") if line]
    rows = _distinct([(text.strip(), SST5[label]) for label, text in lines])
    return rows, rows


def _trec(folder: Path) -> tuple[list[Row], list[Row]]:
    def read(name: str) -> list[Row]:
        lines = [line.split(" ", 1) for line in (folder / name).read_text(encoding="latin-1").split("\n") if line]
        return _distinct([(text.strip(), TREC[label.split(":")[0]]) for label, text in lines])

    return read("trec_train.label"), read("trec_test.label")
