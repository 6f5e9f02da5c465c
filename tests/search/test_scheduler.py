"""Tasks resume in an order that does not depend on timing."""

import pytest

from dspy_cevolve.search.scheduler import Turn, drive, gather

pytestmark = pytest.mark.quick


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
