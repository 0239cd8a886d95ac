"""Harvest: the cost of storing a script's output, of many idle buckets, and the delay until a line can be read."""

import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.harness import TAILRACE, WORK, Bench, Contender, generated
from benchmarks.stream import make_events

SCRATCH = WORK / "harvest"
ENV = {"TAILRACE_HOME": str(SCRATCH / "home")}
ENRICH = {"script": "function enrich(record) { record.seen = true; }"}
CLOCK = "import time\nfor _ in range(1000):\n    time.sleep(0.01)\n    print('{\"at\": %r}' % time.time(), flush=True)"


def run(bench: Bench) -> None:
    throughput(bench)
    redaction(bench)
    for label, stream in [("", None), (", each with a stream script", ENRICH)]:
        count = max(round(500 * bench.scale), 2)
        bench.report(f"harvest: {count} buckets that poll once a minute{label}", idle_cost(count, stream))
    delays = {"no stream script": latency(None), "through a stream script": latency(ENRICH)}
    bench.report("harvest: from a script's print to cat --follow, 1,000 lines at 100 a second", delays)


def throughput(bench: Bench) -> None:
    count, copy = int(2_000_000 * bench.scale), SCRATCH / "copy.jsonl"
    events = generated(f"even-{count}.jsonl", lambda path: make_events.write(make_events.even(count), path))

    def prepare() -> None:
        clear()
        bucket("events", harvest=f"cat {events}")

    def peer(name: str, command: list, target: float | None = None) -> Contender:
        return Contender(name, command, lambda: digest(["cat", copy]), clear, target)

    peers = [peer("a pipe, a file and a sync", ["sh", "-c", f"cat {events} | cat > {copy} && sync {copy}"], 1 / 3)]
    if shutil.which("supervisord"):
        peers.append(
            peer("supervisord", [sys.executable, Path(__file__).with_name("peer_supervisord.py"), events, copy])
        )
    command = [TAILRACE, "run", "--once", SCRATCH / "events.json"]
    ours = Contender("Tailrace", command, lambda: digest([TAILRACE, "cat", "/events"]), prepare, env=ENV)
    bench.compare(f"harvest: a script prints {count:,} JSON lines", ours, *peers)


def redaction(bench: Bench) -> None:
    """One pattern may cost 1.5 times the plain harvest, which here reads the same lines already redacted."""
    count = int(2_000_000 * bench.scale)

    def contender(name: str, password: str, target: float | None = None, **settings: object) -> Contender:
        lines = generated(f"logins-{password.strip('*')}-{count}.jsonl", lambda path: logins(path, count, password))

        def prepare() -> None:
            clear()
            bucket("logins", harvest=f"cat {lines}", **settings)

        command = [TAILRACE, "run", "--once", SCRATCH / "logins.json"]
        return Contender(name, command, lambda: digest([TAILRACE, "cat", "/logins"]), prepare, target, env=ENV)

    bench.compare(
        f"harvest: {count:,} JSON lines, with a password to redact in one of a hundred",
        contender("Tailrace", "hunter2", redact={"pattern": r"password=\S+", "with": "password=***"}),
        contender("Tailrace without redact", "***", 1 / 1.5),
    )


def logins(path: Path, count: int, password: str) -> None:
    plain = generated(f"even-{count}.jsonl", lambda path: make_events.write(make_events.even(count), path))
    login = f'{{"note":"login password={password} ok",'.encode()
    with plain.open("rb") as lines, path.open("wb") as file:
        file.writelines(line if number % 100 else login + line[1:] for number, line in enumerate(lines))


def idle_cost(count: int, stream: dict | None) -> dict[str, str]:
    clear()
    files = [bucket(f"b{n}", harvest="echo '{\"a\": 1}'", poll_frequency="1m", stream=stream) for n in range(count)]
    with running("run", *files) as process:
        supervisor, started, peak = psutil.Process(process.pid), time.monotonic(), 0
        while (SCRATCH / "stderr").read_text().count("exited with status 0") < 2 * count:
            peak = max(peak, memory(supervisor))
            time.sleep(0.5)
        polled = time.monotonic() - started - 60
        time.sleep(15)
        before = sum(supervisor.cpu_times())
        time.sleep(20)
        return {
            "memory, all processes": f"{memory(supervisor) >> 20} MB between polls, {peak >> 20} MB at most",
            "processor between polls": f"{(sum(supervisor.cpu_times()) - before) / 20:.1%} of a core",
            "start, and one round": f"{polled:.1f} s",
        }


def latency(stream: dict | None) -> str:
    clear()
    script = f"#!{sys.executable}\nimport time; time.sleep(2)\n{CLOCK}"
    with running("run", bucket("clock", harvest=script, stream=stream)):
        while "Starting" not in (SCRATCH / "stderr").read_text():
            time.sleep(0.05)
        with running("cat", "/clock", "--follow") as follower:
            delays = [-json.loads(follower.stdout.readline())["at"] + time.time() for _ in range(1000)]
    return f"median {statistics.median(delays) * 1000:.0f} ms, 99th percentile {sorted(delays)[989] * 1000:.0f} ms"


def clear() -> None:
    shutil.rmtree(SCRATCH, ignore_errors=True)
    SCRATCH.mkdir(parents=True)


def bucket(name: str, **settings: object) -> Path:
    path = SCRATCH / f"{name}.json"
    path.write_text(json.dumps(settings))
    return path


def digest(command: list) -> bytes:
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | ENV) as process:
        return hashlib.file_digest(process.stdout, "sha256").digest()


def memory(supervisor: psutil.Process) -> int:
    """Shared pages count once in all, as the sum of proportional set sizes."""
    total = 0
    for process in [supervisor, *supervisor.children(recursive=True)]:
        with suppress(psutil.Error):
            usage = process.memory_full_info()
            total += getattr(usage, "pss", usage.rss)
    return total


@contextmanager
def running(*args: str | Path) -> Iterator[subprocess.Popen]:
    with (
        (SCRATCH / "stderr").open("a") as stderr,
        subprocess.Popen([TAILRACE, *args], stdout=subprocess.PIPE, stderr=stderr, env=os.environ | ENV) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()
