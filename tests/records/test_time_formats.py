"""One table of timestamps, which scripts, `time_field` and `collect` must all read alike."""

import json
import random
import re
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from itertools import groupby
from operator import itemgetter

import polars as pl
import pytest

from tailrace import read_records
from tailrace.collect.casts import cast
from tailrace.collect.collection import Column
from tailrace.collect.times import is_time_format
from tests.support import ROOT

MEANINGS = {
    "2017-04-12T10:00:00": [
        *("2017-04-12T10:00:00Z", "2017-04-12t10:00:00z", "2017-04-12 10:00:00", " 2017-04-12T10:00 ", "2017-04-12T10"),
        *("2017-04-12 12:00:00,000+02:00", "2017-04-12 05:00-0500", "2017-04-12T15:30+05:30", "2017-04-12T09:30-00:30"),
        *("2017-04-12T12:00:00+02", "2017-04-12 10:00:00 UTC", "2017-04-12 10:00:00 +0000 UTC", "2017-04-12_10:00:00"),
        *("20170412T100000Z", "20170412T1200+02", "20170412 10:00:00", "2017-04-12T100000", "2017-W15-3T10:00"),
        *("2017/04/12 10:00:00", "2017/4/12 10:00", "2017.04.12 10:00:00", "12/Apr/2017:11:00:00 +0100"),
        *("12 Apr 2017 10:00", "12-Apr-2017 10:00:00", "12-APR-2017 10:00:00.000", "Wed, 12 Apr 2017 10:00:00 GMT"),
        *("Wed, 12 Apr 2017 03:00:00 -0700", "April 12, 2017 10:00:00", "Apr 12, 2017 10:00:00 AM"),
        *("Apr 12 2017 10:00:00", "Wed Apr 12 10:00:00 2017", "Wed Apr 12 10:00:00 UTC 2017"),
        *("2017-04-12T12:00:00+02:00[Europe/Paris]", "2017-04-12T10:00:00Z[UTC]", "Wed 2017-04-12 10:00:00 UTC"),
        *("2017-04-12 12:00:00 +0200 CEST m=+0.0123", "2017-04-12 07:00:00 -0300 -03", "Apr 12 10:00:00 2017"),
        *("Wed Apr 12 2017 12:00:00 GMT+0200 (Central European Summer Time)", "Wed Apr 12 12:00:00 2017 +0200"),
        *("Wed Apr 12 10:00:00 AM UTC 2017", "1.4919912e9", "1.4919912E+12", "+1491991200", "1491991200.000000"),
        *(1491991200, "1491991200", 1491991200000, 1491991200000000, "1491991200000000000"),
    ],
    "2017-04-12T00:00:00": [
        *("2017-04-12", "2017-04-12 UTC", "20170412", 20170412, "2017.4.12", "2017W153", "12 Apr 2017"),
        *("April 12, 2017", "Apr 12, 2017 12:00 AM", "12APR2017", "12April2017 00:00", "April 12,2017", "Apr12, 2017"),
    ],
    "2017-04-02T20:05:00": ["Apr 2, 2017 8:05 PM", "Sun Apr  2 20:05:00 2017", "2 April 2017 08:05:00 pm"],
    "2017-04-12T10:00:00.250": ["2017-04-12T10:00:00.25Z", "2017-04-12 10:00:00,25", 1491991200.25],
    "2016-12-31T23:59:59": ["2016-12-31T23:59:60Z", "31 Dec 2016 23:59:60"],
    "2019-12-30T00:00:00": ["2020-W01"],
    "2021-01-03T00:00:00": ["2020-W53-7"],
    None: [
        *("01/02/2017", "12-Apr-17", "17-04-12 10:00:00", "2017-04-12 10:00 CST", "2017-04-12-05:00", "2017-0412"),
        *("201704121100", 201704121100, "20170412110000", 20170412110000, "20170412110000123", "5", "", "soon"),
        *("2017-04-12T12:00:00[Europe/Paris]", "Wed Apr 12 12:00:00 CEST 2017", "2017-04-12 10:00 soon", "1e5"),
        *("2017-02-30", "31/Apr/2017:10:00:00 +0000", "12 Apx 2017", "2017-04-12 24:00:00", "2017/04/12 10:60"),
        *("Apr 12, 2017 13:00 PM", "2017/04/12 10:00 +25:00", "2017-04-12T10:00:00+25:00", "2017-W53-1", 20171341),
    ],
}
EXPECTED = {json.dumps(value): meaning for meaning, values in MEANINGS.items() for value in values}
VALUES = [json.loads(text) for text in EXPECTED]
DOCS = ROOT / "docs/time-formats.md"


def meanings(times):
    texts = (time and time.replace(tzinfo=None).isoformat(timespec="milliseconds") for time in times)
    return dict(zip(EXPECTED, (text and text.removesuffix(".000") for text in texts), strict=True))


@pytest.fixture
def stream(tailrace):
    def run(script):
        path = tailrace.write("times.jsonl", "".join(f'{{"n":{n},"t":{text}}}\n' for n, text in enumerate(EXPECTED)))
        return tailrace("stream", tailrace.write("script.js", script), path)

    return run


@pytest.mark.parametrize("arguments", ["record.t", "record.t, null, 'UTC'"], ids=["fast path first", "list first"])
def test_parse_time_reads_the_table(stream, arguments):
    lines = stream(f"const enrich = (record) => ({{time: parse.time({arguments})}})").stdout.splitlines()
    times = (json.loads(line)["time"] for line in lines)
    assert meanings(time and datetime.fromisoformat(time) for time in times) == EXPECTED


@pytest.mark.slow
def test_time_field_files_each_record_under_the_day_in_the_table(tailrace):
    tailrace.write("times.jsonl", "".join(f'{{"t":{text}}}\n' for text in EXPECTED))
    tailrace("run", "--once", tailrace.bucket(time_field="t", inputs=[{"file": "times.jsonl"}]))
    for day in {meaning[:10] for meaning in MEANINGS if meaning}:
        stored = read_records("/b", day)
        expected = [text for text, meaning in EXPECTED.items() if meaning and meaning.startswith(day)]
        assert [json.dumps(record["t"]) for record in stored] == expected


def test_collect_reads_the_table_in_one_column_and_value_by_value():
    column, texts = Column(type="time"), pl.Series(map(str, VALUES))
    assert meanings(cast(texts, column)) == EXPECTED
    assert meanings(cast(texts[n : n + 1], column).item() for n in range(len(texts))) == EXPECTED


FORMATS = [
    *("%F %T", "%c", "%D %r", "%x %X", "%Y%m%d%H%M%S", "%-d.%-m.%Y %-H:%-M:%-S", "%e %B %y %l:%M:%S %P", "%s"),
    *("%Y %j %k:%M:%S", "%G-W%V-%u %R:%S", "%g %V %a %T", "%Y %U %w %T", "%Y %W %A %T", "%C%y%h%d%t%T", "%c (%F)"),
    *("%FT%T%z", "%F %T %Z", "%Y年%m月%d日 %T 100%%", "%_d/%_m/%EY %OH:%M:%S", "[%d/%b/%Y:%T %z]"),
]
FRACTIONS = {
    "%F %T,%f": ",25", "%F %T.%f": ".250000", "%F %T": ".25", "%F %T%.f": ".25", "%F %T%.3f": ".250",
    "%F %T.%N": ".250000000", "%F %T%3N": "250", "%F %T:%L": ":250", "%F %T.%6f%:z": ".250000+00:00",
}  # fmt: skip


def formatted_times():
    """Each time is written by the C library. The days near a new year try the numbering of weeks."""
    rng = random.Random(1)
    new_years = [datetime(year, 1, 1, tzinfo=UTC) for year in range(2000, 2028)]
    for format in FORMATS:
        for start in new_years:
            time = start + timedelta(days=rng.choice([-3, -1, 0, 2, rng.randrange(365)]), seconds=rng.randrange(86_400))
            yield format, time.strftime(format), time
    time = datetime(2017, 4, 12, 10, 0, 0, 250_000, UTC)
    yield from ((format, f"2017-04-12 10:00:00{text}", time) for format, text in FRACTIONS.items())
    yield from [
        ("%s.%N", "1491991200.250000000", time),
        ("%s%3N", "1491991200250", time),
        ("%s", "1491991200250", time),
    ]
    yield "%Y%m%d%H", "2017041210", time.replace(microsecond=0)
    yield from [("%Y %j", "2017 366", None), ("%F", "2017-02-30", None), ("%F %T %Z", "2017-04-12 10:00:00 CST", None)]


def test_a_script_reads_every_directive(tailrace):
    cases = list(formatted_times())
    lines = "".join(json.dumps({"format": format, "text": text}) + "\n" for format, text, _ in cases)
    script = tailrace.write("s.js", "const enrich = (r) => ({time: parse.time(r.text, r.format)})")
    times = [record["time"] for record in tailrace.records("stream", script, input=lines)]
    assert [
        (*case[:2], time and datetime.fromisoformat(time)) for case, time in zip(cases, times, strict=True)
    ] == cases


def test_collect_reads_every_directive():
    for format, group in groupby(formatted_times(), itemgetter(0)):
        _, texts, expected = zip(*group, strict=True)
        assert is_time_format(format)
        times = cast(pl.Series(texts), Column(type="time", format=format))
        assert [time and time.replace(tzinfo=UTC) for time in times] == list(expected), format


def test_the_docs_list_every_format_with_examples_from_the_table():
    read, unread = DOCS.read_text().split("## What is not read")
    rows = dict(re.findall(r"^\| ([^|]+) \| (`.*) \|$", read, re.MULTILINE))
    known = json.loads(files("tailrace.records").joinpath("time_formats.json").read_bytes())["formats"]
    assert {name.lower() for name in rows} == {*map(str.lower, known), "epoch numbers"}
    del rows["syslog"]  # its year depends on the arrival, which tests/stream/parsers/test_parse.py sets
    examples = re.findall(r"`(.*?)`", " ".join(rows.values()))
    assert set(examples) <= {str(value) for meaning, values in MEANINGS.items() if meaning for value in values}
    refused = re.findall(r"`(.*?)`", " ".join(re.findall(r"^\| (`[^|]*)", unread, re.MULTILINE)))
    assert refused
    assert set(refused) <= set(MEANINGS[None])
