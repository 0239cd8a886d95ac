"""The service: durable ingest beside a bare handler, and how fast the bucket list answers under load."""

import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import urllib3

from benchmarks.harness import TAILRACE, WORK, Bench, Contender, generated
from benchmarks.stream import make_events

HERE = Path(__file__).parent
SCRATCH = WORK / "service"
ENV = os.environ | {"TAILRACE_HOME": str(SCRATCH / "home")}
ENRICH = {"script": "function enrich(record) { record.seen = true; }"}
EVENTS = 100_000


def run(bench: Bench) -> None:
    events = generated(f"even-{EVENTS}.jsonl", lambda path: make_events.write(make_events.even(EVENTS), path))
    for connections in (1, 8):
        ingest(bench, events, connections)
    list_latency(bench, events)


def ingest(bench: Bench, events: Path, connections: int) -> None:
    rounds, copy = max(round(20 * bench.scale), 1), SCRATCH / "copy.jsonl"
    token = set_up({"events": {"description": "posted"}})
    peer = [sys.executable, HERE / "peer_uvicorn.py", copy]
    with (
        listening([TAILRACE, "serve", SCRATCH / "buckets", "--listen"], ":") as (ours, _),
        listening(peer) as (bare, _),
    ):

        def contender(name: str, port: int, reading: list, target: float | None = None) -> Contender:
            command = [sys.executable, HERE / "post.py", events, str(port), token, str(connections), str(rounds)]
            return Contender(name, command, lambda: checksum(reading), target=target)

        bench.compare(
            f"service: {EVENTS * rounds:,} records posted in batches of 1,000, {connections} at a time",
            contender("tailrace serve", ours, [TAILRACE, "cat", "/events"]),
            contender("uvicorn, append and sync", bare, ["cat", copy], 0.5),
        )


def list_latency(bench: Bench, events: Path) -> None:
    count, seconds = max(round(500 * bench.scale), 2), max(40 * bench.scale, 3)
    buckets = {f"b{number}": {"harvest": "echo '{}'", "poll_frequency": "1m"} for number in range(count - 1)}
    buckets["busy"] = {"harvest": f"while cat {events}; do :; done", "stream": ENRICH, "retention": "5s"}
    token, connections = set_up(buckets), urllib3.PoolManager()
    with listening([TAILRACE, "serve", SCRATCH / "buckets", "--listen"], ":") as (port, process):
        delays, busy, end = [], [], time.monotonic() + seconds
        while time.monotonic() < end:
            start = time.perf_counter()
            answer = connections.request(
                "GET", f"http://127.0.0.1:{port}/api/buckets", headers={"Authorization": f"Bearer {token}"}
            )
            delays.append((time.perf_counter() - start) * 1000)
            statuses = answer.json()
            assert len(statuses) == count
            busy += [status["counts"]["records"] for status in statuses if status["name"] == "/busy"]
            time.sleep(0.05)
        memory = psutil.Process(process.pid).memory_info().rss
    percentiles = statistics.quantiles(delays, n=100, method="inclusive")
    bench.report(
        f"service: the list of {count} buckets that poll once a minute, one of them saturated",
        {
            "median": f"{percentiles[49]:.0f} ms",
            "99th percentile": f"{percentiles[98]:.0f} ms of {len(delays)} requests (target 200 ms)",
            "the saturated bucket": f"{(busy[-1] - busy[0]) / seconds:,.0f} records a second through its script",
            "the service's memory": f"{memory >> 20} MB",
        },
    )


def set_up(buckets: dict[str, dict]) -> str:
    """Returns a token."""
    shutil.rmtree(SCRATCH, ignore_errors=True)
    (SCRATCH / "buckets").mkdir(parents=True)
    for name, settings in buckets.items():
        (SCRATCH / "buckets" / f"{name}.json").write_text(json.dumps(settings))
    return subprocess.check_output(
        [TAILRACE, "token", "create", "bench", "--role", "admin"], env=ENV, text=True
    ).strip()


@contextmanager
def listening(command: list, before_port: str = "") -> Iterator[tuple[int, subprocess.Popen]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*command, f"{before_port}{port}"], env=ENV, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(urllib3.exceptions.HTTPError):
                    urllib3.request("GET", f"http://127.0.0.1:{port}/healthz", retries=False, timeout=300)
                    break
                time.sleep(0.1)
            yield port, process
        finally:
            process.terminate()


def checksum(command: list) -> int:
    """Of the lines in any order, as connections overtake each other."""
    with subprocess.Popen(command, env=ENV, stdout=subprocess.PIPE) as process:
        return sum(map(zlib.crc32, process.stdout))
