"""The examples, on their own samples and on real logs."""

import re
from collections import Counter
from datetime import datetime

import pytest

from tests.support import ROOT

EXAMPLES = ROOT / "examples"
BRUTE_FORCE = EXAMPLES / "ssh-brute-force/stream.yaml"
SLIDING = "--window", "5m", "--slide", "1m"


def documented(tailrace, example, file):
    """Run the command that an example's first comment gives."""
    command = re.search(r"tailrace (stream .*)", (EXAMPLES / example / file).read_text())[1]
    return tailrace.records(*command.split(), cwd=EXAMPLES / example)


def test_brute_force_fires_for_the_attacker_alone_and_resolves(tailrace):
    alerts = documented(tailrace, "ssh-brute-force", "stream.yaml")
    assert [(alert["status"], alert["key"]) for alert in alerts] == [
        ("firing", "203.0.113.7"),
        ("resolved", "203.0.113.7"),
    ]
    assert alerts[0]["details"] == {"failures": 5, "users": ["admin", "oracle", "root"]}


@pytest.mark.slow
def test_brute_force_finds_each_attacker_in_a_real_log(tailrace, shared_data):
    log, failures = shared_data / "ssh/OpenSSH_2k.log", Counter()
    for line in log.read_text().splitlines():
        if address := re.search(r"Failed password .* from (\S+)", line):
            repeats = re.search(r"repeated (\d+)", line)
            failures[address[1], line[:10], int(line[10:12]) // 5] += int(repeats[1]) if repeats else 1
    alerts = tailrace.records("stream", BRUTE_FORCE, log)
    attackers = {address for (address, *_), count in failures.items() if count >= 5}
    assert {alert["key"] for alert in alerts if alert["status"] == "firing"} == attackers
    assert len(attackers) > 5


def test_lookup_adds_the_owner_where_there_is_one(tailrace):
    records = documented(tailrace, "enrich-lookup", "owners.js")
    assert [record["owner"] for record in records] == ["Head office", "Uptime checks", None]


@pytest.mark.slow
def test_lookup_reads_a_real_log(tailrace, shared_data):
    log = shared_data / "web/apache.log"
    tailrace.write("owners.csv", "network,owner\n66.249.73,A crawler\n")
    records = tailrace.records(
        "stream", EXAMPLES / "enrich-lookup/owners.js", log, "--table", "owners=owners.csv:network"
    )
    assert [record["owner"] is not None for record in records] == [
        line.startswith("66.249.73.") for line in log.read_text().splitlines()
    ]


def test_the_error_rate_slides(tailrace):
    rates = [result["rate"] for result in documented(tailrace, "error-rate", "error-rate.js")]
    assert rates == [0, 1 / 3, 1 / 3, 1 / 4, 1 / 4, 1 / 3, 0, 0]


@pytest.mark.slow
def test_the_error_rate_of_a_real_log_equals_a_plain_count(tailrace, shared_data):
    log, requests, errors = shared_data / "web/apache.log", Counter(), Counter()
    for stamp, status in re.findall(r'\[(.*?)\] ".*?" (\d+)', log.read_text()):
        minute = int(datetime.strptime(stamp, "%d/%b/%Y:%H:%M:%S %z").timestamp()) // 60
        requests.update(range(minute + 1, minute + 6))
        errors.update(range(minute + 1, minute + 6) if int(status) >= 500 else ())
    results = tailrace.records("stream", EXAMPLES / "error-rate/error-rate.js", log, *SLIDING)
    assert [(datetime.fromisoformat(r["until"]).timestamp() / 60, r["requests"], r["errors"]) for r in results] == [
        (end, requests[end], errors[end]) for end in sorted(requests)
    ]
