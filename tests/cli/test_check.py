import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.quick


def column(values, name="label"):
    return f"text;{name}\n" + "".join(f"row {n};{value}\n" for n, value in enumerate(values))


def test_help_and_check_do_not_import_dspy(tmp_path):
    (tmp_path / "data.csv").write_text("text,label\na,b\n")
    for words in (["optimize", "--help"], ["check", "data.csv", "--signature", "text -> label"]):
        command = [sys.executable, "-X", "importtime", "-m", "dspy_cevolve", *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "argparse" in imported
        assert not imported & {"dspy", "numpy", "litellm"}


def test_prints_rows_columns_labels_and_what_was_left_out(cevolve, tmp_path):
    (tmp_path / "data.csv").write_text("Id,Body,Kind\n1,a,spam\n2,b,ham\n3,c,\n4,d,spam\n5,a,spam\n")
    done = cevolve("check", "data.csv", "--signature", "text -> kind", "--column", "text=body", "--show", 1)
    assert done.code == 0
    assert done.out.splitlines() == [
        "Format: text in utf-8, separated by commas",
        "Columns: Id, Body, Kind",
        "Rows: 4",
        "Labels of kind:",
        "  3  spam",
        "  1  ham",
        "Metric: accuracy on kind",
        "First rows:",
        "  text='a', kind='spam'",
        "Note: Left out, with no value for kind: row 4.",
        "Note: Labels that occur only once, and may be mistakes: 'ham' (row 3).",
        "Note: Rows with the same input as an earlier row: 1.",
    ]


@pytest.mark.parametrize(("last", "rows"), [("Total;7", 2), ("Total;5", 3), ("Total;receipt", 3), ("Totally;7", 3)])
def test_only_a_row_of_totals_is_left_out(check, last, rows):
    found = check("data.csv", column([2, 5]) + last)
    assert found["rows"] == rows
    assert ("Left out, with the table's totals: row 4." in found["notes"]) == (rows == 2)


def test_a_file_cannot_send_control_codes_to_the_terminal(cevolve, tmp_path):
    (tmp_path / "data.csv").write_text("text,label\na,\x1b[2Jspam\n")
    out = cevolve("check", "data.csv", "--signature", "text -> label").out
    assert "\x1b" not in out
    assert r"1  \x1b[2Jspam" in out


@pytest.mark.parametrize(
    ("values", "counts"),
    [
        (["TECH SUPPORT", "tech support", "tech_support.", "sales", "sales"], {"tech support": 3, "sales": 2}),
        (["2.0", "2", "007", "7", "007", "7"], {"2": 2, "007": 2, "7": 2}),
        (["C", "C++", "C#", "C", "C++", "C#"], {"C": 2, "C++": 2, "C#": 2}),
        (["-1", "1", "-1", "1"], {"-1": 2, "1": 2}),
    ],
)
def test_spellings_merge_and_different_labels_do_not(check, values, counts):
    assert check("data.csv", column(values))["labels"] == {"label": counts}


@pytest.mark.parametrize(
    ("kind", "cells", "values"),
    [
        ("int", ["12", "12.0", "1e2", "1 200", "1,200,000"], [12, 12, 100, 1200, 1_200_000]),
        ("float", ["12,5", "1.234,5", "1,234.5", "0,125", "-3"], [12.5, 1234.5, 1234.5, 0.125, -3]),
        ("bool", ["Yes", "FALSE", "1"], [True, False, True]),
        ("list[str]", ["a, b", "c|d, e", '["f"]'], [["a", "b"], ["c", "d, e"], ["f"]]),
        ("list[str]", ["['a', 'b, c']"], [["a", "b, c"]]),
        ("dict", ["{'a': True}"], [{"a": True}]),
        ("Literal['Yes, sure', 'no']", ["yes, sure", "NO"], ["Yes, sure", "no"]),
    ],
)
def test_a_declared_type_converts_the_cells(check, kind, cells, values):
    found = check("data.csv", column(cells), signature=f"text -> label: {kind}")
    assert [example["label"] for example in found["examples"]] == values


@pytest.mark.parametrize(
    ("kind", "cells", "message"),
    [
        ("int", ["1", "1.5"], "Row 3: '1.5' in column 'label' is not a whole number"),
        ("float", ["1,234"], "Row 2: '1,234' in column 'label' may mean 1234 or 1.234"),
        ("float", ["2,5", "1.234"], "Row 3: '1.234' in column 'label' is ambiguous"),
        ("int", ["12", "2.000"], "Row 3: '2.000' in column 'label' may mean 2000 or 2"),
        ("list[str]", ["['a' 'b']"], "is not a JSON list"),
        ("Literal['a', 'A']", ["a", "A"], "'a' and 'A' of label count as one spelling"),
        ("float", ["nan"], "is not a number"),
        ("bool", ["maybe"], "is not true, false"),
        ("Literal['a', 'b']", ["a", "c"], "Row 3: 'c' in column 'label' is not one of a, b"),
    ],
)
def test_a_cell_that_does_not_fit_its_type_is_named(check, kind, cells, message):
    assert message in check("data.csv", column(cells), signature=f"text -> label: {kind}")["message"]


@pytest.mark.parametrize(
    ("output", "values", "metric"),
    [
        ("label", ["a", "b", "a", "b"], "accuracy"),
        ("label: str", ["a", "b", "a", "b"], "exact match"),
        ("label", ["Paris", "Rome", "New York", "Oslo"], "exact match"),
        ("label", [f"a sentence about thing {n}" for n in range(4)], "word overlap"),
        ("label", [["a"], ["a", "b"], "c"], "overlap of the items"),
        ("label: float", [1.5, 2.5], "1 minus the error"),
    ],
)
def test_the_metric_fits_the_output(check, output, values, metric):
    content = json.dumps([{"text": f"row {n}", "label": value} for n, value in enumerate(values)])
    assert check("data.json", content, signature=f"text -> {output}")["metric"].startswith(metric)


@pytest.mark.parametrize(
    ("signature", "advice"),
    [
        ("text, label", "one arrow"),
        ("text ->", "one arrow"),
        ("text -> text", "a different name"),
        ("2024 -> label", '--column "WORD=2024"'),
        ("text -> label: Ticket", "--program"),
        ("text -> label: Literal[a, b]", "in quotes"),
    ],
)
def test_a_bad_signature_says_what_to_write(check, signature, advice):
    assert advice in check("data.csv", column(["a"]), signature=signature)["message"]


@pytest.mark.parametrize("words", [["chekc"], ["check"], ["check", "a.csv", "--limit", "0"], ["check", "a", "--x"]])
def test_a_bad_option_exits_with_2_and_one_line(cevolve, words):
    done = cevolve(*words)
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert "--help" in done.err


def test_a_row_that_lacks_a_cell_is_named(check):
    notes = check("data.csv", "id,text,label,note\n1,a,x,\n2,x,n\n3,c,x,n\n")["notes"]
    assert "Kept, with fewer cells than the header, so some may be shifted: row 3." in notes


def test_the_json_result_holds_no_nan(cevolve, tmp_path):
    (tmp_path / "data.json").write_text('[{"text": "a", "size": NaN, "more": [Infinity]}]')
    assert cevolve("check", "data.json", "--json").json["examples"] == [{"text": "a", "size": None, "more": [None]}]
