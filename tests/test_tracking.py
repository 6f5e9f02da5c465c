"""`MLflowCallback` against a real SQLite store."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import dspy
import pytest

from dspy_cevolve import Budget, CEvolve, ConfigError, Run
from dspy_cevolve.demo import task
from dspy_cevolve.tracking import MLflowCallback
from tests.report import pupil
from tests.report.runs import MARKUP, small_run
from tests.support.scripted import scripted_lm

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


@pytest.fixture(scope="module")
def mlflow():
    return pytest.importorskip("mlflow")


@pytest.fixture(scope="module")
def store(mlflow, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)  # artifacts go under the working folder
        yield mlflow.MlflowClient(f"sqlite:///{folder / 'mlflow.db'}")


def track(store, run, experiment="by hand", **options):
    tracker = MLflowCallback(experiment, tracking_uri=store.tracking_uri, report=False, **options)
    tracker.on_start(run.settings)
    tracker.on_end(run)
    return store.get_run(tracker.run_id)


def test_a_compile_is_logged_with_scores_spend_prompts_and_report(mlflow, store, tmp_path):
    tracker = MLflowCallback("routing", tracking_uri=store.tracking_uri, run_name="first")
    lm, (train, val, _) = scripted_lm(pupil.reply), task.splits()
    with dspy.context(lm=lm):
        optimizer = CEvolve(task.metric, budget=Budget(calls=400), callbacks=[tracker], progress=False)
        ensemble = optimizer.compile(task.program(), trainset=train, valset=val[:24])

    logged, run = store.get_run(tracker.run_id), ensemble.run
    assert (logged.info.status, logged.info.run_name) == ("FINISHED", "first")
    assert store.get_experiment(logged.info.experiment_id).name == "routing"
    assert logged.data.params["budget.calls"] == "400"
    assert logged.data.metrics["total/calls"] == len(lm.engine.requests)
    assert logged.data.metrics["metric_set/vote"] == run.scores.vote > logged.data.metrics["metric_set/seed"]
    assert len(store.get_metric_history(tracker.run_id, "child/kept")) == len(run.lineage) - 1
    steps = {point.step for point in store.get_metric_history(tracker.run_id, "best_fitness")}
    assert steps >= {step.iteration for step in run.history} != set()

    files = Path(store.download_artifacts(tracker.run_id, "", str(tmp_path)))
    first = json.loads((files / "prompts" / "member-1.json").read_text(encoding="utf-8"))
    assert list(first["instructions"].values()) == [ensemble.members[0].signature.instructions]
    assert f"scores {run.verdict.evolved.score:.1%} against" in (files / "report.html").read_text(encoding="utf-8")
    assert mlflow.active_run() is None


def test_odd_and_long_settings_are_logged_and_the_report_can_be_left_out(store):
    logged = track(store, small_run(MARKUP * 100))
    assert logged.data.params["task_description"] == (MARKUP * 100)[:500]
    assert logged.data.params["strategy_settings.max_demos"] == "8"
    assert logged.data.metrics["total/evolver/calls"] == 34
    assert {file.path for file in store.list_artifacts(logged.info.run_id)} == {"prompts", "summary.txt"}


@pytest.mark.parametrize(
    ("run", "status", "tag"),
    [(Run(), "FAILED", "error"), (replace(small_run(), stop_reason="interrupted"), "KILLED", "interrupted")],
)
def test_a_run_that_did_not_finish_is_closed_as_such(store, run, status, tag):
    logged = track(store, run)
    assert (logged.info.status, logged.data.tags["stop_reason"]) == (status, tag)


def test_inside_an_active_run_it_is_a_child_in_the_same_experiment(mlflow, store):
    mlflow.set_tracking_uri(store.tracking_uri)
    try:
        with mlflow.start_run(experiment_id=store.create_experiment("sweep")) as parent:
            logged = track(store, Run(), experiment=None)
            assert mlflow.active_run().info.run_id == parent.info.run_id
    finally:
        mlflow.set_tracking_uri(None)
    assert logged.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert logged.info.experiment_id == parent.info.experiment_id


def test_without_a_name_it_uses_the_experiment_that_mlflow_would(mlflow, store, monkeypatch):
    assert store.get_experiment(track(store, Run(), experiment=None).info.experiment_id).name == "Default"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.tracking_uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "chosen")
    assert store.get_experiment(track(store, Run(), experiment=None).info.experiment_id).name == "chosen"


def test_a_store_that_cannot_be_used_is_refused_before_the_run(store):
    with pytest.raises(ConfigError, match="tracking_uri"):
        MLflowCallback(tracking_uri="nonsense:store")
    store.delete_experiment(store.create_experiment("gone"))
    with pytest.raises(ConfigError, match="'gone' was deleted"):
        MLflowCallback("gone", tracking_uri=store.tracking_uri)


def test_without_mlflow_it_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(ConfigError, match=r"\.\[mlflow\]"):
        MLflowCallback()
