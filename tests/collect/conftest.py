import pytest

from tailrace.collect import job
from tailrace.collect.local.pool import ProcessPool
from tests.collect.site import Site


@pytest.fixture
def site(tailrace):
    return Site(tailrace)


class SharedPool(ProcessPool):
    def close(self):
        """The worker outlives each run."""


@pytest.fixture(scope="module")
def shared_worker():
    """Let a file's `site.run` calls share one worker process, since starting a worker takes most of a small run."""
    shared = SharedPool(1 << 30, 1)

    def pool_for(memory, workers):
        return shared if (memory, workers) == (shared.worker_bytes, shared.size) else ProcessPool(memory, workers)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "ProcessPool", pool_for)
        yield
    ProcessPool.close(shared)
