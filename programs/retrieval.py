"""BM25 over the 2017 Wikipedia abstracts, built once and then memory-mapped."""

import hashlib
import html
import json
import logging
import os
import re
import shutil
import sys
import tarfile
import threading
import unicodedata
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from dspy_cevolve._util.extras import require
from dspy_cevolve.errors import ConfigError

from .sources import Folder, Row, read_rows

logger = logging.getLogger(__name__)
INDEX_FORMAT = 1
K1, B = 0.9, 0.4
HUB_REPOSITORY, HUB_FILE = "dspy/cache", "wiki.abstracts.2017.tar.gz"
_WORD = re.compile(r"\w\w+")
_opening = threading.Lock()


class Passage(NamedTuple):
    title: str
    text: str

    def __str__(self) -> str:
        return f"{self.title} | {self.text}"


def clean_title(title: str) -> str:
    """One spelling of a page's title: the corpus escapes `&`, and HoVer decomposes accents."""
    return unicodedata.normalize("NFC", html.unescape(title)).strip()


def gold_titles(facts: Any) -> list[str]:
    """The pages of HotpotQA's or HoVer's `supporting_facts`, in the Hub's layouts or the original one."""
    if isinstance(facts, dict):
        titles = facts["title"] if "title" in facts else facts["key"]
    else:
        titles = [fact["key"] if isinstance(fact, dict) else fact[0] for fact in facts]
    return list(dict.fromkeys(map(clean_title, titles)))


@dataclass(frozen=True)
class Retriever:
    """`Retriever.wikipedia()("Who wrote Dune?", k=7)` gives the best passages, best first.

    It holds only a path, so copies and pickles are small and all of them in a process share one open index.
    """

    index_dir: Path
    max_chars: int | None = None  # cuts each passage's text, for models with a short context

    @classmethod
    def wikipedia(cls, data_dir: Folder = None, *, max_chars: int | None = None) -> "Retriever":
        """Over `wiki.abstracts*` in `data_dir` or its `wiki` folder; with no folder, over the full corpus."""
        return cls.from_corpus(find_corpus(data_dir), max_chars=max_chars)

    @classmethod
    def from_corpus(cls, corpus: str | Path, cache_dir: Folder = None, *, max_chars: int | None = None) -> "Retriever":
        """Over a file of rows with `title` and `text`. The index is built unless `cache_dir` already has it."""
        corpus = Path(corpus).expanduser()
        if not corpus.is_file():
            raise ConfigError(f"The corpus {corpus} does not exist.")
        if max_chars is not None and max_chars < 1:
            raise ConfigError(f"max_chars must be at least 1, not {max_chars}.")
        root = Path(cache_dir or _default_cache()).resolve()
        root.mkdir(parents=True, exist_ok=True)
        folder = root / f"v{INDEX_FORMAT}-{_digest(corpus)}"
        with require("filelock", "programs").FileLock(f"{folder}.lock"):
            if not folder.is_dir():
                draft = folder.with_suffix(".partial")
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                _build(corpus, draft)
                draft.rename(folder)
        retriever = cls(folder, max_chars)
        retriever._index()
        return retriever

    def __call__(self, query: str, k: int) -> list[Passage]:
        return [Passage(title, text[: self.max_chars]) for title, text in self._index().search(query, k)]

    def __len__(self) -> int:
        return len(self._index().offsets) - 1

    def _index(self) -> "_Index":
        with _opening:
            return _open(self.index_dir)


class _Index:
    def __init__(self, folder: Path) -> None:
        self.bm25 = require("bm25s", "programs").BM25.load(folder, mmap=True, show_progress=False)
        self.offsets = np.load(folder / "offsets.npy", mmap_mode="r")
        self.passages = np.memmap(folder / "passages.jsonl", mode="r")
        if self.offsets[-1] != len(self.passages):
            raise ValueError("passages.jsonl has the wrong length")

    def search(self, query: str, k: int) -> list[Passage]:
        terms = self.bm25.get_tokens_ids(_Analyzer().terms(query))
        if not terms or k < 1:
            return []
        scores = self.bm25.get_scores_from_ids(terms)
        hits = np.flatnonzero(scores)
        if len(hits) > k:
            hits = hits[scores[hits] >= np.partition(scores[hits], -k)[-k]]
        best = hits[np.argsort(-scores[hits], kind="stable")[:k]]  # ties go to the earlier page, on any machine
        return [Passage(*json.loads(self.passages[self.offsets[i] : self.offsets[i + 1]].tobytes())) for i in best]


@cache
def _open(folder: Path) -> _Index:
    require("bm25s", "programs")
    try:
        return _Index(folder)
    except (OSError, ValueError, EOFError) as error:
        raise ConfigError(
            f"The search index in {folder} is missing or damaged ({error}). Delete that folder and build the "
            "program again. Every machine of a cluster needs the index at this path."
        ) from error


class _Analyzer:
    """Lower case, no stop words, Snowball stems. A stemmer is not thread-safe, so each query makes its own."""

    def __init__(self) -> None:
        self.stemmer = require("Stemmer", "programs").Stemmer("english")
        self.stop_words = frozenset(require("bm25s.stopwords", "programs").STOPWORDS_EN)

    def terms(self, text: str) -> list[str]:
        words = _WORD.findall(unicodedata.normalize("NFC", text).lower())
        return self.stemmer.stemWords([word for word in words if word not in self.stop_words])


def _build(corpus: Path, folder: Path) -> None:
    logger.info("Building the search index of %s in %s", corpus, folder.parent)
    analyzer, offsets = _Analyzer(), array("q", [0])
    vocabulary: dict[str, int] = {}
    documents = []
    with open(folder / "passages.jsonl", "wb") as file:
        for passage in tqdm(read_passages(corpus), desc="Indexing", unit=" pages", disable=None):
            offsets.append(offsets[-1] + file.write(json.dumps(passage).encode() + b"\n"))
            terms = analyzer.terms(str(passage))
            documents.append(array("i", [vocabulary.setdefault(term, len(vocabulary)) for term in terms]))
    if not vocabulary:
        raise ConfigError(f"The corpus {corpus} holds no text.")
    np.save(folder / "offsets.npy", np.asarray(offsets))
    bm25s = require("bm25s", "programs")
    model = bm25s.BM25(k1=K1, b=B)
    model.index(bm25s.tokenization.Tokenized(documents, vocabulary), show_progress=sys.stderr.isatty())
    model.save(folder, show_progress=False)


def read_passages(corpus: Path) -> Iterator[Passage]:
    for number, row in enumerate(_archive_rows(corpus) if corpus.name.endswith(".tar.gz") else read_rows(corpus), 1):
        try:
            text = row["text"] if isinstance(row["text"], str) else " ".join(part.strip() for part in row["text"])
            yield Passage(clean_title(row["title"]), text.strip())
        except (KeyError, TypeError, AttributeError) as error:
            raise ConfigError(f"Row {number} of {corpus} needs a `title` and a `text`: {row!r:.200}") from error


def _archive_rows(corpus: Path) -> Iterator[Row]:
    try:
        with tarfile.open(corpus) as archive:
            for member in archive:
                name = Path(member.name).name
                if member.isfile() and name.endswith(".jsonl") and not name.startswith("."):
                    yield from (json.loads(line) for line in archive.extractfile(member) or () if line.strip())
    except (tarfile.TarError, OSError, EOFError, ValueError) as error:
        raise ConfigError(f"{corpus} cannot be read: {error}. Download it again.") from error


def find_corpus(data_dir: Folder) -> Path:
    if data_dir is None:
        hub = require("huggingface_hub", "programs")
        try:
            return Path(hub.hf_hub_download(HUB_REPOSITORY, HUB_FILE))
        except Exception as error:
            raise ConfigError(
                f"{HUB_FILE} could not be downloaded from {HUB_REPOSITORY} on the Hugging Face Hub ({error}). "
                "Put it in DATA_DIR/wiki and give that data folder."
            ) from error
    root = Path(data_dir).expanduser()
    found = [path for folder in (root / "wiki", root) for path in folder.glob("wiki.abstracts*") if path.is_file()]
    if not found:
        raise ConfigError(
            f"{root / 'wiki'} has no file named wiki.abstracts*. Put {HUB_FILE} from {HUB_REPOSITORY} on the "
            "Hugging Face Hub there, or give no data folder to download it."
        )
    return max(found, key=lambda path: path.stat().st_size)  # the full corpus rather than a sample of it


def _default_cache() -> Path:
    if folder := os.environ.get("CEVOLVE_INDEX_DIR"):
        return Path(folder).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dspy-cevolve" / "bm25"


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()[:16]
