"""One type for each output column: the model is told what it is scored on, and a right model scores in full."""

import json
import re
from pathlib import Path

import dspy
import pytest

from benchmarks.server import messages_of
from dspy_cevolve import ConfigError, Consensus
from dspy_cevolve.cli.data.fields import parse_signature
from dspy_cevolve.cli.data.labelled import read_labelled
from dspy_cevolve.cli.data.read import Source
from dspy_cevolve.cli.task.metrics import fit_metric
from dspy_cevolve.cli.task.predict_config import read_config
from dspy_cevolve.cli.task.programs import choose_fields, signature_program
from dspy_cevolve.local import PlainAdapter
from dspy_cevolve.program.metric import Metric

pytestmark = pytest.mark.quick
SAMPLES = Path(__file__).parent / "samples"


def jsonl(rows):
    """A row that is not a dict of outputs is the cell of `answer`."""
    records = [row.outputs if isinstance(row, Row) else {"answer": row} for row in rows]
    return "".join(json.dumps({"text": f"case {n}", **record}) + "\n" for n, record in enumerate(records))


class Row:
    def __init__(self, **outputs):
        self.outputs = outputs


class Task:
    def __init__(self, data, costs):
        self.data, self.notes, self.field = data, " ".join(data.notes), data.fields.outputs[0]
        self.metric = fit_metric(data.fields.outputs, data.examples, costs)
        self.answers = [example[self.field.name] for example in data.examples]

    def score(self, row, answer=None, **outputs):
        example = dspy.Example(self.data.examples[row])
        prediction = dspy.Prediction(outputs or {"answer": answer})
        return Metric(self.metric, self.metric.score_range).grade(example, prediction).score

    def prompt(self, adapter=dspy.XMLAdapter):
        signature = signature_program(self.data.fields).signature
        return str(adapter().format(signature, [], {"text": "?"}))


@pytest.fixture
def task(tmp_path):
    def read(rows, outputs="answer", costs=(), **options):
        (tmp_path / "rows.jsonl").write_text(jsonl(rows))
        table = Source(str(tmp_path / "rows.jsonl")).open()
        return Task(read_labelled(table, parse_signature(f"text -> {outputs}"), **options), costs)

    return read


@pytest.fixture
def optimize(cevolve, server, monkeypatch):
    """Runs `optimize` on a model that answers case n with `answer(n)`, and gives the seed's held-out score."""
    monkeypatch.setattr("dspy_cevolve.cli.commands.optimize._why_no_report", lambda folder: "No report.")

    def run(rows, answer, *options, outputs="answer"):
        def reply(body):
            case = re.search(r"case (\d+)", messages_of(body)[-1][1])
            if not case or body["model"] == "writer":
                return "No change."
            value = answer(int(case[1]))
            return "<answer />" if value is None else f"<answer>{value}</answer>"

        server.reply = reply
        Path("rows.jsonl").write_text(jsonl(rows))
        model = ("--model", "task", "--evolver", "writer", "--endpoint", server.url, "--calls", 90)
        done = cevolve("optimize", "rows.jsonl", "--signature", f"text -> {outputs}", *model, "--json", *options)
        assert done.code == 0, done.err
        return done.json["holdout"]["rows"][0]["score"]

    return run


def test_one_outlier_does_not_move_the_scale_of_a_float(task):
    plain, spoilt = (task([*range(10, 101), *extra], "answer: float") for extra in ([], [999999]))
    assert plain.score(0, 19) == spoilt.score(0, 19) == pytest.approx(0.9)
    assert {spoilt.score(row, 500) for row in range(92)} == {0}


def test_a_float_that_is_mostly_zero_keeps_its_scale(task):
    assert task([0] * 50 + [20, 40, 60, 100], "answer: float").score(0, 10) == pytest.approx(0.9)


@pytest.mark.parametrize("adapter", [dspy.XMLAdapter, PlainAdapter])
def test_the_model_is_told_150_labels(task, adapter):
    labels = [f"intent_{n:03}" for n in range(150)]
    prompt = task(labels * 3).prompt(adapter)
    assert all(label in prompt for label in labels)


def test_many_answers_with_a_long_tail_stay_free_and_the_doubt_is_named(task):
    found = task([f"city {n}" for n in range(150)] + ["Paris"] * 150)
    assert "city" not in found.prompt()
    assert "151 different values" in found.notes and "Literal[" in found.notes


def test_rows_that_repeat_do_not_make_their_answers_labels(check):
    content = "text,label\n" + "".join(f"question {n}{end},answer {n}\n" for n in range(20) for end in ".?! ")
    assert check("rows.csv", content)["labels"] == {}


TAGS = ["ask_duration", "gone_missing", "new_code", "say_yes", "fee_query"]
TAGGED = [[tag for bit, tag in enumerate(TAGS) if n >> bit & 1] for n in range(1, 32)]


@pytest.mark.parametrize("adapter", [dspy.XMLAdapter, PlainAdapter])
@pytest.mark.parametrize("outputs", ["answer", "answer: list[str]"])
def test_the_model_is_told_the_tags(task, outputs, adapter):
    prompt = task(TAGGED, outputs).prompt(adapter)
    assert all(tag in prompt for tag in TAGS)


def test_items_that_do_not_recur_are_not_given_away(task):
    assert "Name" not in task([[f"Name{n}", f"Name{n // 8}"] for n in range(40)]).prompt()


@pytest.mark.parametrize("mark", [", ", ";", " | "])
def test_joined_tags_are_scored_one_by_one(task, mark):
    found = task([mark.join(tags) for tags in TAGGED])
    assert found.answers == TAGGED and found.field.tags == tuple(sorted(TAGS))
    assert found.score(2, ["Gone missing", "ask_duration"]) == 1
    assert found.score(2, ["ask_duration"]) == pytest.approx(2 / 3)
    assert "write answer: str" in found.notes


@pytest.mark.parametrize(
    ("cells", "doubt"),
    [
        (["Yes, sure", "No, thanks", "Maybe"], False),
        (["Paris, France", "Lyon, France", "Rome, Italy"], True),
        (["1", "1,5", "2", "2,5", "3", "3,5"], True),
    ],
)
def test_labels_with_commas_stay_whole(task, cells, doubt):
    found = task(cells * 4)
    assert set(found.field.labels) == set(cells)
    assert ("write answer: list[str]" in found.notes) == doubt


def test_the_model_is_told_the_keys_and_labels_inside_objects(task):
    rows = [[{"kind": ["guests", "date"][n % 2], "place": {"firstChar": n, "word": f"w{n}"}}] for n in range(20)]
    found = task(rows)
    assert found.field.description == (
        "A JSON list of objects with the keys kind (one of: date; guests), place (object with the keys firstChar, word)"
    )
    assert found.field.description in found.prompt()


def test_keys_that_are_the_answer_are_not_given_away(task):
    found = task([{f"Name{n}": ["PER", "LOC"][n % 2]} for n in range(20)])
    assert "Name" not in found.prompt() and "LOC; PER" in found.prompt()


SPANS = [[[0, 9, "PERSON"], [15, 19, "PLACE"]][: n % 3] for n in range(20)]


@pytest.mark.parametrize("write", [list, json.dumps])
def test_a_list_of_spans_counts_each_span_as_a_whole(task, write):
    found = task([write(spans) for spans in SPANS])
    assert "[<number>, <number>, <one of: PERSON; PLACE>]" in found.prompt()
    assert found.score(2, SPANS[2][::-1]) == 1
    assert found.score(2, [[9, 0, "PERSON"], [15, 19, "PLACE"]]) == 0.5


@pytest.mark.parametrize("rows", [SPANS, TAGGED, [[n, n + 50] for n in range(20)]], ids=["spans", "tags", "numbers"])
def test_a_model_that_gives_the_files_lists_scores_in_full(optimize, rows):
    assert optimize(rows, lambda n: json.dumps(rows[n])) == 1


TURNS = [Row(intent=["book", "cancel"][n % 2], **({} if n % 3 else {"dates": [f"May {n}"]})) for n in range(12)]


@pytest.mark.parametrize(("output", "nothing"), [("dates", []), ("dates: list[str]", []), ("dates: str | None", None)])
def test_a_blank_list_or_optional_output_is_kept(task, output, nothing):
    found = task(TURNS, f"{output}, intent")
    assert len(found.answers) == 12 and found.answers[1] == nothing
    assert found.score(1, dates=nothing, intent="cancel") == 1
    assert found.score(1, dates=["May 1"], intent="cancel") == 0.5


@pytest.mark.parametrize("output", ["answer", "answer: int"])
def test_other_blanks_are_left_out_with_advice_that_keeps_them(task, output):
    cells = ["1", "2", "", None] * 3
    found = task(cells, output)
    kept = task(cells, re.search(r'"(.*)" in --signature', found.notes)[1])
    assert (len(found.answers), len(kept.answers), kept.answers.count(None)) == (6, 12, 6)
    assert kept.field.annotation == found.field.annotation


def test_the_model_is_told_that_an_optional_text_may_be_empty(task):
    found = task(["May 1", None], "answer: str | None")
    assert "Empty if there is nothing" in found.prompt(PlainAdapter)
    assert (found.score(1, ""), found.score(0, "")) == (1, 0)


@pytest.mark.parametrize("cell", [{"choices": ["a", "b"]}, '{"a": 1}', '["a", "b"]', [[0, 4, "PER"]]])
def test_a_metric_of_the_users_own_gets_json_as_the_file_has_it(task, cell):
    assert task([cell] * 3, interpret=False).answers == [cell] * 3


def test_a_model_that_rightly_finds_nothing_scores_in_full(optimize):
    cells = ["red", "blue", None] * 8
    assert optimize(cells, cells.__getitem__, outputs="answer: Optional") == 1


def test_finding_nothing_earns_nothing_where_there_is_something_to_find(task):
    names = ["people", "places", "firms", "events"]
    rows = [Row(**{name: [f"{name} {n}"] * (n % 5 == i) for i, name in enumerate(names)}) for n in range(10)]
    found = task(rows, ", ".join(names))
    assert [found.score(row, **{name: [] for name in names}) for row in range(5)] == [0, 0, 0, 0, 1]


def test_labels_that_are_equal_as_numbers_stay_different(optimize, task):
    assert task([["3.1"], ["3.10"]] * 3).score(0, ["3.10"]) == 0
    assert 0.25 <= optimize(["3.1", "3.10"] * 30, lambda n: "3.1") <= 0.75


def test_a_label_counts_in_any_spelling(task):
    found = task(["Money_back_late", "pin_reset", "Pin reset", "pin_reset"] * 2)
    assert found.field.labels == ("Money_back_late", "pin_reset")
    assert [found.score(0, "money_back_late"), found.score(1, "pin reset"), found.score(0, "pin reset")] == [1, 1, 0]


@pytest.mark.parametrize(
    ("before", "cells", "after"),
    [
        ("Literal['Billing', 'sales']", ["billing", "legal", "hr"], "Literal['Billing', 'sales', 'hr', 'legal']"),
        ("list[Literal['a', 'b']]", ["A, c", "c"], "list[Literal['a', 'b', 'c']]"),
        ("Optional[Literal['a', 'b']]", ["a", ""], "Optional[Literal['a', 'b']]"),
        ("float", ["1", "2"], "float"),
    ],
)
def test_an_output_keeps_the_type_and_labels_of_an_earlier_search(task, before, cells, after):
    assert str(task(cells, earlier=parse_signature(f"text -> answer: {before}")).field) == f"answer: {after}"


def test_labels_that_the_user_lists_replace_the_earlier_ones_with_a_note(task):
    found = task(["a", "b"], "answer: Literal['a', 'b']", earlier=parse_signature("text -> answer: Literal['a', 'z']"))
    assert found.field.labels == ("a", "b") and "drops the labels z" in found.notes


def test_a_missed_class_costs_what_the_user_says(task):
    found = task(["fraud", "fine", "late"] * 2, costs=[("Fraud", 20)])
    assert [found.score(0, "fraud"), found.score(0, "fine"), found.score(1, "fraud")] == [1, 0, 0.95]
    assert found.metric.score_range == (-20, 0)
    assert task(["yes", "no"], "answer: bool", costs=[("yes", 4)]).score(1, True) == 0.75


@pytest.mark.parametrize(
    ("outputs", "cost", "message"),
    [
        ("answer", ("frod", 20), "'frod', which is not a class. The classes are fine, fraud."),
        ("answer: str", ("fraud", 20), "needs an output that is one label"),
    ],
)
def test_a_cost_that_cannot_apply_is_refused(task, outputs, cost, message):
    with pytest.raises(ConfigError, match=message):
        task(["fraud", "fine"], outputs, costs=[cost])


@pytest.mark.parametrize(
    "kind", ["int", "list", "list[float]", "Literal['a]', \"b'\", -1]", "list[Literal['a', 'b']]", "Optional[dict]"]
)
def test_a_signature_is_written_and_read_as_dspy_reads_it(kind):
    text = f"text -> answer: {kind}"
    fields, program = parse_signature(text), dspy.Predict(text)
    assert str(fields) == text and choose_fields(None, program) == fields
    ours, theirs = (dspy.XMLAdapter().format(one.signature, [], {}) for one in (signature_program(fields), program))
    assert ours == theirs


@pytest.mark.parametrize(
    ("version", "signature"),
    [
        (1, "text -> label: Literal['account', 'billing', 'shipping']"),
        (2, "text -> tags: list[Literal['late', 'lost']], team: Optional[Literal['billing', 'shipping']]"),
    ],
)
def test_each_saved_version_gives_the_prompts_of_its_signature(tmp_path, version, signature):
    path = tmp_path / "ensemble.json"
    path.write_text((SAMPLES / f"ensemble-v{version}.json").read_text().replace("PORT", "8000"))
    fields = read_config(path).fields
    assert str(fields) == signature
    ours, plain = (Consensus.from_file(path, one) for one in (signature_program(fields), dspy.Predict(signature)))
    assert [prompt.messages for prompt in ours.prompts()] == [prompt.messages for prompt in plain.prompts()]


def test_a_model_that_spells_the_labels_its_own_way_scores_in_full(optimize):
    spoken = ["money_back_late", "pin reset", "True"]
    assert optimize(["Money_back_late", "pin_reset", "true"] * 8, lambda n: spoken[n % 3]) == 1


def test_an_update_keeps_the_classes_that_its_rows_lack(optimize):
    optimize(["a", "b", "c"] * 6, lambda n: "abc"[n % 3], "--run-dir", "old")
    optimize(["a", "d"] * 20, lambda n: "ad"[n % 2], "--run-dir", "new", "--start-from", "old")
    assert read_config(Path("new/ensemble.json")).fields.outputs[0].labels == ("a", "b", "c", "d")


def test_an_unknown_class_to_miss_is_named_before_any_call(cevolve, server):
    Path("rows.jsonl").write_text(jsonl(["fraud", "fine"] * 10))
    model = ("--model", "task", "--endpoint", server.url)
    done = cevolve("optimize", "rows.jsonl", "--signature", "text -> answer", *model, "--miss-cost", "frod=20")
    assert (done.code, server.requests) == (2, 0)
    assert "'frod', which is not a class" in done.err
