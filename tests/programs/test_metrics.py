from concurrent.futures import ThreadPoolExecutor

import dspy
import pytest

from programs import gpqa, hotpotqa, hover, ifbench, math
from programs.math_answers import last_boxed
from programs.sources import read_rows

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("gold", "answer", "f1", "exact"),
    [
        ("The Beatles", "beatles!", 1, 1),
        ("Frank Herbert", "author Frank Patrick Herbert", 2 * 0.5 * 1 / 1.5, 0),
        ("yes", "yes it is", 0, 0),
        ("no", "", 0, 0),
        ("no", None, 0, 0),
    ],
)
def test_hotpotqa_scores_as_the_official_script(gold, answer, f1, exact):
    example = hotpotqa.to_example({"question": "?", "answer": gold, "supporting_facts": [["Page", 0]]})
    grade = hotpotqa.metric(example, dspy.Prediction(answer=answer))
    assert grade.score == pytest.approx(f1) and gold in grade.feedback
    assert hotpotqa.exact_match(example, dspy.Prediction(answer=answer)) == exact


def test_hover_needs_every_page_however_its_title_is_spelt():
    facts = [["A &amp; B", 0], ["Beyonce\u0301", 1], ["C", 0], ["C", 2]]
    example = hover.to_example({"claim": "c", "hpqa_id": "h", "supporting_facts": facts})
    assert hover.metric(example, dspy.Prediction(documents=["X", "C | text", "A & B", "Beyonc\u00e9"])).score == 1
    grade = hover.metric(example, dspy.Prediction(documents=["C (film)", "A &amp; B", "Beyonc\u00e9"]))
    assert grade.score == 0 and "Missed: ['C']" in grade.feedback


def test_hover_keeps_what_most_members_found_or_the_union():
    votes = [dspy.Prediction(documents=list(found)) for found in ("ab", "bc", "ad")]
    assert hover.aggregator()({}, votes).documents == ["a", "b"]
    assert hover.aggregator(union=True)({}, votes).documents == ["a", "b", "c", "d"]


def test_ifbench_needs_every_constraint_and_reports_on_each():
    kinds, arguments = ["punctuation:no_comma", "count:numbers"], [{}, {"N": 2.0, "keyword": None}]
    example = ifbench.to_example({"prompt": "p", "instruction_id_list": kinds, "kwargs": arguments})
    reply = dspy.Prediction(answer="Sure, here:\n1 and 2")
    grade = ifbench.metric(example, reply)
    assert grade.score == 0
    assert grade.feedback.splitlines()[:2] == ["Not met: Use no commas.", "Met: Include exactly 2 numbers."]
    assert ifbench.loose_metric(example, reply).score == 1
    assert ifbench.metric(example, dspy.Prediction(answer=" ")).met == [False, False]


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (r"\boxed{1} or rather $\boxed{\frac{1}{2}}$.", r"\frac{1}{2}"),
        (r"\boxed{\left\{ x \right.} done", r"\left\{ x \right."),
        (r"so $\boxed 9$.", "9"),
        (r"\fbox{7}", "7"),
        (r"\boxed{\frac{1}{", None),
        ("no box", None),
    ],
)
def test_the_last_box_is_the_answer(text, answer):
    assert last_boxed(text) == answer


def test_extraction_gives_every_published_answer_of_math_500(shared_data):
    rows = list(read_rows(shared_data / "math" / "math500_test.jsonl.gz"))
    assert len(rows) == 388
    assert [math.to_example(row).answer for row in rows] == [row["answer"] for row in rows]
    assert all(math.metric(math.to_example(row), dspy.Prediction(answer=row["solution"])).score for row in rows)


def problem(gold):
    return math.to_example({"problem": "?", "solution": rf"It is $\boxed{{{gold}}}$."})


@pytest.mark.parametrize(
    ("gold", "answer", "score"),
    [
        (r"\dfrac12", "0.5", 1),
        (r"\frac{3}{4}", "$3/4$", 1),
        (r"\frac1{72}", r"\boxed{\tfrac{1}{72}}", 1),
        (r"90^\circ", "x = 90", 1),
        (r"2\sqrt3\text{ cm}", r"2 \sqrt{3}", 1),
        (r"\left( 1, .5 \right)", r"\((1,0.5)\)", 1),
        (r"50\%", "50", 1),
        (r"\frac{3}{4}", "0.75", 0),
        ("-1.5", "15", 0),
        (r"\text{ even}", r"\text{ odd}", 0),
        ("0", "", 0),
    ],
)
def test_hendrycks_match(gold, answer, score):
    assert math.metric(problem(gold), dspy.Prediction(answer=answer)).score == score


def test_equivalence_works_from_worker_threads():
    def score(answer):
        return math.equivalence_metric(problem(r"\frac{3}{4}"), dspy.Prediction(answer=answer)).score

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(score, ["0.75", r"\frac{6}{8}", "0.7", "}{"])) == [1, 1, 0, 0]


def test_math_votes_on_the_normalised_answer():
    votes = [dspy.Prediction(answer=answer) for answer in ("2", r"\dfrac{1}{2}", "1/2")]
    assert math.aggregator()({}, votes).answer == r"\dfrac{1}{2}"


@pytest.mark.parametrize("task", [math, gpqa])
def test_members_that_gave_no_answer_abstain(task):
    assert task.aggregator()({}, [dspy.Prediction(answer=answer) for answer in ("", "", "B")]).answer == "B"


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("b", "B"),
        ("**(C)**", "C"),
        (r"$\boxed{\text{D}}$", "D"),
        ("B) neon", "B"),
        ("A gas, so the answer is C.", "C"),
        ("Answer: A because it is light", "A"),
        ("I pick option D", "D"),
        ("Argon.", "C"),
        ("A noble gas", "A"),
        ("A heavy gas", ""),
        ("The answer: A heavy gas", ""),
        ("(A) or (B)", ""),
        ("Answer: C or B.", ""),
        ("Not A or B, so the answer is C", "C"),
        ("E", ""),
    ],
)
def test_the_option_is_read_from_the_reply(reply, letter):
    options = "A) a noble gas\nB) neon\nC) argon\nD) xenon"
    assert gpqa.extract_option(reply, options) == letter
    grade = gpqa.metric(dspy.Example(options=options, answer="C"), dspy.Prediction(answer=reply))
    assert grade.score == (letter == "C") and "C) argon" in grade.feedback
