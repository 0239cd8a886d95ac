"""Stream: five workloads beside Bytewax, a bare loop and Fluent Bit; then the cost of state, memory and latency."""

import json
import shutil
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmarks.harness import TAILRACE, WORK, Bench, Contender, generated, peer_python, timed_with_peak
from benchmarks.stream import make_events

HERE = Path(__file__).parent
OUTPUT, STATE = WORK / "stream.out", WORK / "stream.state"


@dataclass
class Workload:
    title: str
    name: str
    events: Callable[[int], Iterator[str]]
    against_bytewax: float
    against_loop: float | None = None
    flags: tuple[str, ...] = ()
    has_fluent_bit: bool = False

    def command(self, events: Path, *flags: str | Path) -> list[str | Path]:
        return [TAILRACE, "stream", HERE / f"{self.name}.js", events, "--output", OUTPUT, *self.flags, *flags]


ENRICH = Workload("enrich", "enrich", make_events.even, 2.5, 2, has_fluent_bit=True)
COUNT = Workload("keyed count", "count", make_events.even, 3, 1.5, has_fluent_bit=True)
WORKLOADS = [
    ENRICH,
    COUNT,
    Workload("enrich, uneven shapes", "enrich", make_events.uneven, 2, 1.3),
    Workload("sliding window, 5m by 1m", "sliding", make_events.even, 3, flags=("--window", "5m", "--slide", "1m")),
    Workload("access log by regex", "access_log", make_events.access_log, 2),
]


def run(bench: Bench) -> None:
    count = int(2_000_000 * bench.scale)
    python = peer_python("stream", "bytewax==0.21.1", "orjson")
    for workload in WORKLOADS:
        events = input_of(workload.events, count)
        arguments = workload.name, events, OUTPUT
        peers = [
            contender("Bytewax", [python, HERE / "peer_bytewax.py", *arguments], workload.against_bytewax),
            contender("orjson loop", [python, HERE / "peer_orjson.py", *arguments], workload.against_loop),
        ]
        if workload.has_fluent_bit and shutil.which("fluent-bit"):
            peers.append(contender("Fluent Bit, Lua", fluent_bit(workload.name, events)))
        bench.compare(
            f"stream: {workload.title}, {count:,} events", contender("Tailrace", workload.command(events)), *peers
        )
    events = input_of(make_events.even, count)
    for workload in (ENRICH, COUNT):
        bench.compare(
            f"stream: {workload.title}, the cost of --state",
            contender("Tailrace with --state", workload.command(events, "--state", STATE)),
            contender("Tailrace without", workload.command(events), target=1 / 1.15),
        )
    bench.report("stream: peak memory of all processes", memory(count))
    bench.report("stream: from stdin to stdout, 2,000 records at 200 a second", latency())
    clear()


def input_of(events: Callable[[int], Iterator[str]], count: int) -> Path:
    return generated(f"{events.__name__}-{count}.jsonl", lambda path: make_events.write(events(count), path))


def contender(name: str, command: list[str | Path], target: float | None = None) -> Contender:
    return Contender(name, command, result=digest, prepare=clear, target=target)


def clear() -> None:
    OUTPUT.unlink(missing_ok=True)
    shutil.rmtree(STATE, ignore_errors=True)


def digest() -> int:
    """Of the records as values, in any order: Bytewax orders them by key, and Lua has no order of fields."""
    encode = msgspec.json.Encoder(order="sorted").encode
    with OUTPUT.open("rb") as lines:
        return sum(hash(encode(msgspec.json.decode(line))) for line in lines)


def fluent_bit(function: str, events: Path) -> list[str | Path]:
    def properties(**values: object) -> list[str]:
        return [word for name, value in values.items() for word in ("-p", f"{name}={value}")]

    parsers = generated(
        "fluent-bit-parsers.conf", lambda path: path.write_text("[PARSER]\n  Name json\n  Format json\n")
    )
    tail = properties(path=events, parser="json", read_from_head="on", exit_on_eof="on", threaded="on")
    return [
        *("fluent-bit", "--quiet", "--flush", "0.2", "--parser", parsers),
        *("-i", "tail", *tail, *properties(buffer_chunk_size="1M", buffer_max_size="1M")),
        *("-F", "lua", "-m", "*", *properties(script=HERE / "peer_fluent_bit.lua", call=function)),
        *("-o", "file", "-m", "*", *properties(path=OUTPUT.parent, file=OUTPUT.name, format="plain")),
    ]


def memory(count: int) -> dict[str, str]:
    keys = count // 2
    runs = {f"count, {size:,} events": COUNT.command(input_of(make_events.even, size)) for size in (count // 4, count)}
    runs[f"{keys:,} keys, with --state"] = [
        *(TAILRACE, "stream", HERE / "many_keys.js", input_of(make_events.even, count)),
        *("--param", f"keys={keys}", "--output", OUTPUT, "--state", STATE),
    ]
    peaks = {name: timed_with_peak(contender(name, command))[1] for name, command in runs.items()}
    return {name: f"{peak >> 20} MB" for name, peak in peaks.items()}


def latency() -> dict[str, str]:
    command = [TAILRACE, "stream", HERE / "enrich.js"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=1, text=True) as process:

        def send(count: int) -> None:
            for _ in range(count):
                print(json.dumps({"ip": "10.0.0.1", "sent": time.perf_counter()}), file=process.stdin)
                time.sleep(0.005)

        send(1)
        process.stdout.readline()  # which waits for the start
        sender = threading.Thread(target=send, args=[2000])
        sender.start()
        delays = []
        for _ in range(2000):
            sent = json.loads(process.stdout.readline())["sent"]
            delays.append((time.perf_counter() - sent) * 1000)
        sender.join()
    return {
        "median": f"{statistics.median(delays):.1f} ms",
        "99th percentile": f"{statistics.quantiles(delays, n=100)[-1]:.1f} ms (target 100 ms)",
    }
