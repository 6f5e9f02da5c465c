"""The sections that rest on held-out answers: classes, fields and errors."""

from dataclasses import replace

import dspy
import pydantic
import pytest

from dspy_cevolve import compare
from tests.report.reading import read_report
from tests.report.runs import MARKUP, small_run

pytestmark = pytest.mark.usefixtures("without_figures")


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
    assert "recall of account falls from the seed's 94.4% to 11.1% (18 of the 60 held-out" in page["cautions"]
    worst, other = page.get("classes").rows
    assert worst[:6] == ["account", "18 (few)", "94.4%", "100.0%", "11.1% (clearly worse)", "16 errors"]
    assert worst[6].startswith("</pre>") and worst[6].endswith("(16)")
    assert other[1:] == ["42", "0.0%", f"{42 / 58:.1%}", "100.0%", "", ""]
    errors = page.get("errors").rows
    assert len(errors) == 16 and errors[0] == ["number: 2", "account", MARKUP, "account (right)"]


def test_a_long_list_of_errors_keeps_every_class_and_says_what_it_leaves_out(tmp_path):
    testset = examples(lambda n: "rare" if n < 4 else "common", 0, 204)
    page = report_of(tmp_path, testset, Answering(lambda n: "neither"), Answering(lambda n: "neither"))
    assert [row[2] for row in page.get("classes").rows] == ["never the answer"] * 2
    common, rare = (part.rows for part in page.get("errors").all("tbody"))
    assert (len(rare), common[150:]) == (4, [["The first 150 of 200 are shown."]])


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
