"""The 25 constraint types of IFEval (Zhou et al., 2023)."""

import json
import re

from .checker import Checker
from .text import compare, count_words, is_language, occurrences, parts, punkt_sentences, tokens


def _paragraph_starts(text: str, num_paragraphs: int, nth_paragraph: int, first_word: str) -> bool:
    paragraphs = [paragraph.strip() for paragraph in text.split("\n\n")]
    if not nth_paragraph <= sum(map(bool, paragraphs)) == num_paragraphs:
        return False
    opening = paragraphs[nth_paragraph - 1].lstrip("'").lstrip('"')
    return re.split(r"""[\s.,?!'"]""", opening)[0].lower() == first_word.lower()


def _has_postscript(text: str, postscript_marker: str) -> bool:
    spaced = {"P.S.": r"p\.\s?s\.", "P.P.S": r"p\.\s?p\.\s?s"}
    return bool(re.search(spaced.get(postscript_marker, re.escape(postscript_marker)), text, re.I))


def _highlights(text: str) -> int:
    spans = re.findall(r"\*([^\n*]*)\*", text) + re.findall(r"\*\*([^\n*]*)\*\*", text)
    return sum(bool(span.strip()) for span in spans)


def _is_json(text: str) -> bool:
    try:
        json.loads(re.sub(r"\A```(?:json|Json|JSON)?|```\Z", "", text.strip()).strip())
    except (ValueError, RecursionError):
        return False
    return True


RULES = {
    "keywords:existence": Checker(
        "Use the keywords {keywords}.", lambda text, keywords: all(occurrences(word, text) for word in keywords)
    ),
    "keywords:frequency": Checker(
        "Use the word {keyword!r} {relation} {frequency} times.",
        lambda text, keyword, frequency, relation: compare(occurrences(keyword, text), relation, frequency),
    ),
    "keywords:forbidden_words": Checker(
        "Do not use the words {forbidden_words}.",
        lambda text, forbidden_words: not any(re.search(rf"\b{re.escape(w)}\b", text, re.I) for w in forbidden_words),
    ),
    "keywords:letter_frequency": Checker(
        "Use the character {letter!r} {let_relation} {let_frequency} times.",
        lambda text, letter, let_frequency, let_relation: compare(
            occurrences(letter, text), let_relation, let_frequency
        ),
    ),
    "language:response_language": Checker(
        "Write only in the language with the code {language!r}.", lambda text, language: is_language(text, language)
    ),
    "length_constraints:number_sentences": Checker(
        "Write {relation} {num_sentences} sentences.",
        lambda text, num_sentences, relation: compare(len(punkt_sentences(text)), relation, num_sentences),
    ),
    "length_constraints:number_paragraphs": Checker(
        "Write exactly {num_paragraphs} paragraphs, divided by ***.",
        lambda text, num_paragraphs: len(parts(text, "***")) == num_paragraphs,
    ),
    "length_constraints:number_words": Checker(
        "Write {relation} {num_words} words.",
        lambda text, num_words, relation: compare(count_words(text), relation, num_words),
    ),
    "length_constraints:nth_paragraph_first_word": Checker(
        "Write {num_paragraphs} paragraphs between blank lines, and start number {nth_paragraph} with {first_word!r}.",
        _paragraph_starts,
    ),
    "detectable_content:number_placeholders": Checker(
        "Include at least {num_placeholders} placeholders in square brackets.",
        lambda text, num_placeholders: len(re.findall(r"\[[^\]\n]*\]", text)) >= num_placeholders,
    ),
    "detectable_content:postscript": Checker("Add a postscript that starts with {postscript_marker}", _has_postscript),
    "detectable_format:number_bullet_lists": Checker(
        "Write exactly {num_bullets} Markdown bullet points.",
        lambda text, num_bullets: len(re.findall(r"^[^\S\n]*(?:-|\*[^*])", text, re.M)) == num_bullets,
    ),
    "detectable_format:constrained_response": Checker(
        "Say 'My answer is yes.', 'My answer is no.' or 'My answer is maybe.'",
        lambda text: re.search(r"My answer is (yes|no|maybe)\.", text),
    ),
    "detectable_format:number_highlighted_sections": Checker(
        "Highlight at least {num_highlights} passages with *asterisks*.",
        lambda text, num_highlights: _highlights(text) >= num_highlights,
    ),
    "detectable_format:multiple_sections": Checker(
        "Write {num_sections} sections, each headed {section_spliter!r} and its number.",
        lambda text, section_spliter, num_sections: (
            len(re.findall(rf"{re.escape(section_spliter)}\s?\d", text)) >= num_sections
        ),
    ),
    "detectable_format:json_format": Checker("Write nothing but JSON.", _is_json),
    "detectable_format:title": Checker(
        "Include a title in <<double angle brackets>>.",
        lambda text: any(title.lstrip("<").rstrip(">").strip() for title in re.findall(r"<<.+>>", text)),
    ),
    "combination:two_responses": Checker(
        "Give two different responses, divided by ******.",
        lambda text: len(responses := parts(text, "******")) == len(set(responses)) == 2,
    ),
    "combination:repeat_prompt": Checker(
        "Start by repeating the request word for word.",
        lambda text, prompt_to_repeat: text.strip().lower().startswith(prompt_to_repeat.strip().lower()),
    ),
    "startend:end_checker": Checker(
        "End with exactly {end_phrase!r}.",
        lambda text, end_phrase: text.strip().strip('"').lower().endswith(end_phrase.lower()),
    ),
    "startend:quotation": Checker(
        "Put the whole response in double quotation marks.", lambda text: re.fullmatch(r'".*"', text.strip(), re.S)
    ),
    "change_case:capital_word_frequency": Checker(
        "Write {capital_relation} {capital_frequency} words in all capitals.",
        lambda text, capital_frequency, capital_relation: compare(
            sum(map(str.isupper, tokens(text))), capital_relation, capital_frequency
        ),
    ),
    "change_case:english_capital": Checker(
        "Write in English, in capitals only.", lambda text: text.isupper() and is_language(text, "en")
    ),
    "change_case:english_lowercase": Checker(
        "Write in English, in lower case only.", lambda text: text.islower() and is_language(text, "en")
    ),
    "punctuation:no_comma": Checker("Use no commas.", lambda text: "," not in text),
}
