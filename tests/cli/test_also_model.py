"""`--also-model`, from the search to the labelled file."""

import re
from pathlib import Path

import pytest

from benchmarks.server import Server, messages_of
from tests.cli import shop

PRICES = ("--price", "large=20,20", "--price", "mini=1,1")


def reply(body):
    """The small model takes parcels for invoices, so only its "billing" is worth a second look."""
    topic = re.search(r"About my (\w+), case", messages_of(body)[-1][1])
    if topic is None or "<instruction predictor=" in messages_of(body)[-1][1]:
        return "I cannot say."
    is_misled = body["model"] == "mini" and topic[1] == "parcel"
    return f"<label>{'billing' if is_misled else shop.TOPICS[topic[1]]}</label>"


@pytest.fixture
def server():
    with Server(reply, log="bodies") as running:
        yield running


@pytest.fixture
def optimize(cevolve, server, tmp_path):
    shop.write_labelled(tmp_path / "tickets.csv", 55)
    models = ("--model", "large", "--also-model", "mini", "--endpoint", server.url)
    return lambda *options: cevolve("optimize", "tickets.csv", *shop.SIGNATURE, *models, *options)


def test_two_models_are_searched_saved_shown_and_served(cevolve, optimize, server, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "sk-shop-secret")
    done = optimize("--max-answer-cost", 0.8, "--calls", 260, "--holdout", 10, "--api-key-env", "SHOP_KEY", *PRICES)
    assert done.code == 0, done.err
    saved = Path("tickets-run/ensemble.json").read_text()
    assert "openai/mini" in saved and "openai/large" in saved and "sk-shop-secret" not in saved
    assert re.search(r"1,000 answers cost \$[\d.]+, 0\.[0-7]\d times the seed's", done.out)
    report = Path("tickets-run/report.html").read_text()
    assert "Cost per 1,000 answers" in report and "lms=[dspy.LM(" in re.sub("<[^>]*>", "", report)
    assert cevolve("prompts", "tickets-run").code == 0
    assert "per 1,000" in cevolve("threshold", "tickets-run", "--precision", 0.5).out

    before, rows = len(server.log), shop.rows(10, 100)
    (tmp_path / "new.csv").write_text("text\n" + "".join(f'"{text}"\n' for text, _ in rows))
    assert cevolve("predict", "tickets-run", "new.csv").code == 0
    lines = Path("new-labelled.csv").read_text().splitlines()[1:]
    assert all(label in line for (_, label), line in zip(rows, lines, strict=True))
    assert [body["model"] for body in server.log[before:]].count("large") < 8


def test_a_model_without_a_price_is_named_before_any_call(optimize, server):
    done = optimize("--price", "large=20,20")
    assert (done.code, server.stats().requests) == (2, 0) and "--price openai/mini=IN,OUT" in done.err
