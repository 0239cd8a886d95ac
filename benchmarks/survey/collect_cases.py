"""`tailrace collect` and `run_collection`."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import boto3

from benchmarks.survey.site import Case, Job, Site, python, tailrace
from benchmarks.survey.stream_cases import SHAPES
from tailrace.fs import parse_path
from tests.fs.servers import hadoop, moto_port
from tests.support import DUMMY_AWS

COLUMNS = {"ts": {"type": "time"}, "ip": "ip", "path": "path", "bytes": {"type": "int"}, "user": "user", "ua": "ua"}
COMMAND = ["collect", "collection.json", "--fout", "tables"]


def written() -> int:
    return sum(json.loads(path.read_text())["written"] for path in Path("tables").rglob("_manifest.json"))


def declare(site: Site, stream: dict, **keys: object) -> None:
    site.write("collection.json", {"streams": {"S": {"columns": COLUMNS} | stream}, **keys})


def collect(form: str = "JSON lines", *flags: str, **keys: object) -> Case:
    def case(site: Site) -> Job:
        log = site.log(form)
        declare(site, {"path": log.files[0].parent, **keys})
        return Job(tailrace(*COMMAND, *flags), written, log.records)

    return case


def join(site: Site) -> Job:
    log = site.log()
    catalogue = {"path": log.files[0], "key": "ts", "columns": {"status": "status"}}
    stream = {"path": log.files[0], "columns": COLUMNS | {"ts": "ts"}, "join": {"catalogue": "c", "key": "ts"}}
    declare(site, stream, catalogues={"c": catalogue})
    return Job(tailrace(*COMMAND), written, log.records)


def from_a_bucket(site: Site) -> Job:
    declare(site, {"bucket": "/b"})
    return Job(tailrace(*COMMAND, "--date", "today"), written, site.store())


def from_remote(folder_on: Callable[[], str]) -> Case:
    def case(site: Site) -> Job:
        log, path = site.log(), parse_path(f"{folder_on()}/{site.worth}.jsonl")
        path.write_bytes(log.files[0].read_bytes())
        declare(site, {"path": path})
        return Job(tailrace(*COMMAND), written, log.records)

    return case


def hdfs() -> str:
    return f"hdfs://127.0.0.1:{hadoop().port}"


def moto() -> str:
    os.environ.update(DUMMY_AWS, AWS_ENDPOINT_URL=f"http://127.0.0.1:{moto_port()}")
    boto3.Session().client("s3").create_bucket(Bucket="survey")
    return "s3://survey"


def backfill(site: Site) -> Job:
    log = site.log("a year of files")
    declare(site, {"path": log.files[0].with_name("{yyyy}-{mm}-{dd}.jsonl")})
    days = f"2023-01-01..{log.files[-1 if len(log.files) == 365 else 0].stem}"
    return Job(tailrace(*COMMAND, "--date", days), written, log.records if len(log.files) == 365 else 1)


def run_collection(site: Site) -> Job:
    return Job(python("tailrace.run_collection('collection.json', fout='tables')"), written, collect()(site).expected)


FAMILIES = {
    "collect": {
        **{form: collect(form) for form in [*SHAPES, "gzip", "CSV", "Avro", "Parquet", "one JSON array"]},
        "text": collect("text", format="text", columns={"ip": {"from": "message", "extract": r"^\S+"}}),
        "from HDFS": from_remote(hdfs),
        "from S3, on moto": from_remote(moto),
        "a bucket": from_a_bucket,
        "a year of days": backfill,
        "--format json": collect("JSON lines", "--format", "json"),
        "--format parquet": collect("JSON lines", "--format", "parquet"),
        "distinct": collect(distinct=True),
        "a group for each record": collect(group_by="ts", totals={"bytes": {"sum": "bytes"}}),
        "one hot group": collect(columns=COLUMNS | {"host": "host"}, group_by="host", totals={"n": "count"}),
        "a catalogue as large as the day": join,
        "run_collection": run_collection,
    }
}
