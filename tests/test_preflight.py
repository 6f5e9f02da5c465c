"""The description of the task that the evolver gets by default."""

import pytest

from dspy_cevolve import Budget
from tests.support import quiz

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(("label", "listed"), [("answer", True), ("level", False)])
def test_classes_are_listed_only_if_the_program_outputs_them(label, listed):
    examples = [one.without("answer").copy(**{label: "AB"[i % 2]}) for i, one in enumerate(quiz.examples(0, 16))]
    examples = [one.with_inputs("question") for one in examples]
    with quiz.serve() as server:
        options = {"trainset": examples[:8], "valset": examples[8:], "metric": lambda example, prediction: 1}
        run = quiz.run(server.lm(), Budget(calls=20), **options).run
    assert ("The expected answers include: A, B." in run.settings["task_description"]) == listed
