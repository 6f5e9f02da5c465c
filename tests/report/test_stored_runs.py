"""Reports of real searches, read from their folders."""

import dspy
import pytest

from dspy_cevolve import Budget, CEvolve, ConfigError, ProgressCallback, Racing, load_run
from dspy_cevolve.demo import task
from tests.optimizer.test_verdict import compile_with, shifted
from tests.report import pupil
from tests.report.reading import read_report
from tests.support.scripted import scripted_lm
from tests.support.topics import Bench


class Onlooker(ProgressCallback):
    def __init__(self, folder):
        self.folder, self.live = folder, None

    def on_iteration(self, progress):
        self.live = load_run(self.folder)


@pytest.mark.parametrize("strategy", [Racing(classifier=False), "paper"], ids=["racing", "paper"])
def test_a_stored_run_has_a_report_while_live_and_when_finished(tmp_path, monkeypatch, strategy):
    folder, (train, val, _) = tmp_path / "run", task.splits()
    lm, onlooker = scripted_lm(pupil.reply), Onlooker(folder)
    options = {"budget": Budget(calls=350), "log_dir": folder, "callbacks": [onlooker], "progress": False}
    with dspy.context(lm=lm):
        ensemble = CEvolve(task.metric, strategy=strategy, **options).compile(
            task.program(), trainset=train, valset=val[:20]
        )
        calls = len(lm.engine.requests)
        chose = [one for one in val if f"text: {one.text}" in {case.inputs for case in ensemble.run.cases}]
        right = sum(ensemble(text=example.text).label == example.label for example in chose)

    assert "still going" in read_report(onlooker.live, tmp_path).all("header")[0].text
    page = read_report(load_run(folder), tmp_path)
    assert page.get("validation-scores").rows[-1][1] == f"{right / len(chose):.1%}"
    assert page.get("spend").rows[-1][:2] == ["Total", str(calls)]
    added = page.get("members").all("ins")[0].text
    assert added.startswith("Mind kind") and added in " ".join(ensemble.members[0].signature.instructions.split())
    assert "<example" in page["lineage"]

    # The page's messages are those that the model got, and its code loads the ensemble.
    system = page.get("members").all("details")[0].all("pre")[0].raw
    assert system in [sent for sent, *_ in lm.engine.requests]
    names = {"ensemble": ensemble, "program": task.program()}
    monkeypatch.chdir(tmp_path)
    exec(page.get("load").all("pre")[0].raw, names)
    assert names["ensemble"] is not ensemble and str(names["ensemble"].prompts()) == str(ensemble.prompts())

    last = ensemble.run.history[-3:]
    births = {birth.id: birth for birth in ensemble.run.lineage}
    group = ensemble.run.ensemble(task.program(), iteration=last[0].iteration)
    fittest = [births[step.individual] for step in sorted(last, key=lambda step: -step.fitness)]
    assert [one.signature.instructions for one in group.members] == [one.instructions["self"] for one in fittest]
    start = ensemble.run.ensemble(task.program(), iteration=0)
    assert {one.signature.instructions for one in start.members} == {task.Route.instructions}
    with pytest.raises(ConfigError, match="iteration must be from 0 to"):
        ensemble.run.ensemble(task.program(), iteration=1000)


def test_the_report_follows_a_verdict_for_the_seed(tmp_path):
    bench = Bench(shifted)
    ensemble = compile_with(bench, log_dir=tmp_path)
    page = read_report(load_run(tmp_path), tmp_path)
    assert page.all("h1")[0].text == ensemble.run.verdict.headline == "Keep the seed"
    assert (
        "clearly worse" in page["gain"] and "evolved=True" in page["evolved"] and "Always answering" in page["cautions"]
    )
    assert [row.all("th")[0].text for row in page.all("tr") if row.attributes.get("class") == "recommended"] == ["Seed"]
    assert "For the seed, on 40 held-out examples. 0 answers fall short" in page["errors"]
    assert page.get("thresholds").rows[0][1] == str(ensemble.threshold(0.7))
    assert page.get("spend").rows[-1][:2] == ["Total", str(bench.calls)]
