"""IFBench's constraints on counts, ratios, words and sentences (Pyatkin et al., 2025)."""

import re
from collections import Counter
from itertools import groupby, pairwise
from math import isqrt
from string import ascii_lowercase

from dspy_cevolve._util.extras import require

from .checker import Checker
from .text import (
    EDGE,
    bare_words,
    count_words,
    occurrences,
    same,
    sentences,
    starts_with_verb,
    stop_words,
    unpunctuated,
    word_tokens,
)

_CONJUNCTIONS = {"for", "and", "nor", "but", "or", "yet", "so"}
_PRONOUNS = re.compile(
    "i|me|we|us|you|he|she|him|his|hers?|its?|they|them|mine|my|(our|your|their)s?"
    "|(my|your|him|her|it)self|(our|your|them)selves"
)
# The names that the prompts of this type list.
_NAMES = re.compile(
    r"\b(?:Abigail|Alexander|Amelia|Andrew|Aria|Audrey|Ava|Benjamin|Charlotte|Chloe|Christopher|Claire|Daniel|David"
    r"|Elijah|Ella|Emma|Ethan|Gabriel|Grace|Hannah|Harper|Isabella|Jackson|Jacob|Jonathan|Joseph|Layla|Leo|Liam|Lily"
    r"|Lucas|Mason|Matthew|Mia|Nathan|Nicholas|Noah|Nora|Olivia|Owen|Penelope|Ryan|Samuel|Scarlett|Sophia|Stella"
    r"|Thomas|Victoria|Zoe)\b"
)


def _endings(text: str) -> Counter[str]:
    return Counter(sentence[-1] for sentence in sentences(text))


def _few_stop_words(text: str, percentage: float) -> bool:
    words = re.findall(r"\w+", text.lower())
    return bool(words) and 100 * sum(word in stop_words() for word in words) <= percentage * len(words)


def _overlaps(text: str, reference_text: str, percentage: float) -> bool:
    """Trigrams of characters, not of words: the authors' published verdicts count them so."""
    ours, theirs = ({source[i : i + 3] for i in range(len(source) - 2)} for source in (text, reference_text))
    return bool(ours) and abs(100 * len(ours & theirs) / len(ours) - percentage) <= 2


def _has_all_punctuation(text: str) -> bool:
    rest, interrobangs = re.subn(r"\?!|!\?|‽", "", text, count=1)
    return bool(interrobangs) and set(".,!?;:") <= set(rest)


def _has_japanese(text: str, N: int) -> bool:
    words = [word.strip(EDGE) for word in text.split()[N - 1 :: N]]
    return all(not word or word.isdigit() or re.search("[\u3040-\u30ff\u4e00-\u9fff]", word) for word in words)


def _has_keywords(text: str, keyword1: str, keyword2: str, keyword3: str, keyword4: str, keyword5: str) -> bool:
    return [occurrences(word, text) for word in (keyword1, keyword2, keyword3, keyword4, keyword5)] == [1, 2, 3, 5, 7]


def _cycles_alphabet(text: str) -> bool:
    places = [ascii_lowercase.find(word[0]) for word in bare_words(text)]
    return bool(places) and -1 not in places and all((b - a) % 26 == 1 for a, b in pairwise(places))


def _is_prime(number: int) -> bool:
    return number > 1 and all(number % factor for factor in range(2, isqrt(number) + 1))


def _alternates_syllables(text: str) -> bool:
    counts = map(require("syllapy", "programs").count, bare_words(text))
    return all((a + b) % 2 for a, b in pairwise(counts))


def _chains_sentences(text: str) -> bool:
    words = [sentence.strip(EDGE).lower().split() for sentence in sentences(text)]
    return all(before and after and before[-1] == after[0] for before, after in pairwise(words))


def _closes_paragraphs(text: str) -> bool:
    paragraphs = [line.strip().strip(EDGE).split() for line in text.lower().split("\n")]
    return all(words[0] == words[-1] for words in paragraphs if words)


def _is_placed(text: str, keyword: str, n: int, m: int) -> bool:
    return any(word_tokens(s.lower())[m - 1 : m] == [keyword.lower()] for s in sentences(text)[n - 1 : n])


def _alliteration(sentence: str) -> int:
    initials = [bare[0] for word in sentence.lower().split() if (bare := word.lstrip(EDGE))]
    runs = [len(list(run)) for _, run in groupby(initials)]
    return sum(length for length in runs if length > 1)


RULES = {
    "count:word_count_range": Checker(
        "Write {min_words} to {max_words} words.",
        lambda text, min_words, max_words: min_words <= count_words(text) <= max_words,
    ),
    "count:unique_word_count": Checker(
        "Use at least {N} different words.", lambda text, N: len({w.strip(EDGE) for w in text.lower().split()}) >= N
    ),
    "count:conjunctions": Checker(
        "Use at least {small_n} different coordinating conjunctions.",
        lambda text, small_n: len({w for w in text.split() if w.strip(EDGE).lower() in _CONJUNCTIONS}) >= small_n,
    ),
    "count:person_names": Checker(
        "Mention at least {N} of the listed names.", lambda text, N: len(set(_NAMES.findall(text))) >= N
    ),
    "count:numbers": Checker(
        "Include exactly {N} numbers.", lambda text, N: len(re.findall(r"\d+", unpunctuated(text))) == N
    ),
    "count:punctuation": Checker("Use each of . , ! ? ; : and, apart from those, ?!", _has_all_punctuation),
    "count:words_japanese": Checker("Write the last of every {N} words in Japanese.", _has_japanese),
    "count:pronouns": Checker(
        "Use at least {N} pronouns.",
        lambda text, N: sum(bool(_PRONOUNS.fullmatch(word)) for word in bare_words(text.replace("/", " "))) >= N,
    ),
    "count:keywords_multiple": Checker(
        "Use {keyword1!r} once, {keyword2!r} twice, {keyword3!r} 3, {keyword4!r} 5 and {keyword5!r} 7 times.",
        _has_keywords,
    ),
    "ratio:stop_words": Checker("Keep stop words to at most {percentage}% of the words.", _few_stop_words),
    "ratio:sentence_type": Checker(
        "Write twice as many statements as questions.", lambda text: (ends := _endings(text))["."] == 2 * ends["?"]
    ),
    "ratio:sentence_balance": Checker(
        "Write equally many statements, questions and exclamations.",
        lambda text: (ends := _endings(text))["."] == ends["?"] == ends["!"],
    ),
    "ratio:sentence_words": Checker(
        "Write three sentences with the same number of characters.",
        lambda text: len(found := sentences(text)) == 3 and len(set(map(len, found))) == 1,
    ),
    "ratio:overlap": Checker("Take {percentage}% (within 2) of the trigrams from the reference text.", _overlaps),
    "words:alphabet": Checker("Start each word with the next letter of the alphabet.", _cycles_alphabet),
    "words:vowel": Checker(
        "Write one paragraph with at most three different vowels.",
        lambda text: "\n" not in text.strip() and len(set("aeiou") & set(text.lower())) <= 3,
    ),
    "words:consonants": Checker(
        "Use only words with two consonants in a row.",
        lambda text: all(re.search("[b-df-hj-np-tv-z]{2}", word) for word in text.lower().split()),
    ),
    "words:palindrome": Checker(
        "Include at least 10 palindromes of 5 or more letters.",
        lambda text: sum(len(word) >= 5 and word == word[::-1] for word in bare_words(text)) >= 10,
    ),
    "words:prime_lengths": Checker(
        "Use only words whose length is prime.", lambda text: all(_is_prime(len(word)) for word in bare_words(text))
    ),
    "words:start_verb": Checker("Start with a verb.", starts_with_verb),
    "words:repeats": Checker(
        "Use no word more than {small_n} times.",
        lambda text, small_n: all(count <= small_n for count in Counter(bare_words(text)).values()),
    ),
    "words:odd_even_syllables": Checker(
        "Alternate words with odd and even numbers of syllables.", _alternates_syllables
    ),
    "words:last_first": Checker("Start each sentence with the last word of the one before.", _chains_sentences),
    "words:paragraph_last_first": Checker("End each paragraph with the word that it starts with.", _closes_paragraphs),
    "words:no_consecutive": Checker(
        "No two words in a row may start with the same letter.",
        lambda text: all(a[0] != b[0] for a, b in pairwise(bare_words(text))),
    ),
    "words:keywords_specific_position": Checker("Make {keyword!r} word {m} of sentence {n}.", _is_placed),
    "words:words_position": Checker(
        "Make {keyword!r} the second word and the second to last.",
        lambda text, keyword: len(w := word_tokens(text)) > 1 and same(w[1], keyword) and same(w[-2], keyword),
    ),
    "sentence:alliteration_increment": Checker(
        "Give each sentence more alliterating words than the one before.",
        lambda text: all(a < b for a, b in pairwise(map(_alliteration, sentences(text)))),
    ),
    "sentence:keyword": Checker(
        "Use {word!r} in sentence {N}.",
        lambda text, word, N: any(occurrences(word, sentence) for sentence in sentences(text)[N - 1 : N]),
    ),
    "sentence:increment": Checker(
        "Give each sentence exactly {small_n} more words than the one before.",
        lambda text, small_n: all(len(b) - len(a) == small_n for a, b in pairwise(map(bare_words, sentences(text)))),
    ),
}
