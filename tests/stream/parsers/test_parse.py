"""The `parse` helpers, beyond the shared table in tests/records/test_time_formats.py. Records arrive on 2023-11-14."""

import json
import re
from datetime import datetime

import pytest

from tests.stream.rig import arrived, whole_file


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["Nov  1 06:55:46"], "2023-11-01T06:55:46.000Z"),
        (["Dec 10 06:55:46"], "2022-12-10T06:55:46.000Z"),
        (["Feb 29 00:00:00"], "2020-02-29T00:00:00.000Z"),
        (["2024-03-01T12:00:00+05:30", None, "Europe/Zurich"], "2024-03-01T06:30:00.000Z"),
        (["2024-07-01 12:00:00", None, "Europe/Zurich"], "2024-07-01T10:00:00.000Z"),
        (["2024-07-01T12:00", None, "Europe/Zurich"], "2024-07-01T10:00:00.000Z"),
        (["2024-10-27 02:30:00", None, "Europe/Zurich"], "2024-10-27T00:30:00.000Z"),
        (["01/02/24 12:05 am", "%d/%m/%y %I:%M %p", "-05:00"], "2024-02-01T05:05:00.000Z"),
        (["20240301 120000.123456", "%Y%m%d %H%M%S.%f"], "2024-03-01T12:00:00.123Z"),
        (["Wed Jul 29 12:00:00 CEST 2026", None, "Europe/Zurich"], "2026-07-29T10:00:00.000Z"),
        (["2024-10-27 02:30:00 CET", None, "Europe/Zurich"], "2024-10-27T01:30:00.000Z"),
        (["2024-01-05 12:00 CST", "%F %R %Z", "America/Chicago"], "2024-01-05T18:00:00.000Z"),
        (["2024-01-05 12:00 CST", None, "Asia/Shanghai"], "2024-01-05T04:00:00.000Z"),
        (["2024-01-05 12:00 PST", None, "Europe/Zurich"], None),
        ([None], None),
    ],
)
def test_time_applies_a_format_a_zone_and_the_year_of_arrival(rig, arguments, expected):
    assert rig.value_of(f"parse.time(...{json.dumps(arguments)})") == expected


@pytest.mark.parametrize(
    "time",
    [
        1600000000.123,
        1600000000123,
        1600000000123456,
        1600000000123999999,
        "1600000000123",
        "2020-09-13T12:26:40.123",
        "13/Sep/2020:14:26:40.123 +0200",
        "2020-09-13 14:26:40.123456+02:00",
    ],
)
def test_an_event_time_means_the_same_in_each_of_its_forms(rig, time):
    store = rig("const map = (j) => ({mapKey: 1, time: JSON.parse(j).t})", whole_file({"t": time}), window="1ms")
    assert store.results[0]["start"] == 1600000000123


def test_syslog_reads_both_standards(rig):
    old = rig.value_of('parse.syslog("<34>Oct 11 22:14:15 gate su[12]: failed: for x")')
    assert old == {
        "time": "2023-10-11T22:14:15.000Z",
        "host": "gate",
        "program": "su",
        "pid": 12,
        "message": "failed: for x",
        "facility": 4,
        "severity": 2,
    }
    new = rig.value_of(r'parse.syslog("<165>1 2003-10-11T22:14:15.003Z gate app - ID47 [a b=\"c\"] hello")')
    assert (new["pid"], new["msgid"], new["data"], new["message"]) == (None, "ID47", '[a b="c"]', "hello")
    assert rig.value_of('parse.syslog("no stamp here")') is None


def test_access_log_reads_escaped_quotes_and_broken_requests(rig):
    line = r'::1 - ann [17/May/2015:10:05:03 +0000] "\x16\x03" 400 - "-" "a \"b\""'
    entry = rig.value_of(f"parse.accessLog({json.dumps(line)})")
    assert (entry["user"], entry["method"], entry["bytes"], entry["agent"]) == ("ann", None, 0, 'a "b"')


def test_key_values_reads_quotes_and_keeps_text(rig):
    line = r'saw id=007 msg="a \"b\" c=d" empty= url=/x?y=1, __proto__=p'
    pairs = rig.value_of(f"parse.keyValues({json.dumps(line)})")
    assert pairs == {"id": "007", "msg": 'a "b" c=d', "empty": "", "url": "/x?y=1", "__proto__": "p"}


def test_every_line_of_a_real_access_log_is_read(rig, shared_data):
    lines = (shared_data / "web/apache.log").read_bytes().splitlines()
    records = rig("const enrich = (r) => parse.accessLog(r.message)", [arrived(*lines)]).records
    stamps = [re.search(r"\[(.*?)\]", line.decode())[1] for line in lines]
    times = [datetime.strptime(stamp, "%d/%b/%Y:%H:%M:%S %z") for stamp in stamps]
    assert [datetime.fromisoformat(record["time"]) for record in records] == times
    assert [record["status"] for record in records] == [int(line.split(b'"')[2].split()[0]) for line in lines]
