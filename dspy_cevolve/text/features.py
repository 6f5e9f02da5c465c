"""Texts as TF-IDF vectors of words, word pairs and runs of 3 to 5 characters.

A feature is known by its hash, so no vocabulary is stored. The hashing is done here, on arrays, because
scikit-learn's takes too long for a large file and is slow to import when serving. Saved ensembles rest on it.
"""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse

MAX_CHARS = 3000  # of a text; the rest is not read
_BITS = 21
FIRST_RUN = 1 << _BITS  # words and pairs take the first columns, and runs of characters as many after them
COLUMNS = 2 * FIRST_RUN
_CHUNK = 1000  # texts that are hashed together
_MIX = np.uint64(0x9E3779B97F4A7C15)
# Thai, Lao, Burmese, Khmer, Japanese and Chinese are written without spaces, so there each character is a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_PUNCTUATION = "!-/:-@\\[-`{-\xbf\u2000-\u206f\u3000-\u303f"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_PUNCTUATION}{_UNSPACED}]+")  # not \w, which breaks words at vowel signs


@dataclass(frozen=True, eq=False)
class Vectorizer:
    """The features that are kept, and the weight of each."""

    columns: np.ndarray  # ascending
    idf: np.ndarray

    @classmethod
    def fit(cls, counts: sparse.csr_matrix, columns: np.ndarray) -> "Vectorizer":
        texts_with = counts.getnnz(axis=0)[columns]
        idf = 1 + np.log((1 + counts.shape[0]) / (1 + texts_with))
        return cls(columns.astype(np.int32), idf.astype(np.float32))

    def vectors(self, counts: sparse.csr_matrix) -> sparse.csr_matrix:
        """A row for each text, in which the words have length 1 and so have the runs of characters."""
        if counts.shape[0] <= _CHUNK:
            return self._vectors(counts)
        chunks = [self._vectors(counts[start : start + _CHUNK]) for start in range(0, counts.shape[0], _CHUNK)]
        return sparse.vstack(chunks, format="csr")

    def _vectors(self, counts: sparse.csr_matrix) -> sparse.csr_matrix:
        places = np.searchsorted(self.columns, counts.indices)
        known = places < len(self.columns)
        known[known] = self.columns[places[known]] == counts.indices[known]
        rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))[known]
        values = (1 + np.log(counts.data[known])) * self.idf[places[known]]
        parts = 2 * rows + (counts.indices[known] >= FIRST_RUN)
        values = (values / np.sqrt(np.bincount(parts, values**2))[parts]).astype(np.float32)
        return sparse.csr_matrix((values, (rows, places[known])), shape=(counts.shape[0], len(self.columns)))


def count_features(texts: Sequence[str]) -> sparse.csr_matrix:
    """A row for each text, with the count of each feature in the column of its hash. Do not change it."""
    if len(texts) == 1:
        return _count_one(texts[0][:MAX_CHARS])
    chunks = [_count(texts[start : start + _CHUNK]) for start in range(0, len(texts) or 1, _CHUNK)]
    return chunks[0] if len(chunks) == 1 else sparse.vstack(chunks, format="csr")


@lru_cache(maxsize=64)
def _count_one(text: str) -> sparse.csr_matrix:
    """Several parts of an ensemble read the input of one answer."""
    return _count([text])


def _count(texts: Sequence[str]) -> sparse.csr_matrix:
    texts = [" ".join(unicodedata.normalize("NFKC", text[:MAX_CHARS]).casefold().split()) for text in texts]
    found = [*_words(texts), *_runs(texts)]
    rows, columns = (np.concatenate(side) for side in zip(*found, strict=True))
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), shape=(len(texts), COLUMNS))


def _words(texts: Sequence[str]) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows and columns of the words, and of the pairs."""
    words = [_WORD.findall(text) for text in texts]
    rows = np.repeat(np.arange(len(texts)), list(map(len, words)) or 0)
    hashes = np.array([zlib.crc32(word.encode(errors="replace")) for some in words for word in some], np.uint64)
    in_one_text = rows[:-1] == rows[1:]
    pairs = hashes[:-1] * _MIX + hashes[1:]
    return [(rows, _column(hashes)), (rows[1:][in_one_text], _column(pairs[in_one_text]))]


def _runs(texts: Sequence[str]) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows and columns of the runs of each length. A run has a space only at its ends."""
    joined = "".join(f" {text} " for text in texts)
    letters = np.frombuffer(joined.encode("utf-32-le", errors="replace"), "<u4").astype(np.uint64)
    rows = np.repeat(np.arange(len(texts)), [len(text) + 2 for text in texts] or 0)
    hashes = letters[:-1] * _MIX + letters[1:]
    unbroken, found = np.ones(len(hashes), bool), []
    for length in (3, 4, 5):
        hashes = hashes[:-1] * _MIX + letters[length - 1 :]
        unbroken = unbroken[:-1] & (letters[length - 2 : -1] != ord(" "))
        found.append((rows[length - 1 :][unbroken], FIRST_RUN + _column(hashes[unbroken])))
    return found


def _column(hashes: np.ndarray) -> np.ndarray:
    return (hashes * _MIX >> np.uint64(64 - _BITS)).astype(np.int32)
