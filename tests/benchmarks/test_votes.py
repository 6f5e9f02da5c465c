import gzip
import json
import random

import numpy as np
import pytest

from benchmarks.votes.__main__ import main
from benchmarks.votes.draws import Draw, Served
from benchmarks.votes.measure import calibration_error


def recorded(accuracy, labels, count=140):
    rng = random.Random(0)
    golds = [str(rng.randrange(labels)) for _ in range(count)]

    def answer(gold):
        return gold if rng.random() < accuracy else rng.choice([None, "0", str(rng.randrange(labels))])

    return [
        {"id": n, "gold": gold, "predictions": {name: answer(gold) for name in "abcd"}} for n, gold in enumerate(golds)
    ]


@pytest.mark.parametrize("labels", [3, 200])
def test_one_call_for_each_pattern_gives_what_a_call_for_each_row_gives(labels):
    draw = Draw(recorded(0.6, labels), random.Random(0), held_out=40)
    served = draw.serve(lazy=True)
    predictions = [draw.ensemble(row=row) for row in draw.held_out]
    assert served.confidence.tolist() == [one.ballot.confidence for one in predictions]
    assert served.right.tolist() == [
        one.answer == row["gold"] for one, row in zip(predictions, draw.rows[100:], strict=True)
    ]


def test_calibration_error_weighs_each_bin_by_its_rows():
    served = Served(np.array([1, 0, 1, 1]), np.array([0.95, 0.95, 0.95, 0.55]), np.ones(4))
    assert calibration_error([served]) == pytest.approx(0.75 * (0.95 - 2 / 3) + 0.25 * 0.45)


def test_the_command_writes_every_table(tmp_path, capsys):
    (tmp_path / "responses").mkdir()
    weak = recorded(0.6, 3)
    perfect = [{**row, "predictions": {"a": row["gold"]}} for row in weak]
    for name, rows in {"made_smollm3_gpt35": weak, "made_smollm3_gpt4": perfect}.items():
        text = "\n".join(map(json.dumps, rows))
        (tmp_path / "responses" / f"{name}.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    main(["--data-dir", str(tmp_path), "--sets", "*gpt35", "--draws", "2", "--out", str(tmp_path / "votes.json")])
    means = json.loads((tmp_path / "votes.json").read_text())["sets"]["made_smollm3_gpt35"]["means"]
    assert means["weighted"][0] < means["below 0.9: accuracy"][0] <= means["stronger"][0] == 1
    assert capsys.readouterr().out.count("| Set") == 4
