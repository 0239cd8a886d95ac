"""Logs in many shapes and formats. Each is worth a number of ordinary events: it has about their bytes as JSON."""

import csv
import json
import random
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import fastavro
import polars as pl
from xopen import xopen

from benchmarks.harness import generated
from benchmarks.stream.make_events import access_log, encode, events

DAY_MS = 86_400_000
WORDS = ["журнал", "エラー", "服务器", "Zürich", "σφάλμα", "🙂", "요청", "طلب"]


class Log(NamedTuple):
    files: list[Path]
    records: int


def wide(count: int) -> Iterator[dict]:
    return (event | {f"field_{n}": event["bytes"] + n for n in range(500)} for event in events(count))


def deep(count: int) -> Iterator[dict]:
    for event in events(count):
        nested = {"user": event["user"]}
        for level in range(50):
            nested = {"level": level, "in": nested}
        yield event | {"trace": nested}


def non_ascii(count: int) -> Iterator[dict]:
    rng = random.Random(3)
    return (event | {"ua": " ".join(rng.choices(WORDS, k=7))} for event in events(count))


def long_lines(count: int) -> Iterator[dict]:
    rng = random.Random(4)
    return (event | {"body": rng.randbytes(1 << 19).hex()} for event in events(count))


def a_year(count: int) -> Iterator[dict]:
    return (event | {"ts": 1_672_531_200_000 + n * 365 // count * DAY_MS} for n, event in enumerate(events(count)))


def sessions(count: int) -> Iterator[dict]:
    return ({"ts": 1_700_000_000_000 + n * 3, "session": f"s{n}", "net": f"n{n * 7919 % 10_000}"} for n in range(count))


def write_lines(lines: Iterator[str], path: Path, encoding: str = "utf-8") -> None:
    with xopen(path, "w", compresslevel=1, encoding=encoding) as file:
        file.writelines(f"{line}\n" for line in lines)


def json_lines(records: Iterator[dict], path: Path) -> None:
    write_lines(map(encode, records), path)


def small_files(records: Iterator[dict], path: Path) -> None:
    for number, some in enumerate(iter(lambda: list(islice(records, 100)), [])):
        json_lines(some, path.with_name(f"{number:05}.jsonl"))


def daily_files(records: Iterator[dict], path: Path) -> None:
    table = pl.DataFrame(records)
    for (day,), rows in table.group_by(pl.from_epoch("ts", "ms").dt.date()):
        rows.write_ndjson(path.with_name(f"{day}.jsonl"))


def table(records: Iterator[dict], path: Path) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(next(events(1))), *(record.values() for record in records)])


def avro(records: Iterator[dict], path: Path) -> None:
    fields = [
        {"name": key, "type": {int: "long", str: "string"}[type(value)]} for key, value in next(events(1)).items()
    ]
    with path.open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "event", "fields": fields}, records, codec="snappy")


def one_in_ten_broken(records: Iterator[dict], path: Path) -> None:
    write_lines((encode(record)[:cut] for record, cut in zip(records, cycle([*[None] * 9, -9]))), path)


def stack_traces(lines: Iterator[str], path: Path) -> None:
    write_lines((f"{line}\n\tat shop.Cart.add(Cart.java:12)\n\tat shop.Main.run(Main.java:7)" for line in lines), path)


class Form(NamedTuple):
    make: Callable[[int], Iterator] = events
    write: Callable[[Iterator, Path], object] = json_lines
    suffix: str = ".jsonl"
    records_per_event: float = 1


FORMS = {
    "JSON lines": Form(),
    "500 fields": Form(wide, records_per_event=1 / 40),
    "50 levels": Form(deep, records_per_event=1 / 5),
    "non-ASCII text": Form(non_ascii),
    "lines of 1 MB": Form(long_lines, records_per_event=1 / 4600),
    "files of 100 records": Form(write=small_files),
    "a year": Form(a_year),
    "a year of files": Form(a_year, daily_files),
    "sessions": Form(sessions, records_per_event=5),
    "gzip": Form(suffix=".jsonl.gz"),
    "zstd": Form(suffix=".jsonl.zst"),
    "xz": Form(suffix=".jsonl.xz"),
    "bzip2": Form(suffix=".jsonl.bz2"),
    "UTF-16": Form(write=lambda records, path: write_lines(map(encode, records), path, "utf-16")),
    "one JSON array": Form(write=lambda records, path: path.write_text(encode(list(records))), suffix=".json"),
    "pretty-printed JSON": Form(
        write=lambda records, path: write_lines((json.dumps(r, indent=2) for r in records), path)
    ),
    "one line in ten broken": Form(write=one_in_ten_broken),
    "text": Form(access_log, write_lines, ".log"),
    "stack traces": Form(access_log, stack_traces, ".log"),
    "CSV": Form(write=table, suffix=".csv"),
    "Avro": Form(write=avro, suffix=".avro"),
    "Parquet": Form(write=lambda records, path: pl.DataFrame(records).write_parquet(path), suffix=".parquet"),
}


def log(name: str, worth: int) -> Log:
    form = FORMS[name]
    records = max(round(worth * form.records_per_event), 1)

    def make(folder: Path) -> None:
        folder.mkdir()
        form.write(form.make(records), folder / f"log{form.suffix}")

    return Log(sorted(generated(f"survey-{name.replace(' ', '-')}-{worth}", make).iterdir()), records)
