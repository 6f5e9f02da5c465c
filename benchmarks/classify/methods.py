"""Each method takes a `Setup` and returns the program to score, and notes on the search."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import dspy
import numpy as np
from dspy.teleprompt.gepa.instruction_proposal import InstructionProposer

import dspy_cevolve
from dspy_cevolve import Racing
from dspy_cevolve.local import PlainAdapter
from dspy_cevolve.search.racing.children import NEAREST
from dspy_cevolve.text import Classifier
from dspy_cevolve.text.features import Vectorizer, count_features

from .. import baselines
from .meter import Meter
from .tasks import Task, exact_match, metric

DEMOS = Racing().max_demos
PROPOSER_TEMPERATURE = 0.8
THREADS = 8


@dataclass(frozen=True)
class Setup:
    """What every method is given."""

    task: Task
    lm: dspy.LM
    meter: Meter
    calls: int
    seed: int
    reflection_tokens: int


Outcome = tuple[dspy.Module, dict[str, Any]]


def seed_only(setup: Setup) -> Outcome:
    return setup.task.program(), {}


def gepa(setup: Setup) -> Outcome:
    task = setup.task
    reflection = setup.lm.copy(temperature=PROPOSER_TEMPERATURE, max_tokens=setup.reflection_tokens)
    job = baselines.Job(task.program(), task.train, task.val, reflection, setup.calls, setup.seed, THREADS)
    proposer = InstructionProposer(adapter=PlainAdapter())
    return baselines.gepa(job, metric, lambda: setup.meter.spend["calls"], proposer=proposer)[0], {}


def mipro(setup: Setup) -> Outcome:
    """The candidate counts of `auto="light"`, with as many trials as the budget holds."""
    optimizer = dspy.MIPROv2(
        exact_match,
        auto=None,
        num_candidates=6,
        max_bootstrapped_demos=DEMOS // 2,
        max_labeled_demos=DEMOS,
        init_temperature=PROPOSER_TEMPERATURE,
        num_threads=THREADS,
        seed=setup.seed + 9,  # 9 is its default, and it takes 0 for "not given".
    )
    optimizer.num_instruct_candidates = 3
    size, full, setup_calls = min(30, len(setup.task.val)), len(setup.task.val), 60
    trials = max(1, round((setup.calls - setup_calls - full) / (size + full / 5)))
    best = optimizer.compile(
        setup.task.program(),
        trainset=setup.task.train,
        valset=setup.task.val,
        num_trials=trials,
        minibatch_size=size,
        minibatch_full_eval_steps=5,
        program_aware_proposer=False,  # A bare Predict has no source code to describe.
    )
    return best, {"trials": trials}


def random_search(setup: Setup) -> Outcome:
    candidates = max(3, round(setup.calls / (len(setup.task.val) + 6)))
    optimizer = dspy.BootstrapFewShotWithRandomSearch(
        exact_match,
        max_bootstrapped_demos=DEMOS // 2,
        max_labeled_demos=DEMOS,
        num_candidate_programs=candidates - 3,  # It always adds three of its own.
        num_threads=THREADS,
    )
    best = optimizer.compile(setup.task.program(), trainset=setup.task.train, valset=setup.task.val)
    return best, {"candidate_scores": [entry["score"] / 100 for entry in best.candidate_programs]}


def knn(setup: Setup) -> Outcome:
    """With our vectors and as many demos. It shows their labels, and so makes one call for an answer."""
    counts = count_features([example.text for example in setup.task.train])
    vectorizer = Vectorizer.fit(counts, np.flatnonzero(counts.getnnz(axis=0)))

    def embed(texts: list[str]) -> np.ndarray:
        return vectorizer.vectors(count_features([text.removeprefix("text: ") for text in texts])).toarray()

    embedder = dspy.Embedder(embed, caching=False)
    optimizer = dspy.KNNFewShot(
        NEAREST, setup.task.train, embedder, max_bootstrapped_demos=0, max_labeled_demos=NEAREST
    )
    return optimizer.compile(setup.task.program()), {}


class ClassifierAlone(dspy.Module):
    def __init__(self, rows: list[dspy.Example], labels: tuple[str, ...]) -> None:
        super().__init__()
        self.labels = labels
        self.model = Classifier.fit([row.text for row in rows], [labels.index(row.label) for row in rows], len(labels))

    def forward(self, text: str) -> dspy.Prediction:
        return dspy.Prediction(label=self.labels[int(self.model.log_probabilities([text]).argmax())])


def classifier(setup: Setup) -> Outcome:
    """Fitted on the training and the validation rows, as the one in our vote is. It makes no call."""
    return ClassifierAlone([*setup.task.train, *setup.task.val], setup.task.labels), {}


class WithoutEdits(Racing):
    """Its children differ in their demos alone."""

    def start(self, *arguments: Any) -> Any:
        search: Any = super().start(*arguments)
        del search.breeder.kinds["edit"]
        return search


class WithoutRetrieval(Racing):
    """Its children have fixed demos, or none."""

    def start(self, evaluator: Any, *arguments: Any) -> Any:
        evaluator.nearest = lambda count: ()
        return super().start(evaluator, *arguments)


def without_probabilities(setup: Setup) -> Outcome:
    setup.meter.drops_logprobs = True
    return cevolve(Racing(), setup)


def cevolve(strategy: Racing, setup: Setup) -> Outcome:
    optimizer = dspy_cevolve.CEvolve(
        metric,
        strategy=strategy,
        budget=dspy_cevolve.Budget(calls=setup.calls),
        num_threads=THREADS,
        seed=setup.seed,
        progress=False,
    )
    ensemble = optimizer.compile(setup.task.program(), trainset=setup.task.train, valset=setup.task.val)
    assert ensemble.run is not None and ensemble.calibration is not None
    notes: dict[str, Any] = {
        "members": len(ensemble.members),
        "demos": [len(member.demos) for member in ensemble.members],
        "retrieves": [bool(prompt.nearest) for prompt in ensemble.prompts()],
        "probabilities": ensemble.calibration.reads_probabilities,
        "classifier": ensemble.calibration.classifier is not None,
        "edited": [member.signature.instructions != setup.task.instruction for member in ensemble.members],
        "stop_reason": ensemble.run.stop_reason,
    }
    return ensemble, notes


METHODS: dict[str, Callable[[Setup], Outcome]] = {
    "seed": seed_only,
    "classifier": classifier,
    "gepa": gepa,
    "mipro": mipro,
    "random-search": random_search,
    "knn": knn,
    "cevolve": partial(cevolve, Racing()),
    "no-classifier": partial(cevolve, Racing(classifier=False)),
    "no-probabilities": without_probabilities,
    "no-retrieval": partial(cevolve, WithoutRetrieval()),
    "no-edits": partial(cevolve, WithoutEdits()),
}
