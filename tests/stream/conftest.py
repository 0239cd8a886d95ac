import asyncio

import pytest

from tailrace.stream.engine.pool import WorkerPool
from tests.stream.rig import Rig


@pytest.fixture(scope="module")
def rig():
    with asyncio.Runner() as runner:
        pool = WorkerPool(3)
        yield Rig(runner, pool)
        runner.run(pool.__aexit__())
