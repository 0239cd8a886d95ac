"""Each limit in docs/limits.md, tried where a missing one would run out of memory or time."""

import resource

import pytest

from tests.support import Tailrace


class Capped(Tailrace):
    memory = 1 << 30

    def cap(self):
        """For each process. Processor time, unlike the clock's, does not depend on how busy the machine is."""
        resource.setrlimit(resource.RLIMIT_DATA, (self.memory, self.memory))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    def __call__(self, *args, **options):
        return super().__call__(*args, preexec_fn=self.cap, **options)

    def start(self, *args, **options):
        return super().start(*args, preexec_fn=self.cap, **options)


@pytest.fixture
def tailrace(tmp_path, monkeypatch):
    monkeypatch.setenv("POLARS_MAX_THREADS", "2")  # each thread's stack counts against the cap
    command = Capped(tmp_path)
    yield command
    command.stop_all()
