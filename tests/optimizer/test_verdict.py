"""`compile(testset=)` and `run.verdict`: what is judged, what it costs, and what is then served."""

import json
import os
import re
import signal
from statistics import fmean

import dspy
import pytest

from dspy_cevolve import Budget, CEvolve, Consensus, Interrupted, Paper, StoreError, load_run
from dspy_cevolve.demo import task
from tests.support.topics import QUESTION, Bench, accuracy, answer, exact, examples, gold, instructions, seed_program

TEST = examples(40, start=2000)


def compile_with(bench, testset=TEST, program=None, *, metric=exact, data=None, estimate=False, **options):
    options = {"strategy": Paper(3, 1), "budget": Budget(calls=800), "num_threads": 2, "progress": False, **options}
    trainset, valset = data or (examples(16), examples(16, start=100))
    with dspy.context(lm=bench.task):
        optimizer = CEvolve(metric, evolver_lm=bench.evolver, **options)
        step = optimizer.estimate if estimate else optimizer.compile
        return step(program or seed_program(), trainset=trainset, valset=valset, testset=testset)


def is_test(text):
    return any(int(number) >= 500 for _, number in QUESTION.findall(text))


def shifted(system, messages):
    """On the test examples, the seed's instruction is always right, and any longer one only about ants."""
    topic, number = QUESTION.findall(messages[-1])[-1]
    if not is_test(messages[-1]):
        return answer(system, messages)
    return f"<answer>{gold(topic, number) if system.count('Know') == 1 or topic == 'ants' else 'no idea'}</answer>"


def prompts(ensemble):
    return [(one.signature.instructions, [dict(demo) for demo in one.demos]) for one in ensemble.predictors()]


def test_the_verdict_is_what_the_ensemble_scores_on_examples_that_the_search_never_saw(tmp_path):
    bench = Bench()
    ensemble = compile_with(bench, log_dir=tmp_path)
    run, verdict = ensemble.run, ensemble.run.verdict
    asked = [is_test(messages[-1]) for _, messages in bench.task.engine.requests]
    assert asked == sorted(asked) and not any(map(is_test, bench.requests))
    assert run.spend.calls == bench.calls and run.test_spend.calls == sum(asked) == 40 * (1 + len(set(run.members)))

    score = accuracy(ensemble, bench.task)
    assert (verdict.deploy, verdict.basis, verdict.examples, verdict.proven) == ("evolved", "test", 40, True)
    assert (verdict.seed.score, verdict.deployed.score, verdict.gain) == (0.25, score, pytest.approx(score - 0.25))
    assert verdict.deployed.tokens > verdict.seed.tokens and verdict.seed.calls == 1
    assert str(verdict).startswith("Deploy") and str(verdict) in run.summary()
    assert ensemble.calibration.examples >= 40
    assert load_run(tmp_path).verdict == verdict


def test_a_gain_on_validation_that_the_test_set_reverses_returns_the_seed(tmp_path):
    bench = Bench(shifted)
    ensemble = compile_with(bench, log_dir=tmp_path)
    run, verdict = ensemble.run, ensemble.run.verdict
    assert run.scores.vote > run.scores.seed
    assert (verdict.deploy, verdict.seed.score, verdict.gain_interval[1] < 0) == ("seed", 1, True)
    assert "Keep the seed" in run.summary()

    again = Bench(shifted)
    for served in (ensemble, load_run(tmp_path).ensemble(seed_program()), compile_with(again, log_dir=tmp_path)):
        assert list(map(instructions, served.members)) == [instructions(seed_program())]
        assert served.threshold(0.8) == served.run.threshold(0.8) is not None
        assert str(served.prompts()) == str(served.run.prompts())
    assert again.calls == 0
    evolved = load_run(tmp_path).ensemble(seed_program(), evolved=True)
    assert evolved.calibration and evolved.members[0].signature.instructions.count("Know") > 1


def test_the_seed_of_a_run_from_an_ensemble_is_that_whole_ensemble():
    def model(system, messages):
        topic, number = QUESTION.findall(messages[-1])[-1]
        if is_test(messages[-1]):
            return f"<answer>{gold(topic, number) if system.count('Know') == 1 else 'no idea'}</answer>"
        return answer(system, messages)

    texts = [f"{opening} Know ants." for opening in ("Answer.", "Reply.", "Say it.")]
    start = Consensus([dspy.Predict(dspy.Signature("question -> answer", text)) for text in texts])
    ensemble = compile_with(Bench(model), program=start)
    assert ensemble.run.verdict.deploy == "seed" and ensemble.run.verdict.seed.calls > 1
    assert prompts(ensemble) == prompts(start)


def test_without_a_test_set_the_verdict_says_that_it_is_optimistic():
    run = compile_with(Bench(), None).run
    assert (run.verdict.basis, run.verdict.proven, run.holdout) == ("validation", False, None)
    assert run.verdict.evolved.score == run.scores.vote
    assert "optimistic" in str(run.verdict) and run.verdict.headline.startswith("Test")


def test_without_a_test_set_racings_verdict_rests_on_examples_that_chose_nothing():
    bench = Bench()
    ensemble = compile_with(bench, None, data=(examples(120), examples(40, start=200)), strategy="racing")
    verdict = ensemble.run.verdict
    assert (verdict.basis, verdict.proven, verdict.headline.split()[0]) == ("fresh", True, "Deploy")
    assert verdict.deployed.score == pytest.approx(accuracy(ensemble, bench.task), abs=0.1)
    assert "fresh examples" in str(verdict) and "optimistic" not in str(verdict)


def test_a_classifier_is_not_judged_on_rows_that_it_was_fitted_on():
    train, val, test = task.splits()
    bench = Bench(lambda system, messages: "<label>billing</label>", lambda system, messages: "")
    ensemble = compile_with(bench, None, task.program(), metric=task.metric, data=(train, val), strategy="racing")
    with dspy.context(lm=bench.task):
        truth = fmean(ensemble(text=example.text).label == example.label for example in test)
    verdict = ensemble.run.verdict
    assert (verdict.deploy, verdict.evolved_name) == ("evolved", "the seed with its fitted rule")
    assert verdict.seed.score < 0.4 < verdict.evolved.score < 0.9 and verdict.evolved.score < truth + 0.15


def test_copies_do_not_narrow_the_interval():
    few, copied = (compile_with(Bench(), TEST[:4] * times).run.verdict for times in (1, 15))
    assert (copied.examples, copied.different_inputs) == (60, 4) and "4 different inputs" in str(copied)
    assert copied.gain_interval == pytest.approx(few.gain_interval)


@pytest.mark.parametrize("cap", [{"calls": 300}, {"rollouts": 300}, {"tokens": 60_000}])
def test_the_test_examples_are_paid_for_within_the_cap(cap):
    bench = Bench(max_tokens=200)
    bench.task.kwargs["max_tokens"] = 20
    run = compile_with(bench, examples(400, start=2000), strategy="racing", budget=Budget(**cap)).run
    ((name, amount),) = cap.items()
    assert 0.9 * amount < getattr(run.spend, name) <= amount and run.spend.calls == bench.calls
    assert run.verdict.basis == "test" and run.verdict.gain > 0 and run.stop_reason != "interrupted"
    assert f"covered {run.verdict.examples} of the 400" in run.summary()


def test_a_handful_of_a_large_test_set_overrules_nothing(tmp_path):
    bench = Bench(shifted)
    spent = compile_with(bench, None, log_dir=tmp_path).run.spend.calls
    run = compile_with(bench, budget=Budget(calls=spent + 8), log_dir=tmp_path).run
    assert (run.verdict.deploy, run.verdict.basis, bench.calls) == ("evolved", "validation", spent + 8)
    assert "of the 40 held-out examples, too few to judge by" in run.summary()


def test_ctrl_c_among_the_test_examples_resumes_to_the_same_verdict(tmp_path):
    def interrupting(system, messages):
        if "number 505" in messages[-1] and not stopped:
            stopped.append(os.kill(os.getpid(), signal.SIGINT))
        return answer(system, messages)

    stopped, whole, bench = [], compile_with(Bench()).run, Bench(interrupting)
    with pytest.raises(Interrupted) as stop:
        compile_with(bench, log_dir=tmp_path)
    assert stop.value.ensemble.run.verdict.optimistic
    run = compile_with(bench, log_dir=tmp_path).run
    assert run.verdict == whole.verdict and run.spend.calls == bench.calls <= whole.spend.calls + 2


def test_a_raised_budget_counts_the_first_verdict_and_makes_another(tmp_path):
    bench, options = Bench(), {"strategy": "racing", "log_dir": tmp_path}
    first = compile_with(bench, budget=Budget(calls=200), **options).run
    second = compile_with(bench, budget=Budget(calls=700), **options).run
    assert first.verdict.examples < second.verdict.examples == 40
    assert second.spend.calls == bench.calls <= 700
    assert compile_with(bench, budget=Budget(calls=700), **options).run.verdict == second.verdict
    assert second.spend.calls == bench.calls


def test_a_test_set_can_be_added_to_a_finished_run_but_not_changed(tmp_path):
    bench = Bench()
    searched = compile_with(bench, None, log_dir=tmp_path).run
    run = compile_with(bench, log_dir=tmp_path).run
    assert (run.members, run.verdict.basis) == (searched.members, "test")
    assert run.spend.calls - run.test_spend.calls == searched.spend.calls
    with pytest.raises(StoreError, match="test data"):
        compile_with(bench, TEST[:20], log_dir=tmp_path)


def test_the_estimate_includes_the_test_examples():
    without, with_test = (compile_with(Bench(), rows, estimate=True, budget=None) for rows in (None, TEST))
    assert with_test.calls - without.calls == with_test.test.calls == 4 * 40


def labelled(start, count, **columns):
    rows = [{name: make(n) for name, make in columns.items()} for n in range(start, start + count)]
    return [dspy.Example(text=f"Record {start + n}", **row).with_inputs("text") for n, row in enumerate(rows)]


def constant_run(reply, signature, metric, columns, **options):
    data = labelled(0, 22, **columns), labelled(110, 33, **columns)
    bench = Bench(lambda system, messages: reply, lambda system, messages: "")
    test = labelled(220, 44, **columns)
    return compile_with(bench, test, dspy.Predict(signature), metric=metric, data=data, **options).run


@pytest.mark.parametrize(("objective", "score"), [("mean", 40 / 44), ("macro_f1", 40 / 84), ("balanced_accuracy", 0.5)])
def test_a_model_that_always_says_no_is_shown_beside_the_constant_answer(objective, score):
    columns = {"label": lambda n: "no" if n % 11 else "yes"}
    run = constant_run(
        "<label>no</label>", "text -> label", lambda g, p: g.label == p.label, columns, objective=objective
    )
    verdict = run.verdict
    assert (verdict.seed.score, verdict.constant_score) == pytest.approx((score, score))
    assert (verdict.objective, verdict.never_found) == (objective, {"yes": 4})
    assert "no better than a constant answer" in run.summary() and 'Never found: "yes" (0 of 4)' in run.summary()


def test_finding_nothing_in_lists_that_are_mostly_empty_is_shown_to_be_a_constant_answer():
    names = ("people", "places", "firms")
    columns = {name: lambda n, at=at: [str(n)] * (n % 4 == at) for at, name in enumerate(names)}

    def metric(example, prediction):
        return sum(example[name] == prediction[name] for name in names) / 3

    signature = "text -> " + ", ".join(f"{name}: list[str]" for name in names)
    verdict = constant_run("".join(f"<{name}>[]</{name}>" for name in names), signature, metric, columns).verdict
    assert verdict.seed.score == verdict.constant_score == pytest.approx(0.75)
    assert verdict.constant_answer == "people: [], places: [], firms: []"


def test_a_judge_is_not_paid_to_grade_constant_answers():
    def model(system, messages):
        return "<right>true</right>" if "<right>" in system else answer(system, messages)

    def judged(example, prediction):
        return dspy.Predict("given -> right: bool")(given=prediction.answer).right and exact(example, prediction)

    assert compile_with(Bench(model), metric=judged, budget=Budget(calls=1500)).run.verdict.constant_score is None


@pytest.mark.parametrize("repeat_tools", [False, True])
def test_an_agent_refunds_once_for_each_answer_unless_its_tools_may_repeat(repeat_tools):
    refunds = []

    def refund(order: str) -> str:
        """Pays the money back."""
        refunds.append(order)
        return "paid"

    def agent(system, messages):
        topic, number = QUESTION.findall(" ".join(messages))[-1]
        knows = topic != "dogs" and f"Miss {topic}." not in system
        name, key, value = "submit", "answer", gold(topic, number) if knows else re.findall(r"Miss \w+", system)[0]
        if len(messages) == 1:
            name, key, value = "refund", "order", number
        return json.dumps({"next_thought": "", "tool_calls": {"tool_calls": [{"name": name, "args": {key: value}}]}})

    signatures = [dspy.Signature("question -> answer", f"Miss {topic}.") for topic in ("ants", "bees", "cats")]
    start = Consensus([dspy.ReAct(signature, tools=[refund]) for signature in signatures])
    bench = Bench(agent, lambda system, messages: "")
    data = examples(4), examples(12, start=100)
    with dspy.context(adapter=dspy.JSONAdapter(), lm=bench.task):
        ensemble = compile_with(bench, None, start, data=data, strategy=Paper(1, 0), repeat_tools=repeat_tools)
        refunds.clear()
        ensemble(**examples(1)[0].inputs())
    assert len(refunds) == len(ensemble.members) == (3 if repeat_tools else 1)


def test_a_recompiled_ensemble_loads_with_its_demos_once_and_its_serving_settings(tmp_path):
    program = seed_program()
    program.demos = examples(1, start=900)
    start = compile_with(Bench(), None, program)
    start.lazy, start.timeout = True, 30
    returned = compile_with(Bench(), None, start, log_dir=tmp_path)
    loaded = load_run(tmp_path).ensemble(program)
    assert prompts(loaded) == prompts(returned) and all(len(demos) == 1 for _, demos in prompts(loaded))
    assert loaded.calibration.dump() == returned.calibration.dump()
    assert (loaded.lazy, loaded.timeout) == (returned.lazy, returned.timeout) == (True, 30)
