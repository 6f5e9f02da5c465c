"""What the labels' probabilities and the classifier add to a prompt, on recorded probabilities."""

import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import dspy
import numpy as np

from dspy_cevolve import Weighted
from dspy_cevolve.spend import Spend
from dspy_cevolve.text import Classifier
from dspy_cevolve.voting.fitting import Fit
from dspy_cevolve.voting.labels import Labels
from dspy_cevolve.voting.table import AnswerTable

from .draws import vote
from .measure import calibration_error, mean_and_margin

FITTED_ROWS = 80
PLANS = {  # the members, and whether the plan may read their probabilities and the classifier
    "One prompt": (1, False, False),
    "Three, weighted": (3, False, False),
    "Probabilities": (1, True, False),
    "Classifier": (1, False, True),
    "Both": (1, True, True),
}
RETRIEVED = "near6"  # its demos differ from input to input, so it is not one prompt


class Task:
    """One file of recorded probabilities, with the labels in the order that a plan has them."""

    def __init__(self, recorded: dict[str, Any]) -> None:
        names = recorded["labels"]
        self._rule = Weighted(["answer"])
        self._rule.types = {"answer": Literal[tuple(names)]}
        train = [dspy.Example(text=text, answer=label) for text, label in recorded["train"]]
        labels = Labels.find(self._rule, ["answer"], train)
        assert labels is not None
        self._labels, order = labels, [names.index(value) for value in labels.values]
        self._answers = [self._rule.answer(dspy.Prediction(answer=value)) for value in labels.values]
        self.gold = np.array([labels.values.index(label) for _, label in recorded["rows"]])
        places = labels.places_of(train, self._rule).tolist()
        classifier = Classifier.fit([example.text for example in train], places, len(names))
        self.classifier = classifier.log_probabilities([text for text, _ in recorded["rows"]])
        self.logprobs = {  # for each model, by row, prompt and label
            model: np.stack([np.array(one["logp"])[:, order] for name, one in prompts.items() if name != RETRIEVED], 1)
            for model, prompts in recorded["answers"].items()
        }

    def table(self, logprobs: np.ndarray, rows: Sequence[int], probabilities: bool, classifier: bool) -> AnswerTable:
        said = logprobs[rows].argmax(axis=2)
        return AnswerTable(
            self._rule,
            inputs=[{"row": row} for row in rows],
            answers=[[self._answers[place] for place in places] for places in said],
            scores=(said == self.gold[rows, None]).astype(float),
            expected=[self._answers[place] for place in self.gold[rows]],
            costs=[Spend(calls=1)] * said.shape[1],
            labels=self._labels,
            logprobs=logprobs[rows] if probabilities else None,
            classifier=self.classifier[rows] if classifier else None,
        )


def measure_pools(recorded: dict[str, Any], draws: int, seed: int) -> dict[str, dict[str, list[float]]]:
    """For each model. A draw chooses the best prompts on some rows, fits each plan there and serves the other rows."""
    task, results = Task(recorded), {}
    for model, logprobs in task.logprobs.items():
        right, figures = logprobs.argmax(axis=2) == task.gold[:, None], defaultdict(list)
        for number in range(draws):
            rows = random.Random(f"{seed}/{number}").sample(range(len(right)), len(right))
            fitted, held_out = rows[:FITTED_ROWS], rows[FITTED_ROWS:]
            best = np.argsort(-right[fitted].sum(axis=0), kind="stable")
            figures["classifier alone"].append((task.classifier.argmax(axis=1) == task.gold)[held_out].mean())
            for plan, (size, *aids) in PLANS.items():
                members = logprobs[:, best[:size]]
                calibration = Fit(task.table(members, fitted, *aids)).confirmed()
                confidences, rights = vote(calibration, task.table(members, held_out, *aids))
                figures[f"{plan}: accuracy"].append(rights.mean())
                figures[f"{plan}: error"].append(calibration_error(confidences, rights))
        results[model] = {name: mean_and_margin(values) for name, values in figures.items()}
    return results
