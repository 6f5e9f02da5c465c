import json
import zlib

import pytest

from benchmarks.classify import __main__ as script
from benchmarks.classify import tables, tasks
from benchmarks.classify.meter import Meter
from tests.support.scripted import scripted_lm


@pytest.mark.parametrize("name", ["ag_news", "trec", "sst5", "banking"])
def test_no_seed_trains_on_the_test_split(shared_data, name):
    first, second = (tasks.load(name, shared_data, seed, (60, 80, 300)) for seed in (0, 1))
    assert first.test == second.test
    assert first.train != second.train
    for task in (first, second):
        assert len({example.text.casefold() for example in task.train + task.val + task.test}) == 440
        assert {example.label for example in task.test} == set(task.labels)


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


def test_differences_are_paired_over_the_seeds_that_both_have():
    def run(method, seed, **correct):
        return {"task": "t", "method": method, "seed": seed, "spend": {"calls": 10}, "correct": correct}

    text = tables.render(
        [
            run("seed", 0, single="1000"),
            run("mipro", 0, single="1100"),
            run("racing", 0, single="1100", vote="1110"),
            run("racing", 1, single="1100", vote="1111"),
        ]
    )
    assert "| `Racing`, vote | 75.0, 100.0 | 87.5 (" in text
    assert "| `Racing`, vote | Seed | +62.5 (" in text
    assert "| `Racing`, vote | MIPROv2 | +25.0 (" in text
    assert ") | +62.5 ± 158.8 |" in text  # 50 and 75: a standard error of 12.5, times Student's 12.71
    assert "| GEPA | not run |" in text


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
    argv = f"--tasks ag_news --calls 90 --sizes 12 10 6 --data-dir {tmp_path} --work-dir {tmp_path} --output {output}"
    script.main(argv.split())
    runs = json.loads(output.read_text())["runs"]
    assert "| GEPA, top three under `Weighted` | " in capsys.readouterr().out
    assert [run["method"] for run in runs] == list(script.METHODS)
    assert all(len(marks) == 6 for run in runs for marks in run["correct"].values())
    assert all(run["spend"]["calls"] <= 90 for run in runs if "vote" in run["correct"])

    sent = len(model.engine.requests)
    output.unlink()
    script.main([*argv.split(), "--methods", "gepa"])
    assert json.loads(output.read_text())["runs"] == [runs[1]]
    assert len(model.engine.requests) == sent
