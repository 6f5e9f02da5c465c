import copy
import json
import math
import pickle
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dspy_cevolve import ConfigError
from programs import hover
from programs.retrieval import Retriever

pytestmark = pytest.mark.quick


def titles(passages):
    return [passage.title for passage in passages]


def corpus_of(path, pages):
    path.write_text("\n".join(json.dumps({"title": title, "text": text}) for title, text in pages.items()))
    return path


def test_search_stems_and_ignores_stop_words(small_wiki):
    retriever = Retriever.wikipedia(small_wiki)
    assert titles(retriever("the PLANETS", 7)) == ["Dune (novel)"]
    assert titles(retriever("sings", 7)) == ["Simon & Garfunkel"]
    assert titles(retriever("Beyonce\u0301", 7)) == ["Beyonc\u00e9"]
    assert retriever("is a the", 7) == retriever("", 7) == retriever("zzz", 7) == []
    assert str(retriever("Arrakis", 1)[0]) == (
        "Dune (novel) | Dune is a novel written by Frank Herbert. It is set on the planet Arrakis."
    )
    assert Retriever.wikipedia(small_wiki, max_chars=4)("Arrakis", 1)[0].text == "Dune"


def test_ranking_is_bm25_with_the_stated_parameters(tmp_path):
    # Pages of 1 to 5 hits and many lengths: other values of k1 or b order them differently.
    shapes = {f"p{hits}x{filler}": (hits, filler) for hits in (1, 2, 3, 5) for filler in (0, 7, 19, 43, 90)}
    pages = {title: " ".join(["otter"] * hits + ["pad"] * filler) for title, (hits, filler) in shapes.items()}
    mean = sum(1 + hits + filler for hits, filler in shapes.values()) / len(shapes)

    def ranking(k1, b):
        score = {t: hits / (hits + k1 * (1 - b + b * (1 + hits + pad) / mean)) for t, (hits, pad) in shapes.items()}
        assert not any(math.isclose(score[x], score[y]) for x in score for y in score if x != y)
        return sorted(score, key=score.get, reverse=True)

    retriever = Retriever.from_corpus(corpus_of(tmp_path / "c.jsonl", pages))
    assert titles(retriever("otters", 20)) == ranking(0.9, 0.4) != ranking(1.5, 0.75)
    assert (retriever._index().bm25.k1, retriever._index().bm25.b) == (0.9, 0.4)


def test_ties_go_to_the_earlier_page(tmp_path):
    retriever = Retriever.from_corpus(corpus_of(tmp_path / "c.jsonl", {f"p{n}": "otter" for n in range(10, 60)}))
    assert titles(retriever("otter", 3)) == ["p10", "p11", "p12"]


def test_copies_pickles_and_threads_share_one_mapped_index(small_wiki):
    program = hover.build(small_wiki)
    index = program.retriever._index()
    assert isinstance(index.bm25.scores["data"], np.memmap)
    assert len(pickle.dumps(program.retriever)) < 400
    copies = [
        program.deepcopy().retriever,
        copy.deepcopy(program.retriever),
        pickle.loads(pickle.dumps(program.retriever)),
    ]
    assert all(retriever._index() is index for retriever in copies)
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda query: program.retriever(query, 1)[0].title, ["ports", "Houston"] * 100)
    assert list(found) == ["Tacoma", "Beyonc\u00e9"] * 100


def test_the_index_is_built_once_and_again_when_the_corpus_changes(tmp_path):
    corpus = corpus_of(tmp_path / "c.jsonl", {"One": "otter"})
    folder = Retriever.from_corpus(corpus, tmp_path / "cache").index_dir
    (folder / "mark").touch()
    assert (Retriever.from_corpus(corpus, tmp_path / "cache").index_dir / "mark").exists()
    corpus_of(corpus, {"Two": "otter"})
    assert titles(Retriever.from_corpus(corpus, tmp_path / "cache")("otter", 5)) == ["Two"]


def test_the_hubs_archive_is_read_without_unpacking(small_wiki, monkeypatch):
    archive = small_wiki / "download.tar.gz"
    with tarfile.open(archive, "w:gz") as file:
        file.add(small_wiki / "wiki" / "wiki.abstracts.jsonl", "wiki.abstracts.2017.jsonl")
    files = {("dspy/cache", "wiki.abstracts.2017.tar.gz"): str(archive)}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *name: files[name])
    assert titles(Retriever.wikipedia()("port", 7)) == ["Tacoma"]


@pytest.mark.parametrize(
    ("content", "message"), [("", "holds no text"), ('{"title": "x"}', "Row 1 .* needs"), ("{", "cannot be read")]
)
def test_a_bad_corpus_is_refused_every_time(tmp_path, content, message):
    (tmp_path / "wiki.abstracts.jsonl").write_text(content)
    for _ in range(2):
        with pytest.raises(ConfigError, match=message):
            Retriever.wikipedia(tmp_path)


def test_a_missing_corpus_or_index_is_an_error_not_an_empty_result(tmp_path):
    with pytest.raises(ConfigError, match=r"wiki\.abstracts"):
        Retriever.wikipedia(tmp_path)
    with pytest.raises(ConfigError, match="missing or damaged"):
        Retriever(tmp_path / "gone")("otter", 7)
