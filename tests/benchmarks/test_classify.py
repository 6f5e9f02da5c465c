import json
import time
import zlib

import pytest

from benchmarks.classify import __main__ as script
from benchmarks.classify import tables, tasks
from benchmarks.classify.meter import Meter
from tests.support.scripted import scripted_lm


@pytest.mark.parametrize(("name", "classes"), [("ag_news", 4), ("trec", 6), ("sst5", 5), ("banking", 77)])
def test_no_seed_trains_on_the_test_split(shared_data, name, classes):
    first, second = (tasks.load(name, shared_data, seed, (60, 80, 300)) for seed in (0, 1))
    assert first.test == second.test
    assert first.train != second.train
    for task in (first, second):
        assert len({example.text.casefold() for example in task.train + task.val + task.test}) == 440
        assert {example.label for example in task.test} <= set(task.labels)
    assert len(first.labels) == classes


def test_tuning_never_sees_the_test_split(shared_data):
    test = {example.text for example in tasks.load("trec", shared_data, 0, (60, 80, 300)).test}
    task = tasks.load("trec", shared_data, 100, (60, 80, 100), tuning=True)
    texts = {example.text for example in task.train + task.val + task.test}
    assert len(texts) == 240 and not texts & test


def test_stored_replies_are_counted_but_not_sent_again(tmp_path):
    model = scripted_lm(lambda system, messages: "four")
    for _ in range(2):
        meter = Meter(model.engine, tmp_path / "replies.sqlite")
        lm = model.copy(engine=meter)
        assert [lm("12345678", temperature=t) for t in (0, 0, 1, 1)] == [["four"]] * 4
        assert meter.spend == {"calls": 4, "input_tokens": 8, "output_tokens": 4, "sampled_calls": 2}
        meter.close()
    assert len(model.engine.requests) == 3


def test_leads_are_paired_over_the_seeds_that_both_have_and_pooled_over_each_sets_best_baseline():
    def run(task, method, seed, correct):
        result = {"task": task, "method": method, "seed": seed, "spend": {"calls": 10}, "correct": correct}
        return {**result, "answer": {"calls": 1, "input_tokens": 20}, "confidences": "1 1 0.5 0.5"}

    text = tables.render(
        [
            run("a", "gepa", 0, "1000"),
            run("a", "mipro", 0, "1100"),
            run("a", "cevolve", 0, "1110"),
            run("a", "cevolve", 1, "1111"),
            run("b", "gepa", 0, "1111"),
            run("b", "mipro", 0, "0000"),
            run("b", "cevolve", 0, "1100"),
        ]
    )
    rows = [[cell.split(" (")[0].strip() for cell in line.strip("|").split("|")] for line in text.splitlines()]
    assert ["CEvolve", "87.5", "50.0", "68.8", "10", "20"] in rows
    assert ["MIPROv2", "+25.0", "+50.0", "+37.5"] in rows
    assert ["The best baseline of each set", "+25.0", "-50.0", "-12.5"] in rows
    assert ["Calibration error, in points", "12.5", "25.0", "18.8"] in rows


def test_every_method_runs_and_a_second_call_resumes(tmp_path, monkeypatch, capsys):
    def reply(system, messages):
        if "The label is one of" in system:
            return ["World", "Sports"][zlib.crc32(f"{system}{messages}".encode()) % 2]
        return f"Name topic {zlib.crc32(str(messages).encode())}."

    model = scripted_lm(reply)
    monkeypatch.setattr(script, "LocalLM", lambda *args, **options: model)
    (tmp_path / "classify").mkdir()
    (tmp_path / "classify" / "ag_news_test.csv").write_text("".join(f"{i % 2 + 1},title {i},\n" for i in range(40)))
    output = tmp_path / "results.json"
    argv = f"--tasks ag_news --calls 110 --sizes 12 10 6 --data-dir {tmp_path} --work-dir {tmp_path} --output {output}"
    script.main(argv.split())
    runs = json.loads(output.read_text())["runs"]
    assert "| Without evolving instructions | " in capsys.readouterr().out
    assert [run["method"] for run in runs] == list(script.METHODS)
    assert all(len(run["correct"]) == 6 for run in runs)
    assert all(run["spend"]["calls"] <= 110 for run in runs if "confidences" in run)
    by_method = {run["method"]: run for run in runs}
    wrote_more_than_labels = {
        name: by_method[name]["spend"]["output_tokens"] > by_method[name]["spend"]["calls"]
        for name in ("cevolve", "no-edits")
    }
    assert wrote_more_than_labels == {"cevolve": True, "no-edits": False}

    sent = len(model.engine.requests)
    output.unlink()
    script.main([*argv.split(), "--methods", "gepa"])
    assert json.loads(output.read_text())["runs"] == [by_method["gepa"]]
    assert len(model.engine.requests) == sent


def test_a_job_that_fails_ends_the_run_before_the_others_have_all_run(tmp_path, monkeypatch):
    started = []

    def run(*job):
        started.append(job)
        time.sleep(0.1)
        raise ConnectionError("The server is down.")

    monkeypatch.setattr(script, "LocalLM", lambda *args, **options: scripted_lm(lambda *_: ""))
    monkeypatch.setattr(script, "run", run)
    seeds = [str(seed) for seed in range(50)]
    places = f"--data-dir {tmp_path} --work-dir {tmp_path} --output {tmp_path / 'results.json'}"
    argv = f"--tasks ag_news --methods gepa --jobs 1 {places} --seeds"
    with pytest.raises(ConnectionError):
        script.main([*argv.split(), *seeds])
    assert len(started) < len(seeds)
