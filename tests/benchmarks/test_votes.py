import gzip
import json
import random

import dspy
import numpy as np
import pytest

from benchmarks.votes.__main__ import main
from benchmarks.votes.draws import Draw, replayed
from benchmarks.votes.measure import calibration_error, threshold_outcome
from dspy_cevolve import Consensus


def recorded(labels, count):
    rng = random.Random(0)
    golds = [str(rng.randrange(labels)) for _ in range(count)]

    def answer(gold):
        return gold if rng.random() < 0.6 else rng.choice([None, "0", str(rng.randrange(labels))])

    return [
        {"id": n, "gold": gold, "predictions": {name: answer(gold) for name in "abcd"}} for n, gold in enumerate(golds)
    ]


class Replay(dspy.Module):
    def __init__(self, rows, source):
        super().__init__()
        self.answers = [row["predictions"][source] for row in rows]

    def forward(self, row):
        return dspy.Prediction(answer=self.answers[row])


@pytest.mark.parametrize(("labels", "stop_at"), [(3, None), (3, 0.7), (200, 1.0)])
def test_a_draw_gives_what_the_ensemble_gives_row_by_row(labels, stop_at):
    draw = Draw(recorded(labels, 140), random.Random(0), held_out=40)
    examples = [dspy.Example(row=n, answer=row["gold"]).with_inputs("row") for n, row in enumerate(draw.rows)]
    ensemble = Consensus([Replay(draw.rows, source) for source in draw.sources], "weighted")
    ensemble.calibrate(examples[:100], lambda example, one: example.answer == one.answer, num_threads=1)
    ensemble.stop_at = stop_at
    predictions = [ensemble(row=row) for row in range(100, 140)]
    served = replayed(draw.calibrate(), draw.held_out()).served(stop_at)
    assert served.confidences.tolist() == [one.ballot.confidence for one in predictions]
    assert served.asked.tolist() == [sum(vote.status != "skipped" for vote in one.ballot.votes) for one in predictions]
    assert served.rights.tolist() == [a.answer == b.answer for a, b in zip(predictions, examples[100:], strict=True)]


def test_rows_that_chose_the_members_are_no_evidence_beside_fresh_ones():
    draw = Draw(recorded(3, 200), random.Random(0), held_out=500)
    assert (draw.calibrate(fresh=60).examples, len(draw.held_out(fresh=60).answers)) == (60, 40)


def test_calibration_error_weighs_each_bin_by_its_rows():
    error = calibration_error(np.array([0.95, 0.95, 0.95, 0.55]), np.array([1, 0, 1, 1]))
    assert error == pytest.approx(0.75 * (0.95 - 2 / 3) + 0.25 * 0.45)


@pytest.mark.parametrize(
    ("threshold", "accepted", "failed", "clearly"), [(0.9, 0.5, 0, 0), (0.8, 0.6, 1, 0), (0.5, 1, 1, 1), (1, 0, 1, 0)]
)
def test_any_shortfall_on_held_out_rows_counts_as_a_failure(threshold, accepted, failed, clearly):
    confidences, rights = np.repeat([0.9, 0.8, 0.5], [10, 2, 8]), np.repeat([1.0, 0.0], 10)
    expected = {"exists": 1, "found": 1, "accepted": accepted, "failed": failed, "clearly failed": clearly}
    assert threshold_outcome(threshold, 0.9, confidences, rights) == expected


def test_the_command_writes_every_table(tmp_path, capsys):
    def write(name, text):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(gzip.compress(text.encode()))

    write("responses/made_smollm3.jsonl.gz", "\n".join(map(json.dumps, recorded(3, 250))))
    pairs = [[f"{label} weather {n}", label] for n in range(60) for label in ("wet", "dry")]
    guesses = {name: {"logp": np.log(np.random.default_rng(0).dirichlet([1, 1], 120)).tolist()} for name in "abc"}
    task = {"labels": ["wet", "dry"], "train": pairs[:20], "rows": pairs, "answers": {"guessing": guesses}}
    write("probabilities/made.json.gz", json.dumps(task))
    main(["--data-dir", str(tmp_path), "--draws", "2", "--pool-draws", "2", "--out", str(tmp_path / "votes.json")])
    results = json.loads((tmp_path / "votes.json").read_text())
    assert results["sets"]["made_smollm3"]["means"]["over best single"][0] > 0
    pools = results["pools"]["made"]["guessing"]
    assert pools["One prompt: accuracy"][0] < 0.7 < 0.95 < pools["Classifier: accuracy"][0]
    assert capsys.readouterr().out.count("\n\n") == 3
