"""IFBench: answer a request so that every constraint in it is met."""

import ast
from typing import Any

import dspy

from dspy_cevolve import Select

from . import constraints
from .sources import Folder, Row, Source
from .splits import Sizes, Splits, convert, split

FIELD = "answer"
SIZES = (150, 300, 294)
IFEVAL_SIZES = (100, 150, 290)  # it has 541 requests
DESCRIPTION = (
    "Respond to a request that carries precise constraints on the response, such as counts, formats, and words to use "
    "or avoid. `respond` writes a draft and `revise` rewrites it. Code checks the revised text exactly as written: "
    "the score is 1 if it meets every constraint, and otherwise 0. The test requests have kinds of constraint that "
    "the examples do not, so instructions should teach a general way of meeting constraints."
)
TRAIN = Source(
    "allenai/IF_multi_constraints_upto5", "train", "ifbench", ("multi_constraints|rlvr", "ifeval_input|input_data")
)
IFEVAL = Source("google/IFEval", "train", "ifbench", ("ifeval_input|input_data",))
TEST = Source("allenai/IFBench_test", "train", "ifbench", ("ifbench_test_294", "ifbench_test"))


class IFBench(dspy.Module):
    """Answer, then revise to meet the constraints."""

    def __init__(self) -> None:
        super().__init__()
        self.respond = dspy.Predict(dspy.Signature("prompt -> draft", "Respond to the prompt."))
        self.revise = dspy.Predict(
            dspy.Signature(
                "prompt, draft -> answer",
                "Revise the draft so that it meets every constraint in the prompt. Give only the final response.",
            )
        )

    def forward(self, prompt: str) -> dspy.Prediction:
        draft = self.respond(prompt=prompt).draft
        return dspy.Prediction(answer=self.revise(prompt=prompt, draft=draft).answer)


def build(data_dir: Folder = None) -> IFBench:
    return IFBench()


def aggregator() -> Select:
    return Select(fields=[FIELD])


def to_example(row: Row) -> dspy.Example:
    """From an IFBench, IFEval or IF-RLVR row. A constraint that cannot be checked is refused here."""
    if "ground_truth" in row:
        truth = ast.literal_eval(row["ground_truth"]) if isinstance(row["ground_truth"], str) else row["ground_truth"]
        truth = truth[0] if isinstance(truth, list) else truth
        prompt = [message["content"] for message in row["messages"] if message["role"] == "user"][-1]
        kinds, arguments = truth["instruction_id"], truth["kwargs"]
    else:
        prompt, kinds, arguments = row["prompt"], row["instruction_id_list"], row["kwargs"]
    parsed = [constraints.parse(kind, given) for kind, given in zip(kinds, arguments, strict=True)]
    if not parsed:
        raise ValueError("it has no constraint")
    return dspy.Example(prompt=prompt, constraints=parsed).with_inputs("prompt")


def load(data_dir: Folder = None, *, seed: int = 0, sizes: Sizes | None = None) -> Splits:
    """Tests on IFBench, and trains on other constraints: IF-RLVR's, or IFEval's if a folder has only those."""
    constraints.check_installed()
    # A few faulty rows among IF-RLVR's generated ones should not stop a run that needs 450.
    train = convert("IF-RLVR or IFEval", TRAIN.rows(data_dir), to_example, spare=0.1)
    test = convert("IFBench", TEST.rows(data_dir), to_example)
    return split("IFBench", train, test, paper_sizes=SIZES, sizes=sizes, seed=seed)


def load_ifeval(data_dir: Folder = None, *, seed: int = 0, sizes: Sizes | None = None) -> Splits:
    """All three sets from IFEval, whose constraints are easier, for a model that IFBench is beyond."""
    constraints.check_installed()
    requests = convert("IFEval", IFEVAL.rows(data_dir), to_example)
    return split("IFEval", [], requests, paper_sizes=SIZES, sizes=sizes or IFEVAL_SIZES, seed=seed)


def metric(
    example: dspy.Example, prediction: dspy.Prediction, trace: Any = None, pred_name: Any = None, pred_trace: Any = None
) -> dspy.Prediction:
    """1 if the answer, as written, meets every constraint. `met` has the verdict on each."""
    return _grade(example, prediction, loose=False)


def loose_metric(
    example: dspy.Example, prediction: dspy.Prediction, trace: Any = None, pred_name: Any = None, pred_trace: Any = None
) -> dspy.Prediction:
    """As `metric`, but a constraint may be met without the first line, the last line or the asterisks."""
    return _grade(example, prediction, loose=True)


def _grade(example: dspy.Example, prediction: dspy.Prediction, loose: bool) -> dspy.Prediction:
    answer = str(prediction.get(FIELD) or "")
    met = [constraints.is_met(constraint, answer, loose=loose) for constraint in example.constraints]
    lines = [
        f"{'Met' if verdict else 'Not met'}: {constraints.describe(constraint)}"
        for constraint, verdict in zip(example.constraints, met, strict=True)
    ]
    if not all(met):
        lines.append(constraints.measurements(answer))
    return dspy.Prediction(score=float(all(met)), feedback="\n".join(lines), met=met)
