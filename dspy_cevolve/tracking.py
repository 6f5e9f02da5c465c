"""Runs in MLflow."""

import json
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ._util.extras import require
from .callbacks import Progress, ProgressCallback
from .errors import ConfigError
from .report import write_report
from .spend import Spend
from .store.record import Birth, RunRecord

_MAX_PARAM = 500  # characters; what every MLflow store accepts
_STATUS = {None: "FAILED", "interrupted": "KILLED"}


class MLflowCallback(ProgressCallback):
    """Logs each `compile` as one MLflow run: settings, scores, spend, the members' prompts and the report.

        tracker = MLflowCallback("triage", tracking_uri="sqlite:///mlflow.db")
        CEvolve(metric, callbacks=[tracker]).compile(program, trainset=train)
        tracker.run_id

    `experiment` and `tracking_uri` default to MLflow's own settings. Inside `mlflow.start_run()` the run is a child of
    the active one. The report quotes your examples; `report=False` leaves it out.
    """

    def __init__(
        self,
        experiment: str | None = None,
        *,
        tracking_uri: str | None = None,
        run_name: str | None = None,
        report: bool = True,
    ) -> None:
        # An error in an event is only logged, so whatever can be wrong is tried here, before anything is spent.
        mlflow = require("mlflow", "mlflow")
        if report:
            for module in ("jinja2", "matplotlib"):
                require(module, "report")
        try:
            self._client = mlflow.MlflowClient(tracking_uri)
            self._experiment_id = None if experiment is None else self._open_experiment(experiment)
            self._client.search_experiments(max_results=1)
        except Exception as error:
            raise ConfigError(f"MLflow cannot be used; check `tracking_uri` and `experiment`: {error}") from error
        self._own_store = tracking_uri not in (None, mlflow.get_tracking_uri())
        self._run_name, self._report = run_name, report
        self._children = 0
        self.run_id: str | None = None

    def on_start(self, settings: dict[str, Any]) -> None:
        mlflow = require("mlflow", "mlflow")
        self.run_id, self._children = None, 0
        parent = None if self._own_store else mlflow.active_run()
        experiment_id = self._experiment_id or (parent.info.experiment_id if parent else self._default_experiment())
        tags = {"mlflow.parentRunId": parent.info.run_id} if parent else {}
        self.run_id = self._client.create_run(experiment_id, tags=tags, run_name=self._run_name).info.run_id
        params = [mlflow.entities.Param(name, value) for name, value in _params(settings)]
        self._client.log_batch(self.run_id, params=params)

    def on_child(self, child: Birth) -> None:
        self._children += 1
        names = ("score", "estimate", "examples", "kept")
        self._log({f"child/{name}": getattr(child, name) for name in names}, self._children)

    def on_iteration(self, progress: Progress) -> None:
        self._log({"best_fitness": progress.best_score, **_amounts("spend", progress.spend)}, progress.iteration)

    def on_end(self, run: RunRecord) -> None:
        if self.run_id is None:
            return
        try:
            self._log_result(run)
            self._log_artifacts(run)
        finally:
            self._client.set_terminated(self.run_id, _STATUS.get(run.stop_reason, "FINISHED"))

    def _open_experiment(self, name: str) -> str:
        found = self._client.get_experiment_by_name(name)
        if found and found.lifecycle_stage != "active":
            raise ValueError(f"the experiment {name!r} was deleted; restore it or choose another name")
        return found.experiment_id if found else self._client.create_experiment(name)

    def _default_experiment(self) -> str:
        if self._own_store:
            return self._open_experiment("Default")
        # MLflow has no public way to ask which experiment `set_experiment` or the environment chose.
        return require("mlflow.tracking.fluent", "mlflow")._get_experiment_id()

    def _log(self, values: Mapping[str, float | None], step: int = 0) -> None:
        if self.run_id is None:
            return
        metric, now = require("mlflow.entities", "mlflow").Metric, int(time.time() * 1000)
        metrics = [metric(name, float(value), now, step) for name, value in values.items() if value is not None]
        self._client.log_batch(self.run_id, metrics=metrics)

    def _log_result(self, run: RunRecord) -> None:
        values = {"failures": float(run.failures), **_amounts("total", run.spend)}
        for role, spend in run.spend_by_role.items():
            values |= {f"total/{role}/{name}": getattr(spend, name) for name in ("calls", "tokens", "dollars")}
        if scores := run.scores:
            values |= {f"metric_set/{name}": getattr(scores, name) for name in ("seed", "best_member", "vote")}
        if verdict := run.verdict:
            values |= {"verdict/score": verdict.deployed.score, "verdict/gain": verdict.gain}
            self._client.set_tag(self.run_id, "deploy", verdict.deploy)
            self._client.set_tag(self.run_id, "verdict_basis", verdict.basis)
        self._log(values)
        self._client.set_tag(self.run_id, "stop_reason", run.stop_reason or "error")

    def _log_artifacts(self, run: RunRecord) -> None:
        births = {birth.id: birth for birth in run.lineage}
        prompts = {"seed": run.lineage[0]} if run.lineage else {}
        prompts |= {f"member-{seat}": births[name] for seat, name in enumerate(run.members, 1) if name in births}
        files = {"summary.txt": run.summary()}
        for name, birth in prompts.items():
            content = {"instructions": birth.instructions, "demos": birth.demos}
            content |= {"nearest": birth.nearest} if birth.nearest else {}
            files[f"prompts/{name}.json"] = json.dumps(content, indent=2, ensure_ascii=False)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "prompts").mkdir()
            for name, text in files.items():
                Path(folder, name).write_text(text, encoding="utf-8", errors="replace")
            self._client.log_artifacts(self.run_id, folder)
            if self._report:
                self._client.log_artifact(self.run_id, str(write_report(run, Path(folder, "report.html"))))


def _params(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, Mapping) and name != "prices":  # model names are not valid parameter names
            yield from _params(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", str(value)[:_MAX_PARAM]


def _amounts(prefix: str, spend: Spend) -> dict[str, float]:
    return {f"{prefix}/{name}": amount for name, amount in asdict(spend).items()}
