from benchmarks import speed


def test_a_bare_loop_sends_the_calls_that_it_is_divided_by():
    assert speed.in_process("threaded loop", 40, 1)["rollouts"] == 40
