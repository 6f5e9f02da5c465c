"""Programs and data that would waste a run, or be changed by it."""

import copy
import dataclasses
import threading
from collections import Counter

import dspy
import pydantic
import pytest

from dspy_cevolve import Budget, CEvolve, ConfigError, Consensus, Paper, Racing
from dspy_cevolve.program.invoke import own_copy
from dspy_cevolve.session.preflight import auto_rollouts
from tests.support.topics import QUESTION, Bench, accuracy, answer, exact, examples, instructions, seed_program


class Popping(dspy.Module):
    def __init__(self):
        self.solve, self.seen = seed_program(), []

    def forward(self, question, notes):
        self.seen.append((list(notes["todo"]), notes["index"]))
        notes["todo"].pop()
        notes["todo"].append("changed")
        return self.solve(question=question)


def test_each_rollout_and_each_member_gets_its_own_copy_of_plain_data(tmp_path):
    index, program, bench = threading.Event(), Popping(), Bench()
    data = [one.copy(notes={"todo": ["a"], "index": index}).with_inputs("question", "notes") for one in examples(24)]
    bench.compile(program, trainset=data, strategy=Paper(1, 0), log_dir=tmp_path)
    with dspy.context(lm=bench.task):
        Consensus([program, program, program])(**data[0].inputs())
    assert all(todo == ["a"] and shared is index for todo, shared in program.seen)
    assert all(one.notes["todo"] == ["a"] for one in data)
    again = Bench()
    again.compile(program, trainset=data, strategy=Paper(1, 0), log_dir=tmp_path)
    assert again.calls == 0


class Cart(pydantic.BaseModel):
    items: list[str]


@dataclasses.dataclass(frozen=True, slots=True)
class Order:
    cart: Cart
    tags: tuple[set[str], ...]
    history: dspy.History
    example: dspy.Example


def test_records_are_copied_all_the_way_down():
    order = Order(Cart(items=["a"]), ({"x"},), dspy.History(messages=[{"turn": 1}]), dspy.Example(words=["a"]))
    before, clone = copy.deepcopy(order), own_copy(order)
    assert clone == order
    clone.cart.items.clear()
    clone.tags[0].clear()
    clone.history.messages[0].clear()
    clone.example.words.clear()
    assert order == before


class Routed(dspy.Module):
    """`solve` answers, unless `skip` says otherwise; `spare` is used as `use` says."""

    def __init__(self, use=lambda spare, question: None, skip=lambda question: False):
        self.solve, self.spare, self.use, self.skip = seed_program(), seed_program(), use, skip

    def forward(self, question):
        self.use(self.spare, question)
        return dspy.Prediction(answer="no idea") if self.skip(question) else self.solve(question=question)


def with_another_signature(spare, question):
    spare(question=question, signature=dspy.Signature("question -> answer", "Something else."))


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (Routed(), "spare was not seen to run"),
        (Routed(with_another_signature), "spare was always called with another signature="),
    ],
)
def test_an_unused_predictor_is_named_at_the_start_and_costs_no_edit(program, message, caplog):
    said = []

    def evolver(system, messages):
        said.append(message in caplog.text)
        return f"<new_instruction>Know ants. Remark {len(said)}.</new_instruction>"

    run = Bench(evolver=evolver).compile(program, strategy=Paper(2, 0)).run
    assert said and all(said)
    assert message in run.summary()
    assert {birth.instructions["spare"] for birth in run.lineage} == {instructions(program)["spare"]}


def test_a_program_that_no_edit_could_change_is_refused():
    bench = Bench()
    with pytest.raises(ConfigError, match=r"solve was not seen to run.*spare was always called with another"):
        bench.compile(Routed(with_another_signature, skip=lambda question: True), trainset=examples(300))
    assert (bench.calls, bench.requests) == (48, [])


def test_a_predictor_that_is_seldom_called_is_not_refused():
    asked = []

    def skip(question):
        asked.append(question)
        return question in asked[:10]

    run = Bench().compile(Routed(skip=skip), frozen=["spare"], strategy=Paper(1, 0), num_threads=1).run
    assert len(run.lineage) > 1
    assert "not seen" not in run.summary()


@pytest.mark.parametrize("kind", [dspy.Predict, dspy.ChainOfThought])
def test_demos_leave_out_an_input_that_every_example_carries(kind):
    def needs_a_demo(system, messages):
        return answer(f"{system} Know bees." if len(messages) > 1 else system, messages)

    policy = "Refunds take ten days. " * 220
    data = [one.copy(policy=policy).with_inputs("policy", "question") for one in examples(48)]
    bench = Bench(needs_a_demo, lambda system, messages: "No.")
    program = kind(dspy.Signature("policy, question -> answer", "Know ants."))
    ensemble = bench.compile(program, trainset=data, strategy=Racing(classifier=False))
    assert ensemble.members[0].predictors()[0].demos
    assert {"".join(messages).count(policy.strip()) for _, messages in bench.task.engine.requests} == {1}


@pytest.mark.parametrize("strategy", [Racing(max_demos=0), Paper()])
def test_a_budget_that_is_small_for_the_data_runs_on_a_stratified_part(strategy):
    bench = Bench()
    run = bench.compile(trainset=examples(5_000), budget=Budget(calls=600), strategy=strategy).run
    assert bench.calls <= 600
    assert run.scores.vote > run.scores.seed
    topics = Counter(QUESTION.search(case.inputs)[1] for case in run.cases)
    assert len(topics) == 4 and max(topics.values()) - min(topics.values()) <= 4


def test_the_default_budget_stops_growing_with_the_data():
    assert (
        auto_rollouts("light", 1, 100, 3) < auto_rollouts("light", 1, 3_333, 3) == auto_rollouts("light", 1, 10**6, 3)
    )
    assert auto_rollouts("light", 1, 3_333, 3) < 2_000


def test_better_together_can_pass_a_teacher():
    bench = Bench()
    student, teacher = seed_program(), seed_program()
    student.set_lm(bench.task)
    teacher.set_lm(bench.task)
    optimizer = CEvolve(exact, evolver_lm=bench.evolver, budget=Budget(rollouts=400), progress=False)
    result = dspy.BetterTogether(exact, p=optimizer).compile(
        student, trainset=examples(16), valset=examples(16, start=100), teacher=teacher, strategy="p", num_threads=1
    )
    assert isinstance(result, Consensus)
    assert accuracy(result, bench.task) > accuracy(student, bench.task)


def test_the_optimizer_keeps_its_arguments_as_attributes_and_reads_them_at_compile():
    bench = Bench()
    optimizer = CEvolve(exact, evolver_lm=bench.evolver, strategy=Paper(1, 0), guidance="Be terse.", progress=False)
    assert (optimizer.metric, optimizer.guidance, optimizer.budget) == (exact, "Be terse.", None)
    optimizer.num_islands = 1
    with dspy.context(lm=bench.task):
        assert optimizer.compile(seed_program(), trainset=examples(12)).run.settings["num_islands"] == 1
        optimizer.num_islands = 0
        with pytest.raises(ConfigError, match="num_islands"):
            optimizer.compile(seed_program(), trainset=examples(12))
