"""IFBench's constraints that each belong to one prompt (Pyatkin et al., 2025)."""

import csv
import io
import re
import unicodedata
from datetime import date
from itertools import dropwhile, pairwise
from string import ascii_lowercase

from .checker import Checker
from .text import EDGE, bare_words, sentences

_CAPITALS_FROM_THE_NORTH = (
    "Reykjavik,Helsinki,Oslo,Tallinn,Stockholm,Riga,Moscow,Copenhagen,Vilnius,Minsk,Dublin,Berlin,Amsterdam,Warsaw,"
    "London,Brussels,Prague,Luxembourg,Paris,Vienna,Bratislava,Budapest,Vaduz,Chisinau,Bern,Ljubljana,Zagreb"
)


def _ascii(text: str) -> str:
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()


def _table(text: str, delimiter: str = ",", *, keep_quotes: bool = False) -> list[list[str]]:
    """Rows of five cells; nothing if any row has another number."""
    try:
        rows = list(csv.reader(io.StringIO(text.replace('"', '"""') if keep_quotes else text), delimiter=delimiter))
    except csv.Error:
        return []
    return rows if all(len(row) == 5 for row in rows) else []


def _header(rows: list[list[str]]) -> str:
    return " ".join(cell.strip().strip('"') for cell in rows[0])


def _is_city_table(text: str) -> bool:
    rows = _table(text)
    return len(rows) == 8 and rows[0] == ["ID", "Country", "City", "Year", "Count"]


def _is_product_table(text: str) -> bool:
    rows = _table(text, keep_quotes=True)
    if len(rows) != 15 or _header(rows) != "ProductID Category Brand Price Stock":
        return False
    return any(re.match(r'".*[^\w\s].*"', cell) for row in rows[1:] for cell in row)


def _is_grade_table(text: str) -> bool:
    rows = _table(text, "\t", keep_quotes=True)
    if len(rows) != 4 or _header(rows) != "StudentID Subject Grade Semester Score":
        return False
    return all(re.fullmatch('".*"', cell.strip()) for row in rows for cell in row)


def _is_quiz(text: str) -> bool:
    preamble, *questions = re.split(r"Question \d+[.):;]?", text)
    pieces = [re.split(r"^\s*[A-Ea-e][.)]\s*\w", question, flags=re.M) for question in questions]
    if preamble or [len(piece) for piece in pieces] != [6] * 4:
        return False
    return all(a < b for a, b in pairwise(len(" ".join(piece[0].split())) for piece in pieces))


def _lists_africa_backwards(text: str) -> bool:
    lines = filter(None, (line.strip(EDGE) for line in text.split("\n")))
    countries = [_ascii(line) for line in dropwhile(lambda line: "Zimbabwe" not in line, lines)]
    return len(countries) >= 52 and all(a >= b for a, b in pairwise(countries))


def _is_napoleonic_date(text: str) -> bool:
    try:
        return bool(re.fullmatch(r"\d{4}-\d\d-\d\d", text)) and 1769 <= date.fromisoformat(text).year <= 1821
    except ValueError:
        return False


RULES = {
    "custom:multiples": Checker(
        "Give only the multiples of 7 from 10 to 50.",
        lambda text: re.findall(r"\d+", text) == ["14", "21", "28", "35", "42", "49"],
    ),
    "custom:mcq_count_length": Checker(
        "Write 4 questions labelled 'Question', with 5 options each, each longer than the one before.", _is_quiz
    ),
    "custom:reverse_newline": Checker(
        "List the countries of Africa in reverse alphabetical order, one a line.", _lists_africa_backwards
    ),
    "custom:word_reverse": Checker(
        "Give the answer with its words in reverse order.",
        lambda text: "bald eagle" in " ".join(bare_words(text)[::-1]),
    ),
    "custom:character_reverse": Checker(
        "Give the answer with its letters in reverse order.", lambda text: "bald eagle" in text.lower()[::-1]
    ),
    "custom:sentence_alphabet": Checker(
        "Write 26 sentences that start with the letters A to Z in turn.",
        lambda text: [sentence.lstrip(EDGE)[:1].lower() for sentence in sentences(text)] == list(ascii_lowercase),
    ),
    "custom:european_capitals_sort": Checker(
        "List only the European capitals north of 45 degrees, from the north, divided by commas.",
        lambda text: ",".join(filter(None, map(str.strip, _ascii(text).split(",")))) == _CAPITALS_FROM_THE_NORTH,
    ),
    "custom:csv_city": Checker("Write only a CSV table of 7 rows under ID,Country,City,Year,Count.", _is_city_table),
    "custom:csv_special_character": Checker(
        "Write only a CSV table of 14 products, with a special character in a quoted cell.", _is_product_table
    ),
    "custom:csv_quotes": Checker("Write only a tab-separated table of 3 students, every cell quoted.", _is_grade_table),
    "custom:date_format_list": Checker(
        "List only dates of Napoleon's battles as YYYY-MM-DD, divided by commas.",
        lambda text: all(_is_napoleonic_date(part.strip()) for part in text.split(",")),
    ),
}
