import asyncio

import pytest

from tailrace.runner.pool import Pool
from tests.stream.rig import Rig


@pytest.fixture(scope="module")
def rig():
    with asyncio.Runner() as runner:
        pool = Pool(3)
        yield Rig(runner, pool)
        runner.run(pool.__aexit__())
