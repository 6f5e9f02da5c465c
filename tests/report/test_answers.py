"""The sections that rest on held-out answers: classes, fields, errors and the confidence threshold."""

from dataclasses import replace

import dspy
import pydantic

from dspy_cevolve import Consensus, compare
from tests.report.reading import read_report
from tests.report.runs import MARKUP, small_run


class Answering(dspy.Module):
    def __init__(self, answer):
        super().__init__()
        self.answer = answer

    def forward(self, number):
        return dspy.Prediction(reasoning="Because.", answer=self.answer(number))


def examples(answer, start, stop):
    return [dspy.Example(number=n, answer=answer(n), source="a file").with_inputs("number") for n in range(start, stop)]


def metric(gold, pred):
    return gold.answer == pred.answer


def report_of(folder, testset, seed, vote, **changes):
    holdout = compare({"seed": seed, "best member": seed, "vote": vote}, testset, metric)
    return read_report(replace(small_run(), lineage=(), history=(), cases=(), **changes), folder, holdout=holdout)


def test_a_class_that_collapsed_is_on_the_first_screen_with_its_confusions_and_errors(tmp_path):
    testset = examples(lambda n: "account" if n < 18 else MARKUP, 0, 60)
    seed = Answering(lambda n: "account" if n else "other")
    page = report_of(tmp_path, testset, seed, Answering(lambda n: "account" if n < 2 else MARKUP))
    assert "account, the score falls from the seed's 94.4% to 11.1% (18 of the 60 held-out" in page["regressed"]
    worst, other = page.get("classes").rows
    assert worst[:4] == ["account", "18 (few)", "94.4%", "11.1% (clearly worse)"]
    assert worst[4].startswith("</pre>") and worst[4].endswith("(16)")
    assert other[1:] == ["42", "0.0%", "100.0%", ""]
    errors = page.get("errors").rows
    assert len(errors) == 16 and errors[0] == ["number: 2", "account", f"{MARKUP} (0%)", "account (100%)"]


def test_a_record_is_scored_field_by_field(tmp_path):
    class Order(pydantic.BaseModel):
        total: int
        address: dict

    def order(number, total=5, town="Leeds"):
        return Order(total=total, address={"town": town})

    vote = Answering(lambda n: order(n, town="Derby") if n < 3 else order(n))
    page = report_of(tmp_path, examples(order, 0, 20), Answering(lambda n: order(n, total=0)), vote)
    assert page.get("fields").rows == [
        ["answer.address.town", "20", "100.0%", "85.0%"],
        ["answer.total", "20", "0.0%", "100.0%"],
    ]
    assert page.get("classes") is None


def test_the_threshold_is_the_ensembles_own_and_is_tried_on_the_held_out_examples(tmp_path):
    def member(seat):  # all three are right on even numbers, and each is wrong in its own way on the others
        return Answering(lambda n: f"wrong {seat} {n}" if n % 2 else str(n))

    ensemble = Consensus(map(member, range(3))).calibrate(examples(str, 0, 160), metric)
    calibration = ensemble.calibration.dump()
    page = report_of(tmp_path, examples(str, 200, 230), Answering(lambda n: ""), ensemble, calibration=calibration)
    assert page.get("thresholds").rows[-1][:5] == ["95%", str(ensemble.threshold(0.95)), "50.0%", "15 (few)", "100.0%"]
    assert "(in use)" in page["stops"] and "stop_at=" in page["stops"]

    for number, expected in ((300, False), (301, True)):
        names = {"ensemble": ensemble, "prediction": ensemble(number=number)}
        exec(page.get("confidence").all("pre")[0].raw, names)
        assert names["needs_review"] == expected


def test_few_examples_give_only_the_threshold_that_they_can_show(tmp_path):
    ensemble = Consensus([Answering(str)] * 3).calibrate(examples(str, 0, 4), metric)
    calibration = ensemble.calibration.dump()
    page = report_of(tmp_path, examples(str, 20, 23), Answering(lambda n: ""), ensemble, calibration=calibration)
    ((wanted, threshold, *accepted),) = page.get("thresholds").rows
    precision = int(wanted.rstrip("%")) / 100
    assert precision < 0.7 and (float(threshold), accepted[:2]) == (
        ensemble.threshold(precision),
        ["100.0%", "3 (few)"],
    )
