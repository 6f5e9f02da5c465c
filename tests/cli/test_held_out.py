"""Which rows of a file the command holds out."""

import re
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from benchmarks.server import text_of
from dspy_cevolve.cli.main import main
from tests.cli import shop


@pytest.fixture
def set_up(tmp_path, monkeypatch):
    """What `optimize` would search on, for these rows and options."""
    monkeypatch.chdir(tmp_path)

    def run(rows, *options):
        Path("rows.csv").write_text("text;label\n" + "".join(f"{text};{label}\n" for text, label in rows))
        with mock.patch("dspy_cevolve.cli.commands.optimize.optimize", side_effect=KeyboardInterrupt) as search:
            main(["optimize", "rows.csv", *shop.SIGNATURE, "--model", "openai/task", "--quiet", *map(str, options)])
        return search.call_args and SimpleNamespace(**search.call_args.args[0].arguments)

    return run


def cases(examples):
    return {re.search(r"\d+", example.text)[0] for example in examples}


def test_small_classes_are_held_out_in_their_share(set_up):
    rows = [(f"case {n}", f"small {n % 80}" if n < 1600 else f"large {n % 4}") for n in range(8000)]
    setup = set_up(rows)
    assert len(setup.testset) == 200
    for part in (setup.testset, setup.trainset):
        assert sum(example.label.startswith("large") for example in part) / len(part) == pytest.approx(0.8, abs=0.05)


def test_every_row_that_is_not_held_out_is_used_unless_that_costs_calls(set_up):
    options = [(), ("--search-rows", 300), ("--strategy", "paper")]
    assert [len(set_up(shop.rows(1200), *one).trainset) for one in options] == [1000, 300, 450]


def test_near_copies_are_not_held_out_from_each_other(set_up):
    forms = (str, str.upper, lambda text: text.replace(" ", "  "), "{}!".format)
    setup = set_up([(form(text), label) for text, label in shop.rows(50) for form in forms])
    assert (len(cases(setup.testset)), len(cases(setup.trainset))) == (10, 40)
    assert not cases(setup.testset) & cases(setup.trainset)


def test_with_many_copies_the_held_out_rows_are_different_inputs(set_up):
    held_out = set_up(shop.rows(1000) * 3).testset
    assert len(held_out) == len(cases(held_out)) == 200


def test_start_from_holds_out_no_row_that_the_earlier_search_saw(cevolve, server, set_up, capsys):
    shop.write_labelled(Path("old.csv"), 40)
    model = ("--model", "task", "--endpoint", server.url)
    assert cevolve("optimize", "old.csv", *shop.SIGNATURE, *model, "--calls", 150, "--holdout", 0).code == 0
    seen = {case for body in server.log for case in re.findall(r"case (\d+)", text_of(body))}
    setup = set_up(shop.rows(60), "--start-from", "old-run", *model)
    assert (len(seen) > 20, len(setup.testset), len(setup.trainset)) == (True, 10, 50)
    assert not cases(setup.testset) & seen
    assert set_up(shop.rows(40), "--start-from", "old-run", *model) is None
    assert "40 of the 40 were seen by the search behind --start-from" in capsys.readouterr().err
