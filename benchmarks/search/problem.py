"""A world as DSPy sees it: a program, examples and a metric."""

from typing import Any

import dspy

from .text import feedback_text
from .world import Question, World


def program_for(world: World) -> dspy.Predict:
    return dspy.Predict(dspy.Signature("question -> answer", world.seed_instruction))


def examples_of(questions: list[Question]) -> list[dspy.Example]:
    return [dspy.Example(question=q.text, answer=q.gold).with_inputs("question") for q in questions]


def with_feedback(gold: Any, pred: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None) -> Any:
    return dspy.Prediction(score=float(pred.answer == gold.answer), feedback=feedback_text(pred.answer, gold.answer))
