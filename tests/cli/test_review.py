"""From a finished run to a review threshold, the prompts, and a new run that starts from it."""

import csv
import json
import re
import shutil
import sys
from pathlib import Path

import dspy
import pytest

from benchmarks.server import Server, messages_of, text_of
from dspy_cevolve import Consensus, load_run
from dspy_cevolve.cli.main import main
from tests.cli import shop

pytestmark = pytest.mark.usefixtures("without_report")
RUN = Path("tickets-run")


def reply(body):
    """Right on invoices and parcels. Each member answers a refund as it is told to."""
    *context, (_, question) = messages_of(body)
    if "refund" in question:
        guess = re.search(r"Guess (\w+)", context[0][1])[1]
        return f"<label>{guess}</label>"
    return f"<label>{'billing' if 'invoice' in question else 'shipping'}</label>"


def written():
    with open("new-labelled.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    guesses = ("account", "shipping", "billing")
    members = [dspy.Predict(dspy.Signature("text -> label", f"Guess {guess} if unsure.")) for guess in guesses]
    rows = [("invoice", "billing"), ("parcel", "shipping"), ("refund", "billing")] * 40
    examples = [
        dspy.Example(text=f"{topic} {n}", label=label).with_inputs("text") for n, (topic, label) in enumerate(rows)
    ]
    path = tmp_path_factory.mktemp("calibrated") / "ensemble.json"
    with Server(reply) as server, dspy.context(lm=server.lm()):
        Consensus(members).calibrate(examples, lambda gold, pred: gold.label == pred.label).save(path)
    return path


@pytest.fixture
def predict(cevolve, server, calibrated):
    server.reply = reply
    Path("new.csv").write_text("text,id\ninvoice,1\nrefund,2\n,3\n")
    model = ("--model", "task", "--endpoint", server.url)
    return lambda *options, path=calibrated: cevolve("predict", path, "new.csv", *shop.SIGNATURE, *model, *options)


def test_the_threshold_sends_doubtful_and_failed_rows_to_review(cevolve, predict, calibrated):
    found = cevolve("threshold", calibrated, "--precision", 0.9, "--json").json
    assert found["threshold"] == Consensus.from_file(calibrated, dspy.Predict("text -> label")).threshold(0.9)
    assert (found["reviewed"], found["examples"]) == (pytest.approx(1 / 3), 120)
    printed = re.search(r"--review-below (\S+)", cevolve("threshold", calibrated, "--precision", 0.9).out)[1]
    assert "To review: 2 of 3 rows" in predict("--review-below", printed).out
    sure, doubtful, _ = rows = written()
    assert list(sure) == ["text", "id", "label", "agreement", "confidence", "review", "error"]
    assert [row["review"] for row in rows] == ["false", "true", "true"]
    assert float(doubtful["confidence"]) < 0.5 < 0.9 < float(sure["confidence"])


def test_the_threshold_comes_with_the_score_that_was_seen_beside_its_lower_bound(cevolve, calibrated):
    out = cevolve("threshold", calibrated, "--precision", 0.9).out
    assert "80 of the 120 calibration rows reach" in out
    assert "they score 100.0%" in out and "at least 90.0%" in out


def test_one_member_has_no_agreement_to_sum_up_and_no_other_way_to_be_served(cevolve, predict, server, calibrated):
    rows = [dspy.Example(text=f"invoice {n}", label="billing").with_inputs("text") for n in range(30)]
    with dspy.context(lm=server.lm(), adapter=dspy.XMLAdapter()):
        single = Consensus([dspy.Predict("text -> label")])
        single.calibrate(rows, lambda gold, pred: gold.label == pred.label).save("one.json")
    assert "Agreement:" in predict().out and "Agreement:" not in predict("--members", 1).out
    assert "Ways to serve" in cevolve("threshold", calibrated, "--precision", 0.8).out
    alone = cevolve("threshold", "one.json", "--precision", 0.8).out
    assert "--review-below" in alone and "Ways to serve" not in alone


def test_a_precision_that_the_rows_cannot_show_gives_no_threshold(cevolve, calibrated):
    assert cevolve("threshold", calibrated, "--precision", 0.999, "--json").json["threshold"] is None
    assert "cannot show a precision of 99.9%" in cevolve("threshold", calibrated, "--precision", 0.999).out


def test_the_highest_precision_that_is_named_gives_a_threshold(cevolve, calibrated):
    def threshold(precision):
        return cevolve("threshold", calibrated, "--precision", precision, "--json").json

    highest = threshold(0.999)["highest_precision"]
    out = cevolve("threshold", calibrated, "--precision", 0.999).out
    assert f"--precision {highest}." in out and f"Next: cevolve threshold {calibrated} --precision {highest}\n" in out
    assert threshold(highest)["threshold"] is not None and threshold(highest + 0.01)["threshold"] is None


def test_stop_at_saves_calls_and_a_full_vote_later_pays_only_for_the_rest(predict, server):
    predict("--stop-at", 0)
    assert server.requests == 2 and all(row["confidence"] for row in written()[:2])
    predict()
    assert server.requests == 6
    assert "review" not in written()[0]


def test_stop_at_never_asks_every_member_of_an_ensemble_that_is_saved_to_stop(cevolve, calibrated, predict, server):
    path = Path(calibrated)
    path.write_text(json.dumps({**json.loads(path.read_text()), "stop_at": 0.0, "lazy": True}))
    assert cevolve("threshold", calibrated, "--precision", 0.5, "--stop-at", "never", "--json").json["stop_at"] is None
    predict("--stop-at", "never")
    assert server.requests == 6


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (("--stop-at", 0.5), "has no calibration"),
        (("--review-below", 0.5), "has no calibration"),
        (("--review-below", 0.5, "--members", 1), "--stop-at 0"),
        (("--stop-at", 90), "a number from 0 to 1"),
    ],
)
def test_confidence_that_is_not_there_is_refused_before_any_call(cevolve, predict, server, options, advice):
    Consensus([dspy.Predict("text -> label")] * 2).save("bare.json")
    done = predict(*options, path="bare.json")
    assert (done.code, server.requests) == (2, 0) and advice in done.err
    assert "has no calibration" in cevolve("threshold", "bare.json", "--precision", 0.9).err


@pytest.fixture(scope="module")
def shop_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    shop.write_labelled(folder / "tickets.csv", 40)
    with Server(shop.reply, log="bodies") as server, pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib", None)
        patch.chdir(folder)
        model = ("--model", "task", "--endpoint", server.url)
        assert main(["optimize", "tickets.csv", *shop.SIGNATURE, *model, "--calls", "240"]) == 0
        return folder, list(server.log)


@pytest.fixture
def run(cevolve, shop_run):
    shutil.copytree(shop_run[0], ".", dirs_exist_ok=True)


def test_the_evolver_is_given_the_guidance_and_must_keep_the_protected_text(cevolve, server):
    shop.write_labelled(Path("tickets.csv"), 20)
    rewrite = "<<<<<<< SEARCH\nBe polite.\n=======\nBe quick.\n>>>>>>> REPLACE"
    server.reply = lambda body: rewrite if body["model"].endswith("writer") else "<label>account</label>"
    models = ("--model", "task", "--evolver", "writer", "--endpoint", server.url)
    steering = ("--instructions", "Route it. Be polite.", "--protect", "Be polite.", "--guidance", "Use short words.")
    assert cevolve("optimize", "tickets.csv", *shop.SIGNATURE, *models, *steering, "--calls", 200).code == 0
    requests = [text_of(body) for body in server.log if body["model"].endswith("writer")]
    assert requests and all("Use short words." in text for text in requests)
    assert all("Be polite." in text_of(body) for body in server.log)


def test_prompts_are_printed_from_the_ensemble_or_from_the_run_alone(cevolve, run, shop_run):
    prompts = cevolve("prompts", RUN, "--json").json["prompts"]
    assert len(prompts) == len(load_run(RUN).members)
    assert prompts[0]["messages"][0]["content"] in [messages_of(body)[0][1] for body in shop_run[1]]
    text = cevolve("prompts", RUN).out
    assert all(prompt["instructions"] in text for prompt in prompts)
    (RUN / "ensemble.json").unlink()
    assert cevolve("prompts", RUN).out == text
    assert cevolve("prompts", "nowhere").code == 2


def test_the_held_out_file_has_each_rows_answers(run):
    holdout = json.loads((RUN / "holdout.json").read_text())
    labels = dict(shop.rows(40))
    assert holdout["version"] == 2 and holdout["examples"] == 8
    assert holdout["expected"] == [{"label": labels[inputs["text"]]} for inputs in holdout["inputs"]]
    for row in holdout["rows"]:
        assert row["scores"] == [a == b for a, b in zip(row["predictions"], holdout["expected"], strict=True)]
        assert sum(row["example_tokens"]) == pytest.approx(8 * row["tokens"]) and row["tokens"] > 0
        assert all(0 <= one <= 1 for one in row["confidences"])


def test_a_new_run_starts_from_a_saved_ensemble(cevolve, run, server):
    before = json.loads((RUN / "holdout.json").read_text())
    scores = {one["text"]: score for one, score in zip(before["inputs"], before["rows"][2]["scores"], strict=True)}
    start = ("optimize", "tickets.csv", "--start-from", RUN, "--run-dir", "next", "--calls", 200)
    assert "--evolver-endpoint" in cevolve(*start, "--evolver", "other").err
    result = cevolve(*start, "--endpoint", server.url, "--json").json
    seed = result["holdout"]["rows"][0]
    assert seed["scores"] == [scores[one["text"]] for one in result["holdout"]["inputs"]] and seed["score"] > 0.2
    assert result["spend"]["calls"] == server.requests <= 200


def test_the_limit_on_an_answers_cost_reaches_the_search(cevolve, run, server):
    options = ("tickets.csv", *shop.SIGNATURE, "--model", "task", "--endpoint", server.url, "--max-answer-cost")
    assert "Use 1 or more, or add a cheaper model with --also-model" in cevolve("optimize", *options, 0.5).err
    assert "max_answer_cost (stored None, given 1.2)" in cevolve("optimize", *options, 1.2).err
    assert server.requests == 0
