"""`--also-model`, from the search to the labelled file."""

import csv
import html
import re
from pathlib import Path

import pytest

from benchmarks.server import Server, messages_of, text_of
from tests.cli import shop
from tests.support.two_models import TRUTHS

PRICES = ("--price", "large=20,20", "--price", "mini=1,1")


def reply(body):
    """The small model takes green for red, so only its "red" is worth a second look."""
    if "<instruction predictor=" in text_of(body):
        return "I cannot say."
    truth = TRUTHS[int(re.search(r"Question (\d+)", messages_of(body)[-1][1])[1])]
    return f"<label>{'red' if (body['model'], truth) == ('mini', 'green') else truth}</label>"


def write(path, numbers):
    path.write_text("text,label\n" + "".join(f"Question {n},{TRUTHS[n]}\n" for n in numbers))


@pytest.fixture
def server():
    with Server(reply, log="bodies") as running:
        yield running


@pytest.fixture
def optimize(cevolve, server, tmp_path):
    write(tmp_path / "tickets.csv", range(70))
    models = ("--model", "large", "--also-model", "mini", "--endpoint", server.url)
    return lambda *options: cevolve("optimize", "tickets.csv", *shop.SIGNATURE, *models, *options)


def test_two_models_are_searched_shown_served_and_updated(cevolve, optimize, server, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "sk-shop-secret")
    done = optimize("--max-answer-cost", 0.9, "--calls", 300, "--holdout", 10, "--api-key-env", "SHOP_KEY", *PRICES)
    assert done.code == 0, done.err
    saved = Path("tickets-run/ensemble.json").read_text()
    assert "openai/mini" in saved and "openai/large" in saved and "sk-shop-secret" not in saved
    assert re.search(r"1,000 answers cost \$[\d.]+, 0\.\d\d times the seed's", done.out)
    report = Path("tickets-run/report.html").read_text()
    assert "Cost per 1,000 answers" in report
    code, loaded = html.unescape(re.search(r'class="python".*?<span>(.*?)</span>', report, re.DOTALL)[1]), {}
    exec(code, loaded)
    assert {member.lm.model for member in loaded["ensemble"].members} == {"openai/mini", "openai/large"}
    assert cevolve("prompts", "tickets-run").code == 0
    assert "per 1,000" in cevolve("threshold", "tickets-run", "--precision", 0.5).out

    before = len(server.log)
    write(tmp_path / "new.csv", range(100, 112))
    assert cevolve("predict", "tickets-run", "new.csv").code == 0
    with Path("new-labelled.csv").open(encoding="utf-8-sig") as file:
        assert [row[2] for row in list(csv.reader(file))[1:]] == TRUTHS[100:112]
    asked = [body["model"] for body in server.log[before:]]
    assert asked.count("mini") >= 12 > asked.count("large")

    assert cevolve("evaluate", "tickets-run", "new.csv").code == 0
    updated = cevolve("update", "tickets-run", "new.csv", "--run-dir", "next", "--calls", 200, *PRICES)
    assert updated.code == 0, updated.err
    assert all(f"openai/{name}" in Path("next/ensemble.json").read_text() for name in ("mini", "large"))


def test_a_model_without_a_price_is_named_before_any_call(optimize, server):
    done = optimize("--price", "large=20,20")
    assert (done.code, server.stats().requests) == (2, 0) and "--price openai/mini=IN,OUT" in done.err
