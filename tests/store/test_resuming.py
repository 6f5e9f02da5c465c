"""The same call again, a raised budget, and calls that are refused."""

import random
import shutil

import dspy
import pytest

from benchmarks.server import error
from dspy_cevolve import Budget, MetricError, ProviderError, Racing, StoreError, load_run
from dspy_cevolve.lm import backoff
from tests.support import quiz
from tests.support.clean import clean


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    with quiz.serve() as server:
        ensemble = quiz.run(server.lm(), log_dir=folder)
    return folder, ensemble


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


@pytest.fixture
def server():
    with quiz.serve() as server:
        yield server


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_finished_run_is_returned_with_no_call_and_no_write(finished, folder, server):
    before = contents(folder)
    again = quiz.run(server.lm(api_key="another", timeout=5), log_dir=folder, num_threads=64)
    assert server.requests == 0
    assert quiz.outcome(again) == quiz.outcome(finished[1]) == clean().outcome
    assert again.run.spend.calls == clean().requests.total()
    assert contents(folder) == before


def test_load_run_gives_the_run_that_compile_returned(finished):
    loaded, run = load_run(finished[0]), finished[1].run
    for name in ("settings", "scores", "members", "lineage", "history", "migrations", "cases", "notes", "aggregator"):
        assert getattr(loaded, name) == getattr(run, name)
    assert loaded.spend_by_role == run.spend_by_role
    assert quiz.outcome(loaded.ensemble(quiz.program())) == quiz.outcome(finished[1])


def test_a_lower_budget_returns_the_finished_run(folder, server):
    assert quiz.outcome(quiz.run(server.lm(), Budget(rollouts=50), log_dir=folder)) == clean().outcome
    assert server.requests == 0


@pytest.mark.parametrize("strategy", ["racing", "paper"])
def test_a_raised_budget_continues_and_pays_for_nothing_twice(strategy, server, tmp_path):
    first = quiz.run(server.lm(), Budget(calls=120), strategy=strategy, log_dir=tmp_path).run
    paid = server.requests
    second = quiz.run(server.lm(), Budget(calls=300), strategy=strategy, log_dir=tmp_path)
    assert paid + 60 < server.requests == second.run.spend.calls <= 300
    assert {count for request, count in quiz.requests(server).items() if '"model": "task"' in request} == {1}
    assert [birth.id for birth in second.run.lineage[: len(first.lineage)]] == [birth.id for birth in first.lineage]
    assert len(second.run.lineage) > len(first.lineage)
    third = quiz.run(server.lm(), Budget(calls=300), strategy=strategy, log_dir=tmp_path)
    assert (server.requests, quiz.outcome(third)) == (second.run.spend.calls, quiz.outcome(second))


def test_another_cap_that_is_already_used_up_changes_nothing(folder, server):
    swapped = quiz.run(server.lm(), Budget(calls=clean().requests.total()), log_dir=folder)
    assert (server.requests, quiz.outcome(swapped)) == (0, clean().outcome)


def test_a_smaller_auto_bounds_a_run_that_began_with_a_larger_plan(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "dspy_cevolve.session.preflight.auto_rollouts", lambda level, *sizes: {"light": 60, "heavy": 900}[level]
    )
    with quiz.serve(fault=lambda n, body: error(401, "invalid_api_key") if n == 20 else None) as server:
        with pytest.raises(ProviderError):
            quiz.run(server.lm(), Budget(), auto="heavy", log_dir=tmp_path)
        run = quiz.run(server.lm(), Budget(), auto="light", log_dir=tmp_path).run
    assert (run.stop_reason, run.spend.rollouts <= 60) == ("budget", True)


def test_an_estimate_does_not_fix_the_settings(server, tmp_path):
    quiz.run(server.lm(), log_dir=tmp_path, action="estimate", strategy=Racing(max_demos=1), num_islands=5)
    assert quiz.outcome(quiz.run(server.lm(), log_dir=tmp_path)) == clean().outcome
    assert quiz.requests(server) == clean().requests


def test_a_plan_that_retries_shortened_is_retraced_for_free(tmp_path, monkeypatch):
    monkeypatch.setattr(backoff, "FIRST_WAIT", 0.002)
    with quiz.serve(fault=lambda n, body: error(429, "busy") if n < 100 and n % 3 == 0 else None) as server:
        first = quiz.run(server.lm(), Budget(calls=170), log_dir=tmp_path).run
        assert first.stop_reason == "budget"
        del server.log[:]
        second = quiz.run(server.lm(), Budget(calls=171), log_dir=tmp_path).run
    assert [birth.id for birth in second.lineage[: len(first.lineage)]] == [birth.id for birth in first.lineage]
    assert second.history[: len(first.history)] == first.history
    assert server.requests == second.spend.calls <= 171


def test_a_rollout_that_was_half_done_does_not_pay_for_its_first_half_again(tmp_path):
    class Twice(dspy.Module):
        def __init__(self):
            self.first, self.second = quiz.program(), dspy.Predict("question, draft -> answer")

        def forward(self, question):
            return self.second(question=question, draft=self.first(question=question).answer)

    with quiz.serve(fault=lambda n, body: error(401, "invalid_api_key") if n == 5 else None) as server:
        with pytest.raises(ProviderError):
            quiz.run(server.lm(), student=Twice(), num_threads=1, log_dir=tmp_path)
        quiz.run(server.lm(), student=Twice(), log_dir=tmp_path, action="estimate")
    assert server.stats().served == 2 * 8


def instructed(text):
    return dspy.Predict(dspy.Signature("question -> answer", text))


OTHER_RUNS = {
    "training data": lambda s: {"trainset": quiz.examples(101, 12)},
    "validation data": lambda s: {"valset": quiz.VAL[:-1]},
    "signatures": lambda s: {"student": dspy.Predict(quiz.program().signature.append("why", dspy.OutputField()))},
    "seed instructions": lambda s: {"student": instructed("Answer well.")},
    r"task model \(stored .*openai/task.*given .*openai/other": lambda s: {"lm": s.lm("other")},
    "task model options": lambda s: {"lm": s.lm(temperature=0.3)},
    "evolver model": lambda s: {"evolver_lm": s.lm("other")},
    "strategy": lambda s: {"strategy": Racing(max_demos=1)},
    "aggregator": lambda s: {"aggregator": "medoid"},
    r"seed \(stored 0, given 1\)": lambda s: {"seed": 1},
    "num_islands": lambda s: {"num_islands": 5},
    "run_tag": lambda s: {"run_tag": "new metric"},
}


@pytest.mark.parametrize("named", OTHER_RUNS)
def test_another_run_is_refused_by_name_and_nothing_is_overwritten(named, folder, server):
    before = contents(folder)
    with pytest.raises(StoreError, match=f"differs in: .*{named}"):
        quiz.run(**{"lm": server.lm(), "log_dir": folder, **OTHER_RUNS[named](server)})
    assert (server.requests, contents(folder)) == (0, before)


def test_another_adapter_is_refused(folder, server):
    with dspy.context(adapter=dspy.JSONAdapter()), pytest.raises(StoreError, match=r"XMLAdapter.*JSONAdapter"):
        quiz.run(server.lm(), log_dir=folder)


def test_an_edited_metric_resumes_only_if_it_gives_the_stored_scores(folder, server):
    before = contents(folder)
    with pytest.raises(StoreError, match="differs in: the code of the metric"):
        quiz.run(server.lm(), log_dir=folder, metric=lambda example, prediction: prediction.answer == "A")
    assert contents(folder) == before
    same = quiz.run(server.lm(), log_dir=folder, metric=lambda example, prediction: example.answer == prediction.answer)
    assert (server.requests, quiz.outcome(same)) == (0, clean().outcome)


def test_an_edited_program_resumes_only_if_it_asks_and_scores_as_it_did(server, tmp_path):
    class Program(dspy.Module):
        def __init__(self):
            self.step = quiz.program()

        def forward(self, question):
            return self.step(question=question)

    class Reworded(Program):
        def forward(self, question):
            return self.step(question=f"{question}")

    class AsksMore(Program):
        def forward(self, question):
            return self.step(question=f"Please: {question}")

    class Spoils(Program):
        def forward(self, question):
            return self.step(question=question).copy(answer="")

    def run(kind):
        return quiz.run(server.lm(), Budget(rollouts=40), student=kind(), log_dir=tmp_path).run

    first = run(Program)
    for kind in (AsksMore, Spoils):
        with pytest.raises(StoreError, match="differs in: the code of the program"):
            run(kind)
    assert (run(Reworded).scores, server.requests) == (first.scores, first.spend.calls)


def test_a_metric_whose_scores_vary_can_be_edited_with_a_warning(server, tmp_path, caplog):
    draw = random.Random(0).random

    def run(metric):
        return quiz.run(server.lm(), Budget(rollouts=40), metric=metric, log_dir=tmp_path).run

    first = run(lambda example, prediction: draw() < 0.8)
    again = run(lambda gold, prediction: draw() < 0.8)
    assert (again.scores, server.requests) == (first.scores, first.spend.calls)
    assert "could not be tested" in caplog.text


def test_an_edited_metric_is_tested_on_answers_that_have_no_json_form(server, tmp_path):
    class Opaque(dspy.Module):
        def __init__(self):
            self.step = quiz.program()

        def forward(self, question):
            return self.step(question=question).copy(handle=object())

    def run(metric):
        return quiz.run(server.lm(), Budget(rollouts=40), student=Opaque(), metric=metric, log_dir=tmp_path).run

    first = run(quiz.metric)
    with pytest.raises(StoreError, match="differs in: the code of the metric"):
        run(lambda example, prediction: example.answer != prediction.answer)
    assert run(lambda example, prediction: example.answer == prediction.answer).scores == first.scores


def test_the_scores_of_an_estimate_are_not_kept_for_another_metric(server, tmp_path):
    quiz.run(server.lm(), log_dir=tmp_path, action="estimate", metric=lambda example, prediction: 1)
    assert quiz.outcome(quiz.run(server.lm(), log_dir=tmp_path)) == clean().outcome
    assert quiz.requests(server) == clean().requests


def test_a_call_that_got_no_result_can_be_mended_in_any_way(tmp_path):
    with quiz.serve(fault=lambda n, body: error(404, "model_not_found") if body["model"] == "tsak" else None) as server:
        with pytest.raises(ProviderError):
            quiz.run(server.lm("tsak"), Budget(rollouts=5000), log_dir=tmp_path)
        assert quiz.outcome(quiz.run(server.lm(), log_dir=tmp_path)) == clean().outcome


@pytest.mark.parametrize("action", ["compile", "estimate"])
def test_a_mended_metric_scores_the_replies_that_were_paid_for(action, server, tmp_path):
    with pytest.raises(MetricError):
        quiz.run(server.lm(), metric=lambda example, prediction: 1 / 0, log_dir=tmp_path, action=action)
    assert quiz.outcome(quiz.run(server.lm(), log_dir=tmp_path)) == clean().outcome
    assert quiz.requests(server) == clean().requests


def test_an_error_in_the_middle_of_the_search_is_reported_as_itself(server, tmp_path):
    def metric(example, prediction):
        return None if server.requests > 16 else quiz.metric(example, prediction)

    with pytest.raises(MetricError, match="returned None"):
        quiz.run(server.lm(), metric=metric, log_dir=tmp_path, strategy="paper", num_threads=1)
    assert quiz.outcome(quiz.run(server.lm(), log_dir=tmp_path, strategy="paper")) == clean("paper").outcome
    assert quiz.requests(server) == clean("paper").requests


@pytest.mark.parametrize("given_in", ["api_key", "extra_headers", "environment"])
def test_no_key_is_in_any_file_even_if_the_server_repeats_it(given_in, tmp_path, monkeypatch):
    key = "k3y-0123456789abcdef"
    options = {"api_key": {"api_key": key}, "extra_headers": {"extra_headers": {"Authorization": f"Bearer {key}"}}}
    if given_in == "environment":
        monkeypatch.setenv("OPENAI_API_KEY", key)

    def echo(n, body):
        return error(400, "bad_request", f"Rejected for {key}") if quiz.number_of(body) == 3 else None

    with quiz.serve(fault=echo) as server:
        lm, student = server.lm(**options.get(given_in, {})), quiz.program()
        student.set_lm(lm)
        ensemble = quiz.run(
            server.lm(),
            Budget(rollouts=17),
            student=student,
            log_dir=tmp_path,
            strategy="paper",
            valset=quiz.examples(0, 8),
        )
    ensemble.save(tmp_path / "ensemble.json")
    assert "Rejected for [key]" in ensemble.run.summary()
    assert not [name for name, data in contents(tmp_path).items() if key.encode() in data]
