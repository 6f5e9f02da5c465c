"""Each method takes a `Setup` and returns the programs to score, by name, and notes on the search."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import dspy
import numpy as np
from dspy.teleprompt.gepa.instruction_proposal import InstructionProposer

import dspy_cevolve
from dspy_cevolve.local import PlainAdapter
from dspy_cevolve.search.racing.children import NEAREST
from dspy_cevolve.text import Classifier
from dspy_cevolve.text.features import Vectorizer, count_features

from .. import baselines
from .meter import Meter
from .tasks import Task, exact_match, metric

DEMOS = 8
SMALL_VALSET = 30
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

    @property
    def proposer(self) -> dspy.LM:
        return self.lm.copy(temperature=PROPOSER_TEMPERATURE)


Outcome = tuple[dict[str, dspy.Module], dict[str, Any]]


def seed_only(setup: Setup) -> Outcome:
    return {"single": setup.task.program()}, {}


def gepa(setup: Setup, valset_size: int | None = None, proposals: int = 1) -> Outcome:
    task = setup.task
    job = baselines.Job(task.program(), task.train, task.val, setup.proposer, setup.calls, setup.seed, THREADS)
    proposer = InstructionProposer(adapter=PlainAdapter())
    ranked = baselines.gepa(job, metric, lambda: setup.meter.spend["calls"], valset_size, proposals, proposer)
    spend = setup.meter.spend.copy()
    top = dspy_cevolve.Consensus(ranked[:3], "weighted", lazy=True).calibrate(task.val[:valset_size], metric)
    setup.meter.spend = spend  # GEPA has paid for those answers already
    return {"single": ranked[0], "weighted": top}, {}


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
    return {"single": best}, {"trials": trials}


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
    return {"single": best}, {"candidate_scores": [entry["score"] / 100 for entry in best.candidate_programs]}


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
    return {"single": optimizer.compile(setup.task.program())}, {}


class ClassifierAlone(dspy.Module):
    def __init__(self, rows: list[dspy.Example], labels: tuple[str, ...]) -> None:
        super().__init__()
        self.labels = labels
        self.model = Classifier.fit([row.text for row in rows], [labels.index(row.label) for row in rows], len(labels))

    def forward(self, text: str) -> dspy.Prediction:
        return dspy.Prediction(label=self.labels[int(self.model.log_probabilities([text]).argmax())])


def classifier(setup: Setup) -> Outcome:
    """Fitted on the training and the validation rows, as the one in our vote is. It makes no call."""
    return {"single": ClassifierAlone([*setup.task.train, *setup.task.val], setup.task.labels)}, {}


def cevolve(strategy: str, setup: Setup, **settings: Any) -> Outcome:
    optimizer = dspy_cevolve.CEvolve(
        metric,
        strategy=getattr(dspy_cevolve, strategy)(**settings),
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
        "stop_reason": ensemble.run.stop_reason,
    }
    return {"vote": ensemble}, notes


METHODS: dict[str, Callable[[Setup], Outcome]] = {
    "seed": seed_only,
    "gepa": gepa,
    "gepa-small": partial(gepa, valset_size=SMALL_VALSET, proposals=3),
    "paper": partial(cevolve, "Paper"),
    "racing-instructions": partial(cevolve, "Racing", max_demos=0),
    "mipro": mipro,
    "random-search": random_search,
    "knn": knn,
    "classifier": classifier,
    "racing": partial(cevolve, "Racing", max_demos=DEMOS),
}
