"""Measures the classifier and the retrieved demos on synthetic rows: `python -m benchmarks.classifier OUT.json`.

The rows are random words, of which a quarter are typical of the row's class. They show cost, not accuracy on real text.
The model is scripted: it repeats the label of the nearest demo. Each case is one `compile`, in a process of its own.
Preparing is all that comes before the first request with retrieved demos. Times are CPU seconds on one thread, so that
other work does not count.
"""

import argparse
import json
import multiprocessing
import platform
import re
import resource
import string
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, Literal

import dspy
import numpy as np
import sklearn.linear_model
import sklearn.neural_network  # imported here, so that it is not timed
from dspy.lm15 import Message, Request, Response, Usage
from threadpoolctl import threadpool_limits

from dspy_cevolve import Budget, CEvolve, Consensus, Run
from dspy_cevolve.program.nearest import banks_of, set_nearest
from dspy_cevolve.text.bank import Nearest
from dspy_cevolve.voting.calibrated import made_for

VOCABULARY, TYPICAL_WORDS, TEST_ROWS, CALLS = 30_000, 30, 200, 250
# rows, classes, words in a row, and whether the words have spaces between them
CASES = [
    (200, 20, 12, True),
    (100_000, 300, 12, True),
    (100_000, 4, 40, True),
    (100_000, 300, 12, False),
]


class Copier:
    """An engine that answers with the last demo's label, or else with the first label that it is offered."""

    def __init__(self) -> None:
        self.first_demo_at = 0.0

    def complete(self, request: Request) -> Response:
        if len(request.messages) > 1 and not self.first_demo_at:
            self.first_demo_at = time.process_time()
        turns = " ".join(getattr(part, "text", "") for message in request.messages for part in message.parts)
        labels = re.findall(r"class\d+", turns)[-1:] or re.findall(r"class\d+", str(request.system)) or ["none"]
        reply, usage = Message.assistant(f"<label>{labels[0]}</label>"), Usage(input_tokens=1, output_tokens=1)
        return Response(id=None, model=request.model, finish_reason="stop", message=reply, usage=usage)


def synthetic_rows(rows: int, classes: int, words: int, spaced: bool) -> list[dspy.Example]:
    rng = np.random.default_rng(0)
    letters = np.array(list(string.ascii_lowercase) if spaced else [chr(0x4E00 + number) for number in range(2000)])
    lengths = rng.integers(*((2, 9) if spaced else (1, 4)), VOCABULARY)
    vocabulary = ["".join(rng.choice(letters, length)) for length in lengths]
    labels = rng.integers(classes, size=rows)
    by_rank = 1 / np.arange(1, VOCABULARY + 1)
    common = rng.choice(VOCABULARY, (rows, words), p=by_rank / by_rank.sum())
    typical = rng.integers(VOCABULARY, size=(classes, TYPICAL_WORDS))
    own = typical[labels[:, None], rng.integers(TYPICAL_WORDS, size=(rows, words))]
    chosen = np.where(rng.random((rows, words)) < 0.25, own, common)
    texts = ((" " if spaced else "").join(vocabulary[word] for word in row) for row in chosen)
    return [
        dspy.Example(text=text, label=f"class{label}").with_inputs("text")
        for text, label in zip(texts, labels, strict=True)
    ]


def exact(example: dspy.Example, prediction: dspy.Prediction) -> bool:
    return bool(example.label == prediction.label)


def median_ms(program: Callable[..., Any], examples: list[dspy.Example]) -> float:
    seconds = []
    for example in examples:
        start = time.process_time()
        program(text=example.text)
        seconds.append(time.process_time() - start)
    return round(1000 * median(seconds), 2)


def with_retrieval(run: Run, program: dspy.Module) -> Consensus:
    """The run's result, whose first member retrieves its demos even if that child did not win."""
    ensemble = run.ensemble(program, evolved=True)
    calibration, child = ensemble.calibration, next(birth for birth in run.lineage if birth.nearest)
    assert calibration is not None
    ensemble.members[0].demos = []
    set_nearest(ensemble.members[0], Nearest.load(child.nearest["self"], run.banks))
    ensemble._use(made_for(calibration, ensemble.members), None)
    return ensemble


def measure(rows: int, classes: int, words: int, spaced: bool) -> dict[str, Any]:
    threadpool_limits(1)
    examples = synthetic_rows(rows + TEST_ROWS, classes, words, spaced)
    train, test = examples[:rows], examples[rows:]
    labels: Any = Literal[tuple(f"class{number}" for number in range(classes))]
    program = dspy.Predict(dspy.Signature({"text": (str, dspy.InputField()), "label": (labels, dspy.OutputField())}))
    engine = Copier()
    dspy.configure(lm=dspy.LM("scripted/copier", engine=engine, cache=False), disable_history=True)
    start = time.process_time()
    optimizer = CEvolve(exact, budget=Budget(calls=CALLS), num_islands=1, num_threads=1, progress=False)
    run = optimizer.compile(program, trainset=train).run
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if platform.system() == "Darwin" else 1e3)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ensemble.json")
        with_retrieval(run, program).save(path)
        size, ensemble = path.stat().st_size, Consensus.from_file(path, program)
    classifier = ensemble.calibration and ensemble.calibration.classifier
    fixed = program.deepcopy()
    fixed.demos = train[:6]
    return {
        "rows": rows,
        "classes": classes,
        "words": words,
        "spaced": spaced,
        "members": len(ensemble.members),
        "classifier_rows": classifier.model.rows if classifier else 0,
        "bank_rows": sum(len(bank.rows) for bank in banks_of([ensemble])),
        "prepare_seconds": round(engine.first_demo_at - start, 1),
        "process_peak_mb": round(peak),
        "median_answer_ms": median_ms(ensemble, test),
        "median_answer_ms_with_six_fixed_demos": median_ms(Consensus([fixed]), test),
        "saved_mb": round(size / 1e6, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out, results = parser.parse_args().out, []
    for case in CASES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results.append(pool.submit(measure, *case).result())
        print(results[-1], flush=True)
    versions = {"python": platform.python_version(), "scikit-learn": sklearn.__version__}
    out.write_text(json.dumps({"data": "synthetic, seed 0", **versions, "cases": results}, indent=2) + "\n")


if __name__ == "__main__":
    main()
