"""`predict` while a provider stays down."""

import csv
import json
from pathlib import Path

import pytest

from benchmarks.server import Server, error
from dspy_cevolve.lm import backoff
from tests.cli import shop
from tests.cli.test_also_model import PRICES, reply, write
from tests.support.two_models import TRUTHS


@pytest.fixture
def down(cevolve, tmp_path, monkeypatch, without_report):
    """The models that are down, for an ensemble on two."""
    names = set()
    with Server(reply, fault=lambda _, body: error(503, "unavailable") if body["model"] in names else None) as server:
        write(tmp_path / "tickets.csv", range(70))
        write(tmp_path / "new.csv", range(100, 112))
        models = ("--model", "large", "--also-model", "mini", "--endpoint", server.url, *PRICES)
        options = ("--max-answer-cost", 0.9, "--calls", 300, "--holdout", 10)
        assert cevolve("optimize", "tickets.csv", *shop.SIGNATURE, *models, *options).code == 0
        for name, seconds in {"FIRST_WAIT": 0.01, "LONGEST_WAIT": 0.02, "PATIENCE": 0.2}.items():
            monkeypatch.setattr(backoff, name, seconds)
        yield names


def column(name):
    with Path("new-labelled.csv").open(encoding="utf-8-sig") as file:
        return [row[name] for row in csv.DictReader(file)]


def test_the_other_model_answers_and_a_repeat_asks_those_rows_again(cevolve, down):
    down.update(["large", "mini"])
    stopped = cevolve("predict", "tickets-run", "new.csv")
    assert stopped.code != 0 and "is unavailable" in stopped.err and not Path("new-labelled.csv").exists()

    down.remove("mini")
    done = cevolve("predict", "tickets-run", "new.csv")
    assert done.code == 0, done.err
    assert "Labelled 12 of 12" in done.out and "Members failed" in done.out and "Down: openai/large" in done.out
    assert column("predicted_label") == [truth.replace("green", "red") for truth in TRUTHS[100:112]] != TRUTHS[100:112]
    alone = list(map(float, column("confidence")))
    assert cevolve("evaluate", "tickets-run", "new.csv").code == stopped.code  # a score is of all the members

    down.clear()
    summary = json.loads(cevolve("predict", "tickets-run", "new.csv", "--json").out)
    assert (summary["rows_with_member_failures"], summary["models_down"]) == (0, [])
    assert column("predicted_label") == TRUTHS[100:112]
    assert sum(alone) < sum(map(float, column("confidence")))
