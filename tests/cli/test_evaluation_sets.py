"""Evaluation sets as people keep them: a right model scores 100%, and a wrong one does not outscore it."""

import csv
import io
import json
import re
from pathlib import Path

import dspy
import pytest

from benchmarks.server import messages_of
from dspy_cevolve import Consensus
from dspy_cevolve.cli.data.fields import parse_signature
from dspy_cevolve.cli.data.labelled import read_labelled
from dspy_cevolve.cli.data.read import Source
from dspy_cevolve.cli.task.metrics import fit_metric
from tests.support.voters import Fixed

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("without_report")]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def answers(*cells):
    return lines({"question": f"case {n}", "answer": cell} for n, cell in enumerate(cells))


def as_csv(*cells):
    text = io.StringIO()
    csv.writer(text).writerows([("text", "label"), *[(f"case {n}", cell) for n, cell in enumerate(cells)]])
    return text.getvalue()


def chat(user, assistant=None, system="Answer in one word."):
    turns = [("system", system), ("user", user), ("assistant", assistant)]
    return {"messages": [{"role": role, "content": content} for role, content in turns if content]}


@pytest.fixture
def scorer(tmp_path):
    """`scorer(content, output)(answer)` is the fitted metric's score of an answer to the file's first row."""

    def fit(content, output="answer: str"):
        path = tmp_path / "set.jsonl"
        path.write_text(content)
        data = read_labelled(Source(str(path)).open(), parse_signature(f"question -> {output}"))
        metric = fit_metric(data.fields.outputs, data.examples)
        return lambda answer: metric(data.examples[0], dspy.Prediction(answer=answer))["score"]

    return fit


@pytest.fixture
def optimize(cevolve, server):
    """Runs `optimize` on a model that answers case n with `answer(n)`."""

    def run(content, answer, *options, signature="question -> answer: str"):
        def reply(body):
            case = re.search(r"case (\d+)", messages_of(body)[-1][1])
            return f"<answer>{answer(int(case[1]))}</answer>" if case else "No change."

        server.reply = reply
        Path("set.jsonl").write_text(content)
        model = ("--model", "task", "--endpoint", server.url)
        done = cevolve("optimize", "set.jsonl", "--signature", signature, *model, "--calls", 40, "--json", *options)
        assert done.code == 0, done.err
        return done.json

    return run


def seed_score(result):
    return result["holdout"]["rows"][0]["score"]


@pytest.mark.parametrize("cell", [["Ana Li", "Li"], '["Ana Li", "Li"]', "['Ana Li', 'Li']"])
def test_any_listed_answer_is_right(scorer, cell):
    score = scorer(answers(cell, "Bo", ["Cy"]))
    assert [score(answer) for answer in ("Ana Li", "li.", "Bo", "Ana")] == [1, 1, 0, 0]


def test_a_model_that_gives_the_second_listed_answer_scores_in_full(optimize):
    result = optimize(answers(*[[f"Ana Li{n}", f"Li{n}"] for n in range(10)]), lambda n: f"Li{n}")
    assert seed_score(result) == 1 and "any listed answer" in result["metric"]


def test_listed_numbers_and_labels_are_converted_and_an_interval_is_one_answer(scorer):
    assert scorer(answers([3, 4], 5), "answer: int")(4) == 1
    assert scorer(answers(["A", "B"], "a"), "answer: Literal['a', 'b', 'c']")("b") == 1
    interval = scorer(answers("[0, 1]", "7"))
    assert (interval("[0, 1]"), interval("1")) == (1, 0)


def test_a_list_without_a_type_says_how_it_is_scored(check):
    found = check("set.jsonl", answers(["Ana Li", "Li"], ["Bo"]), signature="question -> answer")
    assert "If any one is right, write answer: str." in found["notes"][0]


ORDER = {"from": "Ana", "to": "Bo", "items": [{"name": "nut", "count": 2}, {"name": "bolt", "count": 5}], "note": None}


@pytest.mark.parametrize("output", ["answer", "answer: str", "answer: dict"])
def test_json_in_a_string_is_scored_field_by_field(scorer, output):
    score = scorer(answers(json.dumps(ORDER), json.dumps({**ORDER, "to": "Cy"})), output)
    assert score(ORDER) == score(f"```json\n{json.dumps(ORDER, sort_keys=True)}\n```") == 1
    assert score({**ORDER, "items": ORDER["items"][::-1]}) == 1
    assert score({**ORDER, "from": "Bo", "to": "Ana"}) == 0.5
    assert score({**ORDER, "items": [{"name": "nut", "count": 5}, {"name": "bolt", "count": 2}]}) == 0.875
    assert score({**ORDER, "extra": 1}) == 0.8
    assert score("from Ana to Bo") == 0


def test_the_items_of_a_list_are_paired_in_the_best_way(scorer):
    score = scorer(answers([{"a": 1, "b": 1}, {"a": 1, "b": 2}], [{"a": 3, "b": 3}]))
    assert score([{"a": 1, "b": 9}, {"a": 9, "b": 1}]) == 0.5


def test_json_in_a_string_is_voted_field_by_field(optimize, server):
    content = answers(*[json.dumps({"from": f"a{n}", "to": f"b{n}"}) for n in range(10)])
    result = optimize(content, lambda n: json.dumps({"from": f"b{n}", "to": f"a{n}"}))
    assert seed_score(result) == 0 and result["holdout"]["rows"][0]["failures"] == 0
    assert "with the keys from, to" in messages_of(server.log[0])[0][1]
    rule = Consensus.from_file("set-run/ensemble.json", dspy.Predict("question -> answer: dict")).aggregator
    wrong = [{"from": "a", "to": "x", "n": 1}, {"from": "x", "to": "b", "n": 1}, {"from": "a", "to": "b", "n": 0}]
    assert rule({}, [dspy.Prediction(answer=one) for one in wrong]).answer == {"from": "a", "to": "b", "n": 1}


def test_an_answer_that_is_not_json_like_the_others_is_named(check):
    found = check("set.csv", as_csv('{"a": 1}', '{"a": 2}', '{"a": 3'))
    assert "Row 4: '{\"a\": 3' in column 'label' is not a JSON object" in found["message"]


WORKING = "She sells 4 boxes of 5 eggs, and 4 * 5 = 20."


@pytest.mark.parametrize("ending", ["\n#### {}", " So $\\boxed{{{}}}$."])
@pytest.mark.parametrize("output", ["answer", "answer: str"])
def test_a_worked_solution_is_scored_on_its_final_answer(scorer, ending, output):
    score = scorer(answers(WORKING + ending.format(20), WORKING + ending.format(7)), output)
    for right in ("20", "20.0", "$20", "In all she sells 20 eggs.", "#### 20", "Hence \\boxed{20}, from 4 boxes"):
        assert score(right) == 1, right
    for right in ("#### 20\n\nCheck: 20 - 5 = 15", "#### 20 apples", "\\boxed{20 \\text{ apples}}"):
        assert score(right) == 1, right
    for wrong in (WORKING + ending.format(25), "200", "-20", "2 0.5", "", "#### 18\nNot 20", "#### 20 million"):
        assert score(wrong) == 0, wrong


@pytest.mark.parametrize(
    ("result", "right", "wrong"),
    [
        (r"\frac{1}{2}", r"$\dfrac{1}{2}$", r"\frac{3}{2}"),
        ("0.50", "1/2", "1/3"),
        (r"-\frac{2}{6}", "-1/3", "-0.333"),
        ("1,200", "1200", "1"),
        ("x + 1", "x+1", "y + 1"),
    ],
)
def test_notation_does_not_change_a_final_answer(scorer, result, right, wrong):
    score = scorer(answers(f"{WORKING} \\boxed{{{result}}}"))
    assert (score(right), score(wrong)) == (1, 0)


def test_worked_solutions_are_voted_on_their_final_answer(optimize):
    result = optimize(answers(*[f"{WORKING}\n#### {n}" for n in range(10)]), lambda n: f"I count them.\n#### {n}")
    assert seed_score(result) == 1
    rule = Consensus.from_file("set-run/ensemble.json", dspy.Predict("question -> answer")).aggregator
    texts = [f"{WORKING}\n#### 25", "Five fours.\n#### 20", "Four fives.\n#### 20"]
    assert rule({}, [dspy.Prediction(answer=text) for text in texts]).answer == texts[1]


def test_word_overlap_comes_with_a_warning(check):
    found = check("set.csv", as_csv(*[f"a long sentence about thing {n}" for n in range(4)]))
    assert "even a wrong one" in found["notes"][-1]


@pytest.mark.parametrize("other", ["Tech Support", "tech support.", "techsupport", "tech  support", "tech-support"])
def test_the_metric_and_the_vote_agree_on_what_is_equal(scorer, other):
    ballot = Consensus([Fixed("tech_support"), Fixed(other)])(question="?").ballot
    assert scorer(answers("tech_support", "sales"))(other) == (ballot.agreement == 1)
    assert ballot.agreement == 1 or other != "Tech Support"


def test_chats_give_the_input_the_output_and_the_seed(cevolve, optimize, server):
    result = optimize(lines(chat(f"case {n}", f"word{n}") for n in range(10)), lambda n: f"word{n}")
    assert seed_score(result) == 1
    assert "Answer in one word." in messages_of(server.log[0])[0][1]
    Path("new.jsonl").write_text(lines([chat([{"type": "text", "text": "case 77"}])]))
    assert cevolve("predict", "set-run", "new.jsonl").code == 0
    assert json.loads(Path("new-labelled.jsonl").read_text())["answer"] == "word77"


def test_chats_with_different_system_texts_need_it_as_an_input(check):
    content = lines([chat("a", "x", "One."), chat("b", "y", "Two.")])
    assert '--signature "system, user -> assistant"' in check("chats.jsonl", content)["message"]
    found = check("chats.jsonl", content, signature="system, user -> assistant")
    assert found["examples"][1] == {"system": "Two.", "user": "b", "assistant": "y"}


def test_a_longer_chat_is_named(check):
    long = {"messages": chat("a", "x")["messages"] + chat("b", "y", None)["messages"]}
    assert "Line 2: the chat has 2 user turns" in check("chats.jsonl", lines([chat("c", "z"), long]))["message"]


def test_nested_records_are_read_by_path(check):
    records = [{"data": {"body": "a"}, "notes": [{"Label": "x"}]}, {"data": {}, "notes": []}]
    found = check("nested.jsonl", lines(records), "--column", "text=data.body", "--column", "label=notes.0.label")
    assert found["examples"] == [{"text": "a", "label": "x"}]
    assert "Left out, with no value for text: line 2." in found["notes"]
    assert "COLUMN.KEY" in check("nested.jsonl", None)["message"]


@pytest.mark.parametrize("output", ["label", "label: list[str]"])
def test_a_cell_of_choices_is_a_list(check, output):
    found = check("export.csv", as_csv('{"choices": ["a", "b"]}', "a", '["b", "c"]'), signature=f"text -> {output}")
    assert [example["label"] for example in found["examples"]] == [["a", "b"], ["a"], ["b", "c"]]


def test_an_object_is_no_list(check):
    found = check("export.csv", as_csv('{"a": 1, "b": 2}'), signature="text -> label: list[str]")
    assert "is a JSON object, not a list" in found["message"]


def test_assertions_are_no_labels(check):
    found = check("tests.csv", as_csv("Paris", "icontains:word"))
    assert found["exit_code"] == 2
    assert "Row 3: 'icontains:word' in column 'label' is a test's assertion" in found["message"]


def test_a_metric_of_the_users_own_gets_the_cells_as_written(optimize, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("contains_code.py").write_text("def score(gold, pred): return gold.answer.split(':')[1] in pred.answer\n")
    content = answers(*[f"icontains:w{n}" for n in range(10)])
    assert seed_score(optimize(content, lambda n: f"a w{n}", "--metric", "contains_code:score")) == 1


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("end", ["", "\n"])
def test_an_unclosed_quote_in_the_last_cell_is_refused(check, separator, end):
    found = check("cut.csv", f'text,label\na,x\nb,"y{end}'.replace(",", separator))
    assert "Row 3 has a quote" in found["message"]
