"""The benchmark of a cheap model before a dear one."""

import pytest

from benchmarks.cascade.__main__ import PAIR, RECORDED, lines
from benchmarks.cascade.data import hosted, live, read
from benchmarks.cascade.measure import compiled, curve


def test_the_prices_give_the_recorded_dollars(shared_data):
    recorded = [
        [row["answers"][name]["dollars"] for name in PAIR] for row in read(shared_data / "hosted/mmlu.jsonl.gz")
    ]
    assert hosted(shared_data, "mmlu", PAIR).dollars.tolist() == [pytest.approx(row, rel=0.01) for row in recorded]


def test_on_mmlu_compile_beats_sending_inputs_on_at_random_at_about_the_limit(shared_data):
    result = compiled(shared_data, PAIR, 0.55, [1000, 1001])
    assert result["members"] == [PAIR, PAIR] and result["costs"] == pytest.approx([0.55, 0.55], abs=0.1)
    assert result["over_random"][0] > 2


def test_a_higher_limit_buys_a_higher_score():
    result = curve(live(RECORDED), (0.25, 0.85), 150, [1000, 1001])
    low, high = result["limits"].values()
    assert max(low["costs"]) < min(high["costs"]) and low["score"][0] < high["score"][0]
    assert [line.split(" | ")[0] for line in lines("trec", result)] == ["| trec 0.25", "| trec 0.85"]
