"""GPQA: graduate-level multiple choice. The pipeline also takes ARC's rows; see `programs.arc`."""

import random
import re
from functools import partial
from string import ascii_uppercase
from typing import Any

import dspy

from dspy_cevolve import Majority

from .sources import Folder, Row, Source
from .splits import Sizes, Splits, convert, split

FIELD = "answer"
SIZES = (100, 200, 264)
DESCRIPTION = (
    "Answer a graduate-level multiple-choice question in biology, physics or chemistry. `choose` reasons, then gives "
    "the letter of one option. The score is 1 for the correct letter, and otherwise 0."
)
ACCESS = (
    "GPQA is gated: accept its terms at https://huggingface.co/datasets/Idavidrein/gpqa, then run `hf auth login` or "
    "set HF_TOKEN. The task `arc` runs the same pipeline on open data."
)
QUESTIONS = Source("Idavidrein/gpqa", "train", "gpqa", ("extended", "main", "."), ("gpqa_extended",), advice=ACCESS)


class MultipleChoice(dspy.Module):
    """Reason, then an option. `answer` is its letter, or empty if the reply names none."""

    def __init__(self) -> None:
        super().__init__()
        instructions = "Reason about the question, then answer with the letter of the correct option."
        self.choose = dspy.Predict(dspy.Signature("question, options -> reasoning, answer", instructions))

    def forward(self, question: str, options: str) -> dspy.Prediction:
        reply = self.choose(question=question, options=options)
        return dspy.Prediction(reasoning=reply.reasoning, answer=extract_option(reply.answer or "", options))


def extract_option(reply: str, options: str) -> str:
    """The letter that a reply chooses, as in `B`, `(b)`, `B) 42`, `The answer is B` or the option's own text."""
    texts = dict(re.findall(r"^([A-Z])\) (.*)$", options, re.M))
    letter = f"([{''.join(texts) or 'ABCD'}])"
    plain = re.sub(r"\\(?:boxed|text(?:bf)?|mathrm)|[*${}]", "", reply).strip()
    if alone := re.fullmatch(rf"\W*{letter}\W*", plain, re.I):
        return alone[1].upper()
    for label, text in texts.items():
        if reply.strip().rstrip(".").casefold() == text.rstrip(".").casefold():
            return label
    if re.search(rf"\b{letter}\)? ?(?:or|/) ?\(?{letter}\W*$", plain):  # a hedge chooses nothing
        return ""
    not_an_article = r"(?!(?<=A) (?!is|because)[a-z])"
    for pattern in (
        rf"(?i:answer|correct (?:option|choice))(?i: is)?\W*(?i:option |choice )?\(?{letter}\b{not_an_article}",
        rf"^\(?{letter}(?:[).:]|\s+-|\n|\s+is\b)",
    ):
        if found := re.findall(pattern, plain):
            return found[-1]
    named = set(re.findall(rf"(?:\(|\b(?i:option|choice) ){letter}\b", plain))
    return named.pop() if len(named) == 1 else ""


def build(data_dir: Folder = None) -> MultipleChoice:
    return MultipleChoice()


def aggregator() -> Majority:
    return Majority(fields=[FIELD], skip_empty=True)


def to_example(row: Row, seed: int = 0) -> dspy.Example:
    """From a GPQA or an ARC row. The order of the options depends on the seed and the question alone."""
    if "choices" in row:
        question, texts = row["question"], list(row["choices"]["text"])
        correct = list(row["choices"]["label"]).index(row["answerKey"])
    else:
        question, correct = row["Question"], 0
        texts = [row["Correct Answer"], *(row[f"Incorrect Answer {number}"] for number in (1, 2, 3))]
    question = question.strip()
    order = random.Random(f"{seed}:{question}").sample(range(len(texts)), len(texts))
    lines = [f"{ascii_uppercase[place]}) {' '.join(str(texts[i]).split())}" for place, i in enumerate(order)]
    answer = ascii_uppercase[order.index(correct)]
    return dspy.Example(question=question, options="\n".join(lines), answer=answer).with_inputs("question", "options")


def load(data_dir: Folder = None, *, seed: int = 0, sizes: Sizes | None = None) -> Splits:
    """All three sets from `gpqa_extended`. Its 546 questions leave 246 for the test set, not the paper's 264."""
    questions = convert("GPQA", QUESTIONS.rows(data_dir), partial(to_example, seed=seed))
    return split("GPQA", [], questions, paper_sizes=SIZES, sizes=sizes, seed=seed, group=lambda row: row.question)


def metric(
    example: dspy.Example, prediction: dspy.Prediction, trace: Any = None, pred_name: Any = None, pred_trace: Any = None
) -> dspy.Prediction:
    """Exact match of the option."""
    chosen = extract_option(str(prediction.get(FIELD) or ""), example.options)
    correct = next((line for line in example.options.splitlines() if line[0] == example.answer), example.answer)
    if chosen == example.answer:
        return dspy.Prediction(score=1.0, feedback=f"Correct: {correct}")
    fault = f"Option {chosen} was chosen." if chosen else "The answer names no option's letter."
    return dspy.Prediction(score=0.0, feedback=f"{fault} The correct option is {correct}")
