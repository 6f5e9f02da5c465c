"""Measures the text classifier's time, memory and size on synthetic rows: `python -m benchmarks.classifier OUT.json`.

The rows are random words, of which a quarter are typical of the row's class. They show cost, not accuracy on real text.
Each case runs in a process of its own. Times are CPU seconds on one thread, so that other work does not count.
"""

import argparse
import json
import multiprocessing
import platform
import resource
import string
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import sklearn.linear_model
import sklearn.neural_network  # imported here, so that it is not timed
from threadpoolctl import threadpool_limits

from dspy_cevolve.text import Classifier

VOCABULARY, TYPICAL_WORDS, TEST_ROWS = 30_000, 30, 1000
# rows, classes, words in a row, and whether the words have spaces between them
CASES = [
    (200, 77, 12, True),
    (100_000, 300, 12, True),
    (100_000, 4, 40, True),
    (100_000, 300, 12, False),
]


def synthetic_rows(rows: int, classes: int, words: int, spaced: bool) -> tuple[list[str], list[int]]:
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
    return [(" " if spaced else "").join(vocabulary[word] for word in row) for row in chosen], labels.tolist()


def measure(rows: int, classes: int, words: int, spaced: bool) -> dict[str, Any]:
    threadpool_limits(1)
    texts, labels = synthetic_rows(rows + TEST_ROWS, classes, words, spaced)
    start = time.process_time()
    fitted = Classifier.fit(texts[:rows], labels[:rows], classes)
    fit_seconds = time.process_time() - start
    saved = json.dumps(fitted.dump())
    classifier, seconds, right = Classifier.load(json.loads(saved)), [], 0
    for text, label in zip(texts[rows:], labels[rows:], strict=True):
        start = time.process_time()
        right += int(classifier.log_probabilities([text]).argmax() == label)
        seconds.append(time.process_time() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if platform.system() == "Darwin" else 1e3)
    return {
        "rows": rows,
        "classes": classes,
        "words": words,
        "spaced": spaced,
        "rows_used": classifier.rows,
        "fit_seconds": round(fit_seconds, 2),
        "process_peak_mb": round(peak),
        "median_answer_ms": round(1000 * median(seconds), 2),
        "saved_mb": round(len(saved) / 1e6, 2),
        "accuracy": right / TEST_ROWS,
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
