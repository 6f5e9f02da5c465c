"""Logistic regression on TF-IDF, in a time and a memory that do not grow beyond a limit.

The limits are amounts of work, never seconds, so the same rows give the same classifier on a busy machine.
"""

import math
import warnings
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from .features import FIRST_RUN, MAX_CHARS

C = 30  # the inverse strength of the pull towards zero weights
_MAX_BYTES = 8_000_000  # of text to learn from
_ROWS_ALWAYS_KEPT = 20  # of each class
_MAX_WEIGHTS, _MAX_FEATURES = 3_500_000, 150_000
_MAX_EXACT_ROWS, _MAX_EXACT_WORK = 2000, 100_000_000  # the work is rows times rows times classes
_MAX_BATCH_WORK = 6_000_000_000  # passes times the vectors' entries times classes
_STEPS, _STEP_SIZE = 150, 0.1


def choose_rows(texts: Sequence[str], labels: np.ndarray) -> np.ndarray:
    """All rows, or from too much text a sample in which classes keep their shares and small ones stay whole."""
    sizes = np.array([len(text[:MAX_CHARS].encode(errors="replace")) + 1 for text in texts])
    order = stratified_order(labels)
    return np.sort(order[np.cumsum(sizes[order]) <= _MAX_BYTES])


def stratified_order(labels: np.ndarray) -> np.ndarray:
    """The rows' places: first a few of each class, and then the classes in their shares."""
    shuffled = np.random.RandomState(0).permutation(len(labels))  # this generator's numbers never change
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    classes = labels[by_class]
    ranks = np.arange(len(labels)) - np.searchsorted(classes, classes)
    later = np.maximum(0, ranks - _ROWS_ALWAYS_KEPT) / np.bincount(labels)[classes]
    return by_class[np.lexsort((ranks, later))]


def choose_columns(counts: sparse.csr_matrix, labels: np.ndarray) -> np.ndarray:
    """All features that occur, or of too many those that say most about the class, by chi-squared."""
    sizes = np.bincount(labels)
    columns = np.flatnonzero(counts.getnnz(axis=0))
    most = min(_MAX_FEATURES, _MAX_WEIGHTS // len(sizes))
    if len(columns) <= most:
        return columns
    # A class at a time: scikit-learn's `chi2` would hold a table of all classes and features.
    totals, squares = np.zeros(counts.shape[1]), np.zeros(counts.shape[1])
    for label, size in enumerate(sizes):
        present, texts_with = np.unique(counts[labels == label].indices, return_counts=True)
        totals[present] += texts_with
        squares[present] += texts_with**2 * (len(labels) / size)
    scores = squares[columns] / totals[columns] - totals[columns]
    ranked = columns[np.argsort(-scores, kind="stable")]
    # A telling word has a dozen telling runs of characters, which would crowd out the next word.
    words, runs = ranked[ranked < FIRST_RUN], ranked[ranked >= FIRST_RUN]
    words = words[: most - min(len(runs), most // 5)]
    return np.sort([*words, *runs[: most - len(words)]])


def fit_weights(vectors: sparse.csr_matrix, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A weight for each feature and class, and a bias for each class. Every class from 0 up has a row."""
    from sklearn.exceptions import ConvergenceWarning

    rows, sizes = len(labels), np.bincount(labels)
    if len(sizes) == 1 or not vectors.nnz:
        return np.zeros((vectors.shape[1], len(sizes))), np.log(sizes)
    is_small = rows <= _MAX_EXACT_ROWS and rows * rows * len(sizes) <= _MAX_EXACT_WORK
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the work is limited on purpose
        warnings.filterwarnings("ignore", "The number of unique classes")
        weights, biases = (_fit_exactly if is_small else _fit_in_batches)(vectors, labels)
    if len(sizes) == 2:  # scikit-learn gives only the second class's lead
        return weights * [-0.5, 0.5], biases * [-0.5, 0.5]
    return weights, biases


def _fit_exactly(vectors: sparse.csr_matrix, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best weights are a mix of the rows, so the fit needs only as many dimensions as there are rows."""
    from sklearn.linear_model import LogisticRegression

    vectors = vectors.astype(np.float64)
    squares, axes = np.linalg.eigh((vectors @ vectors.T).toarray())
    lengths, axes = np.sqrt(squares[squares > 1e-8]), axes[:, squares > 1e-8]
    model = LogisticRegression(C=C, max_iter=200).fit(axes * lengths, labels)
    return vectors.T @ (axes / lengths @ model.coef_.T), model.intercept_


def _fit_in_batches(vectors: sparse.csr_matrix, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A network with no hidden layer is the same regression, and scikit-learn can fit that in a few passes."""
    from sklearn.neural_network import MLPClassifier

    passes = int(np.clip(_MAX_BATCH_WORK // (vectors.nnz * (labels.max() + 10)), 1, 20))
    batch = math.ceil(len(labels) / math.ceil(_STEPS / passes))
    model = MLPClassifier(
        hidden_layer_sizes=(),
        alpha=batch / len(labels) / C,
        batch_size=batch,
        learning_rate_init=_STEP_SIZE,
        max_iter=passes,
        n_iter_no_change=passes,
        random_state=0,
    ).fit(vectors, labels)
    if model.n_iter_ < passes:  # it catches Ctrl-C, and returns what it has
        raise KeyboardInterrupt
    return model.coefs_[0], model.intercepts_[0]
