"""Words, sentences and languages, as the checkers count them. Nothing here downloads anything."""

import operator
import pickle
import re
import string
import threading
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dspy_cevolve._util.extras import MissingExtra, require

RELATIONS = {"less than": operator.lt, "at least": operator.ge}
EDGE = string.punctuation + " "
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_loading = threading.Lock()

_OPENERS = r"(?:Mr|Ms|Dr|Prof|Capt|Cpt|Lt|Wherever|(?:He|She|It|They|Their|Our|We|But|However|That|This)\s)"
# Read left to right, the first alternative that fits decides whether a mark ends a sentence.
_MARKS = re.compile(
    rf"""
      (?P<abbreviation_ends>(?:(?:[A-Z]\.){{2,3}}|(?<=\ )(?:Inc|Ltd|Jr|Sr|Co)\.)(?=\ {_OPENERS}))
    | (?P<inside>
          (?:Mrs?|Ms|Dr|St)\. | Ph\.D\. | (?:[A-Za-z]\.){{2,3}} | (?<![^ ])(?:Inc|Ltd|Jr|Sr|Co|[A-Za-z])\.(?!\.)
        | (?<=\d)\.(?=\d) | \.(?=com|net|org|io|gov|edu|me))
    | \.{{2,}} | \.["”]? | [?!]"?
    """,
    re.X,
)
_ABBREVIATIONS = "mr mrs ms dr prof st jr sr vs inc ltd co corp e.g i.e a.m p.m u.s u.k d.c ph.d p.s mt ft"


def check_installed() -> None:
    for module in ("nltk", "emoji", "syllapy", "langdetect", "bm25s"):
        require(module, "programs")
    _tagger_file()


def compare(count: int, relation: str, limit: int) -> bool:
    return bool(RELATIONS[relation](count, limit))


def unpunctuated(text: str) -> str:
    return text.translate(_NO_PUNCTUATION)


def bare_words(text: str) -> list[str]:
    """Lower-case words, split at white space, without punctuation."""
    return unpunctuated(text).lower().split()


def count_words(text: str) -> int:
    return len(re.findall(r"\w+", text))


def occurrences(keyword: str, text: str) -> int:
    """In any case, and inside longer words too."""
    return text.lower().count(keyword.lower())


def same(text: str, other: str) -> bool:
    return text.strip().lower() == other.strip().lower()


def parts(text: str, divider: str) -> list[str]:
    """The text between dividers; nothing if two dividers have nothing between them."""
    pieces = [piece.strip() for piece in text.split(divider)]
    return [piece for piece in pieces if piece] if all(pieces[1:-1]) else []


def sentences(text: str) -> list[str]:
    """Split as IFBench's earlier releases do: at every `.`, `?` and `!` outside an abbreviation or number.

    A closing quotation mark is moved before the mark, so that a sentence's last character gives its kind.
    """
    text = text.replace("\n", " ")
    found, start = [], 0
    for mark in _MARKS.finditer(text):
        if not mark["inside"]:
            ending = mark[0][::-1] if mark[0][-1] in '"”' else mark[0]
            found.append((text[start : mark.start()] + ending).strip())
            start = mark.end()
    rest = text[start:].strip()
    return [*found, rest] if rest else found


def punkt_sentences(text: str) -> list[str]:
    """Split as IFEval does, by NLTK's Punkt algorithm, with a list of abbreviations in place of its trained model."""
    return _punkt().tokenize(text)


def tokens(text: str) -> list[str]:
    """Penn Treebank tokens: punctuation marks are tokens too."""
    tokenizer = require("nltk.tokenize", "programs").NLTKWordTokenizer()
    return [token for sentence in punkt_sentences(text) for token in tokenizer.tokenize(sentence)]


def word_tokens(text: str) -> list[str]:
    return [token for token in tokens(text) if any(map(str.isalnum, token))]


def is_language(text: str, code: str) -> bool:
    """True too of a text with no letters to judge by, as in IFEval."""
    with _loading:
        detector = _languages().create()
    detector.append(text)
    try:
        return bool(detector.detect() == code)
    except require("langdetect", "programs").LangDetectException:
        return True


def starts_with_verb(text: str) -> bool:
    opening = tokens(text)[:3]  # the tagger looks two words ahead
    with _loading:
        tagger = _tagger()
    return bool(opening) and tagger.tag(opening)[0][1].startswith("VB")


@cache
def stop_words() -> frozenset[str]:
    """NLTK's English list, which `bm25s` carries."""
    return frozenset(require("bm25s.stopwords", "programs").STOPWORDS_EN_PLUS)


@cache
def _punkt() -> Any:
    punkt = require("nltk.tokenize.punkt", "programs")
    parameters = punkt.PunktParameters()
    parameters.abbrev_types = set(_ABBREVIATIONS.split())
    return punkt.PunktSentenceTokenizer(parameters)


@cache
def _languages() -> Any:
    module = require("langdetect.detector_factory", "programs")
    factory = module.DetectorFactory()
    factory.load_profile(module.PROFILES_DIRECTORY)
    factory.set_seed(0)
    return factory


@cache
def _tagger() -> Any:
    """NLTK's perceptron tagger. Its own weights are a download, so it gets those that its author put on PyPI."""
    tagger = require("nltk.tag", "programs").PerceptronTagger(load=False)
    weights = pickle.loads(_tagger_file().read_bytes())
    tagger.model.weights, tagger.tagdict, tagger.model.classes = weights
    return tagger


def _tagger_file() -> Path:
    # Only the package's data is used: its code does not import under current versions of TextBlob.
    package = find_spec("textblob_aptagger")
    path = Path(package.origin).with_name("trontagger-0.1.0.pickle") if package and package.origin else None
    if path is None or not path.is_file():
        raise MissingExtra('IFBench needs textblob-aptagger. From a checkout: pip install ".[programs]"')
    return path
