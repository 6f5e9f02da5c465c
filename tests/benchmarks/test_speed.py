import pytest

from benchmarks import speed
from benchmarks.search.recorded import Recorded


def test_lazy_runs_counts_the_third_member_only_where_the_first_two_differ():
    rows = [{"gold": "1", "predictions": {"a": "1", "b": str(min(1, n % 4)), "c": "0"}} for n in range(500)]
    world = Recorded(rows, 0)
    differ = sum(world.answer(world.instructions[1], question) == "0" for question in world.test[:50])
    figures = speed.lazy_runs(world, 50)
    assert figures["member_runs"] == pytest.approx(2 + differ / 50)
    assert figures["answers_changed"] == 0


@pytest.mark.parametrize("method", ["loop", "threaded loop"])
def test_a_bare_loop_sends_the_calls_that_it_is_divided_by(method):
    assert speed.in_process(method, 40, 1)["rollouts"] == 40
