import csv
import gzip
import io
import json
import sys
import zipfile
from datetime import datetime

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.quick
ROWS = [("Café closed, again", "shop"), ("007", "NA"), ('Say "hi"; then\ngo', "shop"), ("NA", "NA")]
EXAMPLES = [{"text": text, "label": label} for text, label in ROWS]
CLEAN = 'text,label\n"Café closed, again",shop\n007,NA\n"Say ""hi""; then\ngo",shop\nNA,NA\n'


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet(table):
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file)
    return file.getvalue()


def archive(name, content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr(name, content)
    return file.getvalue()


TABLE = [("text", "label"), *ROWS]
LINES = "".join(json.dumps(example) + "\n" for example in EXAMPLES)
SAME = {
    "clean.csv": CLEAN,
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.txt": delimited(TABLE, delimiter="\t").encode("utf-16"),
    "utf16-no-bom.csv": CLEAN.encode("utf-16-le"),
    "utf16-big-endian.csv": CLEAN.encode("utf-16-be"),
    "windows.CSV": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": "sep=;\n" + delimited(TABLE, delimiter=";"),
    "bars.csv": delimited(TABLE, delimiter="|", quoting=csv.QUOTE_ALL),
    "title.csv": "Tickets, by week; draft\n\nExported:,today\n" + CLEAN + ",\n \n,,\n",
    "header-spelling.csv": CLEAN.replace("text,label", " TEXT , La_bel"),
    "label-spelling.csv": CLEAN.replace('go",shop', 'go", Shop. '),
    "decomposed.csv": CLEAN.replace("é", "e\u0301").replace(" closed", "\xa0closed"),
    "other-columns.csv": delimited([("", label, "x", text, "") for text, label in TABLE]),
    "joined.csv": CLEAN.replace("007,NA\n", "007,NA\ntext,label\n"),
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "zipped.csv.gz": gzip.compress(CLEAN.encode()),
    "list.json": json.dumps(EXAMPLES, indent=2),
    "wrapped.json": json.dumps({"version": 2, "tags": ["a"], "data": EXAMPLES}),
    "columns.json": json.dumps({"text": [row[0] for row in ROWS], "label": [row[1] for row in ROWS]}),
    "pandas.json": json.dumps({name: {n: row[name] for n, row in enumerate(EXAMPLES)} for name in TABLE[0]}),
    "by-id.json": json.dumps(dict(enumerate(EXAMPLES))),
    "grid.json": json.dumps(TABLE),
    "lines.jsonl": ("\n" + LINES.replace('"label"', '"Label "', 1)).encode("utf-16"),
    "lines.json": LINES,
    "array.jsonl": json.dumps(EXAMPLES),
    "no-extension": LINES,
    "book.xlsx": workbook(Notes=[["Read me"]], Data=[["Title"], [], *[(None, *row) for row in TABLE]]),
    "book-misnamed.csv": workbook(Data=TABLE),
    "table.parquet": parquet(pyarrow.Table.from_pylist(EXAMPLES)),
}


@pytest.mark.parametrize("name", SAME)
def test_each_form_gives_the_examples_of_the_clean_file(check, name):
    found = check(name, SAME[name])
    assert found.get("examples") == EXAMPLES, found
    assert found["labels"] == {"label": {"NA": 2, "shop": 2}}


RUSSIAN = "Привет мир"
REFUSED = {
    "empty.csv": ("", "The file is empty"),
    "header-only.csv": ("text,label\n", "no labelled rows"),
    "other-names.csv": ("body,kind\na,b\n", "no column 'text'. The columns are 'body', 'kind'"),
    "twice.csv": ("text,label,label\na,b,c\n", "Columns 2 and 3 are both called 'label'"),
    "bare-comma.csv": ("text,label\na,x\nb, and c,y\n", "Row 3: it has 3 cells under 2 column names"),
    "open-quote.csv": ('text,label\n"a, b",x\n"c,y\nd,x\n', "Row 3 has a quote"),
    "picture.csv": (bytes(range(32)) * 9, "not a text file"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode())[:-12], "cut short"),
    "big-cell.csv": (f"text,label\n{'a' * 1_000_001},x\n", "Row 2 has a cell of more than 1,000,000"),
    "long-line.csv.gz": (gzip.compress(b"a" * 16_000_001, 1), "Line 1 is longer than the limit"),
    "wide.csv": ("text,label," + ",".join(f"c{n}" for n in range(2000)) + "\n", "2,002 columns"),
    "broken.jsonl": (LINES + '{"text": "a"\n', "Line 5 is not valid JSON"),
    "comma.json": (
        '[\n{"text": "a", "label": "b"},\n]',
        "trailing comma" if sys.version_info >= (3, 13) else "a comma after the last item",
    ),
    "texts.json": ('["a", "b"]', 'Record 1 is "a", not an object'),
    "nested.json": ('[{"label": "x", "text": ' + "[" * 40 + "]" * 40 + "}]", "more than 32 levels"),
    "bottomless.json": ("[" * 200_000, "more than 32 levels"),
    "two-lists.json": (json.dumps({"train": EXAMPLES, "test": EXAMPLES}), "several lists of records (train, test)"),
    "old.xls": (b"\xd0\xcf\x11\xe0" + bytes(60), "old .xls workbook"),
    "cut.xlsx": (workbook(Data=TABLE)[:900], "damaged"),
    "archive.xlsx": (archive("notes.txt", "hello"), "not an xlsx workbook"),
    "cut.parquet": (SAME["table.parquet"][:90], "damaged"),
    "missing.csv": (None, "no such file"),
    "folder/missing.csv": (None, "no such file"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(check, name):
    content, cause = REFUSED[name]
    found = check(name, content)
    assert found["exit_code"] == 2
    assert found["message"].startswith(f"{name}: ")
    assert cause in found["message"]


def test_a_workbook_that_unpacks_past_the_limit_is_refused_unopened(check, monkeypatch):
    monkeypatch.setattr("dspy_cevolve.cli.data.workbook.MAX_DOCUMENT_BYTES", 10_000)
    assert "unpacks to more" in check("bomb.xlsx", archive("xl/sharedStrings.xml", " " * 10_001))["message"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Lech Wałęsa urodził się w Popowie", "cp1250"),
        (RUSSIAN, "cp1251"),
        ("Où est ma commande ? Très déçu", "cp1252"),
        ("請求書が届きません", "cp932"),
    ],
)
def test_the_encoding_is_detected_and_named(check, text, encoding):
    found = check("any.csv", f"text,label\n{text},y\n".encode(encoding))
    assert found["examples"] == [{"text": text, "label": "y"}]
    assert encoding[2:] in found["format"] and "--encoding" in found["notes"][0]


def test_bytes_that_the_named_encoding_lacks_are_refused_with_their_line(check):
    content = "text,label\né,x\n".encode() + "é,y\n".encode("cp1252")
    assert "Line 3 is not valid utf-8" in check("mixed.csv", content, "--encoding", "utf-8")["message"]


def test_another_encoding_can_be_named(check):
    found = check("russian.csv", f"text,label\n{RUSSIAN},y\n".encode("cp1251"), "--encoding", "cp1251")
    assert found["examples"] == [{"text": RUSSIAN, "label": "y"}]


def test_windows_1252_is_noticed_late_in_a_file(check):
    content = ("text,label\n" + "plain,x\n" * 9000 + "plain,d\xe9j\xe0\n").encode("cp1252")
    assert check("late.csv", content)["labels"] == {"label": {"x": 9000, "déjà": 1}}


@pytest.mark.parametrize("texts", [['"Great" film', "dull", "fine"], ['"Opening quote', "dull", 'closing quote"']])
def test_stray_quotes_between_tabs_swallow_no_rows(check, texts):
    found = check("raw.tsv", "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts))
    assert [example["text"] for example in found["examples"]] == texts


def test_a_single_column_keeps_its_commas(cevolve, tmp_path):
    (tmp_path / "one.csv").write_text('text\nred, green\n"two, or\nthree"\nblue\n')
    texts = [row["text"] for row in cevolve("check", "one.csv", "--json").json["examples"]]
    assert texts == ["red, green", "two, or\nthree", "blue"]


def test_workbook_cells_read_as_they_are_shown(check, tmp_path):
    book = openpyxl.Workbook()
    for row in [("text", "label"), (7, 2.0), (datetime(2024, 1, 31), True), ("a_x000D_\nb", "#N/A"), ("c_x000D_", 2)]:
        book.active.append(row)
    book.active["A2"].number_format = "000"
    book.save(tmp_path / "book.xlsx")
    found = check("book.xlsx", None)
    assert [tuple(row.values()) for row in found["examples"]] == [("007", "2"), ("2024-01-31", "true"), ("c", "2")]
    assert "Left out, with a spreadsheet error for label: row 4." in found["notes"]


def test_other_fitting_sheets_are_named_and_can_be_chosen(check):
    content = workbook(May=TABLE, June=TABLE[:2])
    assert "--sheet picks June" in check("book.xlsx", content)["notes"][0]
    assert check("book.xlsx", content, "--sheet", "june")["rows"] == 1
    assert "The sheets are May, June" in check("book.xlsx", content, "--sheet", "July")["message"]


def test_a_data_set_gives_class_names_for_class_numbers(check, tmp_path, monkeypatch):
    import datasets

    features = datasets.Features({"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["no", "yes"])})
    data = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "label": [1, 0, -1]}, features)
    (tmp_path / "set").mkdir()
    data.to_parquet(tmp_path / "set" / "test.parquet")
    expected = [{"text": "a", "label": "yes"}, {"text": "b", "label": "no"}]
    assert check("set/test.parquet", None)["examples"] == expected

    asked, load = [], datasets.load_dataset

    def load_locally(name, subset, **options):
        asked.append((name, subset))
        return load(str(tmp_path / "set"), cache_dir=str(tmp_path / "cache"), **options)

    monkeypatch.setattr(datasets, "load_dataset", load_locally)
    assert check("owner/reviews", None, "--subset", "en")["examples"] == expected
    assert "The splits are test" in check("hf:reviews", None, "--split", "dev")["message"]
    assert "no such file" in check("set/mistyped", None)["message"]
    assert asked == [("owner/reviews", "en"), ("reviews", None)]


def test_a_list_of_class_numbers_gives_names_too(check):
    features = {"label": {"_type": "List", "feature": {"_type": "ClassLabel", "names": ["joy", "anger"]}}}
    table = pyarrow.Table.from_pydict({"text": ["a", "b"], "label": [[1, 0], [0]]})
    content = parquet(table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}))
    assert [row["label"] for row in check("tags.parquet", content)["examples"]] == [["anger", "joy"], ["joy"]]


def test_rows_past_the_limit_are_not_read(check):
    assert (
        check("part.csv", "text;label\na;2,5\nb;1.234\n", "--limit", 1, signature="text -> label: float")["rows"] == 1
    )


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    texts=st.lists(st.text(',;|\t"\n aé=', max_size=8).map(lambda text: text.strip() or "x"), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_whatever_a_csv_writer_saves_comes_back(check, texts, separator, encoding):
    content = delimited([("text", "label"), *[(text, "x") for text in texts]], delimiter=separator)
    assert [example["text"] for example in check("any.csv", content.encode(encoding))["examples"]] == texts
