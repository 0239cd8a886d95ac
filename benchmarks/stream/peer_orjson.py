"""The workloads as a bare loop, with no sandbox or checkpoints: peer_orjson.py WORKLOAD IN OUT."""

import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

from orjson import dumps, loads

LINE = re.compile(r'(\S+) \S+ (\S+) \[([^\]]+)\] "(\S+) (\S+) [^"]*" (\d{3}) (\d+) "([^"]*)" "([^"]*)"$')
MINUTE = 60_000


def enrich(lines, write):
    for line in lines:
        record = loads(line)
        record["net"], _, record["subnet"] = record["ip"].rpartition(".")
        record["is_error"] = record["status"] >= 400
        write(dumps(record) + b"\n")


def count(lines, write):
    counts = {}
    for line in lines:
        network = loads(line)["ip"].rpartition(".")[0]
        seen = counts.get(network, 0) + 1
        if seen == 100:
            write(dumps({"key": network, "count": seen}) + b"\n")
            seen = 0
        counts[network] = seen


def sliding(lines, write):
    """Counts each minute once and sums them at the end, which spares it all thought of lateness."""
    minutes = defaultdict(lambda: defaultdict(int))
    for line in lines:
        record = loads(line)
        minutes[record["ts"] // MINUTE][record["ip"].partition(".")[0]] += 1
    for first in range(min(minutes) - 4, max(minutes) + 1):
        window = sum((Counter(minutes.get(minute)) for minute in range(first, first + 5)), Counter())
        for key, value in sorted(window.items()):
            write(dumps({"key": key, "value": value, "start": first * MINUTE, "end": (first + 5) * MINUTE}) + b"\n")


def parse_line(line):
    ip, user, time, method, path, status, size, referrer, ua = LINE.match(line).groups()
    return dumps(
        {
            "ip": ip,
            "user": user,
            "time": time,
            "method": method,
            "path": path,
            "status": int(status),
            "bytes": int(size),
            "referrer": referrer,
            "ua": ua,
        }
    )


def access_log(lines, write):
    for line in lines:
        write(parse_line(line.decode()) + b"\n")


if __name__ == "__main__":
    workload, source, target = sys.argv[1:]
    with Path(source).open("rb", buffering=1 << 20) as lines, Path(target).open("wb", buffering=1 << 20) as out:
        {"enrich": enrich, "count": count, "sliding": sliding, "access_log": access_log}[workload](lines, out.write)
