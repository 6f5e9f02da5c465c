"""The 29 constraint types that IF-RLVR (Pyatkin et al., 2025) adds to IFEval's for training."""

import re
from itertools import pairwise

from . import ifeval
from .checker import Checker
from .text import compare, occurrences, parts, same, sentences, tokens


def _varies_phrase(text: str, phrase: str, small_n: int) -> bool:
    words = phrase.split()
    copies = [copy.split() for copy in re.findall(f"{re.escape(words[0])} .*? {re.escape(words[-1])}", text)]
    if len(copies) != small_n or any(len(copy) != len(words) for copy in copies):
        return False
    changes = [sum(a != b for a, b in zip(copy, words, strict=True)) for copy in copies]
    return bool(changes) and max(changes) == changes[-1] == 1


def _is_composed(text: str, n_sent: int, n_words: int) -> bool:
    paragraphs = parts(text.replace("* * *", "***"), "***")
    shape = [[len(tokens(sentence)) for sentence in sentences(paragraph)] for paragraph in paragraphs]
    return shape == [[n_words] * n_sent] * 3


def _is_placed(text: str, keyword: str, n: int, m: int) -> bool:
    return any(tokens(sentence)[m - 1 : m] == [keyword] for sentence in sentences(text)[n - 1 : n])


def _ends_with(text: str, word: str) -> bool:
    return same(re.sub(r"\W", "", text.split()[-1]), word)


def _is_hyphenated(text: str) -> bool:
    return all(
        piece == sentence for piece, sentence in zip(text.split("-"), sentences(text.replace("-", " ")), strict=False)
    )


_COPY = Checker(
    "Repeat the request word for word, and nothing else.", lambda text, prompt_to_repeat: same(text, prompt_to_repeat)
)

RULES = {
    "copy:repeat_phrase": Checker(
        "Write {phrase!r} exactly {small_n} times, each with one inner word changed.", _varies_phrase
    ),
    "copy:copy": _COPY,
    "copy:copying_simple": _COPY,
    "copy:copying_multiple": Checker(
        "Repeat the request {N} times, divided by ******, and nothing else.",
        lambda text, prompt_to_repeat, N: [same(copy, prompt_to_repeat) for copy in text.split("******")] == [True] * N,
    ),
    "new:copy_span_idx": Checker(
        "Copy the request from character {n_start} up to character {n_end}, and nothing else.",
        lambda text, prompt_to_repeat, n_start, n_end: same(text, prompt_to_repeat[n_start:n_end]),
    ),
    "detectable_format:sentence_hyphens": Checker("Join the sentences by hyphens, with no spaces.", _is_hyphenated),
    "detectable_format:square_brackets": Checker(
        "Put every word in square brackets.", lambda text: all(w[0] == "[" and w[-1] == "]" for w in text.split())
    ),
    "detectable_format:bigram_wrapping": Checker(
        "Put each pair of words in <<double angle brackets>>.",
        lambda text: all(a.startswith("<<") and b.endswith(">>") for a, b in list(pairwise(text.split()))[::2]),
    ),
    "keywords:no_adjacent_consecutive": Checker(
        "No word may start with the letter after the one that the word before it starts with.",
        lambda text: all(ord(b[0]) - ord(a[0]) != 1 for a, b in pairwise(text.lower().split())),
    ),
    "keywords:word_once": Checker(
        "Use the word {keyword!r} exactly once.", lambda text, keyword: occurrences(keyword, text) == 1
    ),
    "keywords:word_count_different_numbers": ifeval.RULES["keywords:frequency"],
    "keywords:exclude_word_harder": Checker(
        "Do not use the word {keyword!r}.", lambda text, keyword: f" {keyword} " not in text
    ),
    "keywords:palindrome": Checker("Include a palindrome.", lambda text: any(w == w[::-1] for w in text.split())),
    "keywords:keyword_specific_position": Checker("Make {keyword!r} word {m} of sentence {n}.", _is_placed),
    "keywords:start_end": Checker(
        "Start and end with the same word, with no punctuation after it.",
        lambda text: len(found := tokens(text)) > 1 and same(found[0], found[-1]),
    ),
    "paragraphs:paragraphs": Checker("Write 2 paragraphs, divided by ***.", lambda text: len(parts(text, "***")) == 2),
    "paragraphs:paragraphs2": Checker(
        "Write 2 paragraphs, divided by a blank line.", lambda text: len(parts(text, "\n\n")) == 2
    ),
    "first_word:first_word_sent": Checker(
        "Start every sentence with {first_word!r}.",
        lambda text, first_word: all(same(sentence.split()[0], first_word) for sentence in sentences(text)),
    ),
    "first_word:first_word_answer": Checker(
        "Start with the word {first_word!r}.", lambda text, first_word: same(text.split()[0], first_word)
    ),
    "last_word:last_word_sent": Checker(
        "End every sentence with {last_word!r}.",
        lambda text, last_word: all(_ends_with(sentence, last_word) for sentence in sentences(text)),
    ),
    "last_word:last_word_answer": Checker(
        "End with the word {last_word!r}.", lambda text, last_word: _ends_with(text, last_word)
    ),
    "punctuation:punctuation_dot": Checker("Use no dots.", lambda text: "." not in text),
    "punctuation:punctuation_exclamation": Checker("Use no exclamation marks.", lambda text: "!" not in text),
    "letters:letter_counting": Checker(
        "Write {relation} {N} letters.",
        lambda text, N, relation: compare(len(re.findall("[A-Za-z]", text)), relation, N),
    ),
    "letters:letter_counting2": ifeval.RULES["keywords:letter_frequency"],
    "count:lowercase_counting": Checker(
        "Write at most {N} words in lower case.", lambda text, N: len(re.findall(r"\b[a-z]+\b", text)) <= N
    ),
    "count:counting_composition": Checker(
        "Write 3 paragraphs divided by * * *, each of {n_sent} sentences of {n_words} words; punctuation marks count.",
        _is_composed,
    ),
    "count:count_unique": Checker(
        "Repeat no word or punctuation mark.", lambda text: len(found := tokens(text)) == len(set(found))
    ),
    "count:count_increment_word": Checker(
        "Use {keyword1!r} once and {keyword2!r} twice.",
        lambda text, keyword1, keyword2: (occurrences(keyword1, text), occurrences(keyword2, text)) == (1, 2),
    ),
}
