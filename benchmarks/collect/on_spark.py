"""What collect costs on Spark: processor time over all of its processes, and the bytes that its shuffles write."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.harness import Contender


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    shuffled_bytes: float

    def beyond(self, smaller: "Cost", millions: float) -> str:
        """What each million more has added."""
        _, cpu, shuffled = ((ours - theirs) / millions for ours, theirs in zip(self, smaller, strict=True))
        return f"{cpu:.2f} CPU s, {shuffled / 1e6:.0f} MB shuffled"

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} CPU s, {self.shuffled_bytes / 1e6:.0f} MB shuffled"


def cost_on_spark(contender: Contender) -> Cost:
    if contender.prepare:
        contender.prepare()
    with tempfile.TemporaryDirectory() as logs:
        settings = {"enabled": "true", "dir": Path(logs).as_uri(), "compress": "false", "rolling.enabled": "false"}
        command = [*contender.command, *(f"--conf=spark.eventLog.{key}={value}" for key, value in settings.items())]
        start = time.perf_counter()
        process = psutil.Popen(command, env=os.environ | dict(contender.env), stdout=subprocess.DEVNULL)
        cpu_seconds = _cpu_seconds_until_exit(process)
        if process.returncode:
            sys.exit(f"{contender.name} exited with {process.returncode}")
        return Cost(time.perf_counter() - start, cpu_seconds, _shuffled_bytes(next(Path(logs).glob("[!.]*"))))


def _cpu_seconds_until_exit(process: psutil.Popen) -> float:
    """Nobody waits for Spark's Python workers, so the system would leave them out of the command's own count."""
    seen = {}
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for each in [process, *process.children(recursive=True)]:
                seen[each.pid] = sum(each.cpu_times()[:2])
        time.sleep(0.1)
    return sum(seen.values())


def _shuffled_bytes(event_log: Path) -> int:
    with event_log.open() as events:
        tasks = filter(None, (json.loads(line).get("Task Metrics") for line in events))
        return sum(task["Shuffle Write Metrics"]["Shuffle Bytes Written"] for task in tasks)
