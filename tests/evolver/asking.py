"""One request to a scripted evolver, through the evaluator of a real run."""

from contextlib import contextmanager

import dspy

from dspy_cevolve import Budget, CEvolve
from dspy_cevolve.search.protocols import MutationRequest
from dspy_cevolve.search.scheduler import drive
from dspy_cevolve.session.preflight import preflight
from dspy_cevolve.session.wiring import build_evaluator, probe, running
from dspy_cevolve.store.folder import working_in
from tests.support.topics import exact


def rewrite(text):
    return f"<new_instruction>\n{text}\n</new_instruction>"


def reworded(example):
    """The same case for the validation set, which shares no input with the training set."""
    name = "question" if "question" in example else "text"
    return example.copy(**{name: f"{example[name]} again"}).with_inputs(*example.inputs())


@contextmanager
def scored(bench, program, data, metric=exact, **options):
    """An evaluator whose seed has been run on all of `data`, which is its training set."""
    optimizer = CEvolve(metric, evolver_lm=bench.evolver, budget=Budget(calls=5_000), num_threads=2, **options)
    with dspy.context(lm=bench.task), working_in(None) as database:
        setup = preflight(optimizer._options(), program, data, [reworded(one) for one in data], None)
        with running(setup, database) as runtime:
            evaluator, _ = build_evaluator(setup, runtime, probe(runtime))
            drive(evaluator.run(evaluator.seed, "feedback", range(len(data))))
            yield evaluator


def ask(bench, program, data, shown=None, metric=exact, **options):
    """The draft. `bench.requests` then has what the evolver was sent."""
    with scored(bench, program, data, metric, **options) as evaluator:
        examples = tuple(range(len(data))) if shown is None else shown
        return drive(evaluator.evolve(MutationRequest(evaluator.seed, examples, 0, rewrite=True)))
