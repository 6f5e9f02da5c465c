"""MATH: competition problems with one final answer."""

import random
from typing import Any

import dspy

from dspy_cevolve import Majority

from .math_answers import equivalent, final_answer, last_boxed, normalize
from .sources import Folder, Row, Source
from .splits import Examples, Sizes, Splits, convert, split

FIELD = "answer"
SIZES = (150, 300, 300)
DESCRIPTION = (
    "Solve a competition mathematics problem. `solve` reasons, then gives the final answer in \\boxed{}. The score is "
    "1 if the boxed text matches the reference after light normalisation of its LaTeX, and otherwise 0, so an equal "
    "value in another form (0.75 for \\frac{3}{4}) is wrong."
)
SUBJECTS = (
    "algebra",
    "counting_and_probability",
    "geometry",
    "intermediate_algebra",
    "number_theory",
    "prealgebra",
    "precalculus",
)
TRAIN = Source("EleutherAI/hendrycks_math", "train", "math", ("train",), SUBJECTS)
TEST = Source("EleutherAI/hendrycks_math", "test", "math", ("(^|/)test", "test"), SUBJECTS)


class Math(dspy.Module):
    """Reason, then a boxed answer. `answer` is the content of the box."""

    def __init__(self) -> None:
        super().__init__()
        instructions = "Solve the problem step by step, then give the final answer in \\boxed{}."
        self.solve = dspy.Predict(dspy.Signature("problem -> reasoning, answer", instructions))

    def forward(self, problem: str) -> dspy.Prediction:
        reply = self.solve(problem=problem)
        reasoning, stated = reply.reasoning or "", reply.answer or ""
        answer = last_boxed(stated) or last_boxed(reasoning) or final_answer(stated)
        return dspy.Prediction(reasoning=reasoning, answer=answer)


def build(data_dir: Folder = None) -> Math:
    return Math()


def vote_key(answer: Any) -> str:
    return normalize(final_answer(str(answer or "")))


def aggregator() -> Majority:
    return Majority(fields=[FIELD], key=vote_key, skip_empty=True)


def to_example(row: Row) -> dspy.Example:
    """`answer` is the solution's last box, and empty in the few rows whose box is. `level` is 1 to 5, or None."""
    level = str(row.get("level", "")).removeprefix("Level ")
    return dspy.Example(
        problem=row["problem"],
        answer=last_boxed(row["solution"]) or "",
        solution=row["solution"],
        level=int(level) if level.isdigit() else None,
    ).with_inputs("problem")


def _examples(rows: list[Row]) -> Examples:
    return [example for example in convert("MATH", rows, to_example) if example.answer]


def load(data_dir: Folder = None, *, seed: int = 0, sizes: Sizes | None = None) -> Splits:
    train, test = _examples(TRAIN.rows(data_dir, optional=True)), _examples(TEST.rows(data_dir))
    return split("MATH", train, test, paper_sizes=SIZES, sizes=sizes, seed=seed)


def load_levels(data_dir: Folder = None, *, seed: int = 0) -> dict[int, Examples]:
    """All test problems by difficulty, shuffled. The paper's Table 3 takes 300 of each level."""
    examples = _examples(TEST.rows(data_dir))
    random.Random(seed).shuffle(examples)
    return {level: [example for example in examples if example.level == level] for level in range(1, 6)}


def metric(
    example: dspy.Example, prediction: dspy.Prediction, trace: Any = None, pred_name: Any = None, pred_trace: Any = None
) -> dspy.Prediction:
    """Hendrycks's string match."""
    answer = final_answer(str(prediction.get(FIELD) or ""))
    return _verdict(example, answer, _matches(example, answer))


def equivalence_metric(
    example: dspy.Example, prediction: dspy.Prediction, trace: Any = None, pred_name: Any = None, pred_trace: Any = None
) -> dspy.Prediction:
    """As `metric`, and an answer that `math-verify` finds equal to the reference counts too."""
    answer = final_answer(str(prediction.get(FIELD) or ""))
    return _verdict(example, answer, _matches(example, answer) or (bool(answer) and equivalent(example.answer, answer)))


def _matches(example: dspy.Example, answer: str) -> bool:
    return bool(answer) and normalize(answer) == normalize(example.answer)


def _verdict(example: dspy.Example, answer: str, correct: bool) -> dspy.Prediction:
    if correct:
        return dspy.Prediction(score=1.0, feedback=f"Correct: the answer is {example.answer}.")
    feedback = f"The extracted answer was {answer[:200]}." if answer else "No final answer was given."
    feedback += f" The reference is {example.answer}."
    if solution := example.get("solution"):
        feedback += f" A worked solution: {solution}"
    return dspy.Prediction(score=0.0, feedback=feedback)
