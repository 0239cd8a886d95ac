import asyncio

from tailrace.service.access import Overloaded
from tailrace.service.memory import MemoryBudget


def evicted(*requests):
    """Each request is a token and the megabytes at which it stalls. Returns the numbers of those that got 429."""

    async def hold(budget, token, megabytes):
        with budget.reservation(token) as memory:
            async with memory.evictable():
                await memory.grow(megabytes << 20)
                await asyncio.Event().wait()

    async def run():
        budget, tasks = MemoryBudget(), []
        for request in requests:
            tasks.append(asyncio.create_task(hold(budget, *request)))
            for _ in range(5):
                await asyncio.sleep(0)
        return [n for n, task in enumerate(tasks) if task.done() and isinstance(task.exception(), Overloaded)]

    return asyncio.run(run())


def test_no_token_gets_the_whole_budget():
    assert evicted(("a", 64), ("a", 64), ("a", 64), ("b", 64)) == [2]


def test_the_token_that_holds_the_most_gives_way():
    assert evicted(("a", 64), ("a", 64), ("b", 64), ("c", 30)) == [1]


def test_a_small_request_gets_past_the_stalled_ones_of_its_own_token():
    assert evicted(("a", 100), ("a", 76), ("a", 1)) == [1]
    assert evicted(*[("a", 1)] * 177) == [0]


def test_a_request_waits_for_a_commit_that_will_free_enough():
    async def run():
        budget = MemoryBudget()

        async def second():
            with budget.reservation("a") as memory:
                async with memory.evictable():
                    await memory.grow(100 << 20)

        with budget.reservation("a") as first:
            async with first.evictable():
                await first.grow(100 << 20)
            waiting = asyncio.create_task(second())
            await asyncio.sleep(0)
            assert not waiting.done()
        await waiting

    asyncio.run(run())
