"""Tasks resume in an order that does not depend on timing."""

from dspy_cevolve.search.scheduler import TaskLoop, Turn, drive, gather


def test_tasks_resume_in_the_order_of_their_turns_even_when_nested():
    log = []

    async def task(name, *turns):
        for due in turns:
            await Turn(due)
            log.append(f"{name}{due}")
        return name

    async def nested():
        return await gather([task("b", 2, 5), task("c", 3)])

    async def main():
        return await gather([task("a", 4, 6), nested(), task("d", 1)])

    assert drive(main()) == ["a", ["b", "c"], "d"]
    assert log == ["d1", "b2", "c3", "a4", "b5", "a6"]


def test_a_loop_starts_tasks_as_others_make_room_for_them():
    log, queue, busy = [], [("a", 5), ("b", 2), ("c", 3), ("d", 4)], set()

    async def task(name, due):
        busy.add(name)
        await Turn(due)
        busy.remove(name)
        log.append((name, len(queue)))

    async def main():
        await TaskLoop().run(lambda: task(*queue.pop(0)) if queue and len(busy) < 2 else None)

    drive(main())
    assert log == [("b", 2), ("c", 1), ("d", 0), ("a", 0)]


def test_a_loop_carries_unfinished_tasks_into_its_next_run():
    finished, loop = [], TaskLoop()

    async def task(due):
        await Turn(due)
        finished.append(due)

    first, second = iter([task(1), task(5)]), iter([task(3), task(7)])
    drive(loop.run(lambda: next(first, None), keep_waiting=lambda: not finished))
    assert finished == [1]
    drive(loop.run(lambda: next(second, None)))
    assert finished == [1, 3, 5, 7]
