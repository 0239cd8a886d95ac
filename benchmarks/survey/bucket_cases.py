"""Into buckets, out of them through outputs, and reading what they store."""

import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.harness import HERE
from benchmarks.survey.site import Case, Job, Site, lines_out, number_out, python, tailrace, total_out
from benchmarks.survey.stream_cases import ENRICH, SHAPES
from tailrace import read_lines

COUNT_SQL = 'SELECT count(*) AS n, max(bytes) FROM "/b"'


def stored(name: str = "/b") -> int:
    return sum(lines.count(b"\n") for lines in read_lines(name))


def run(site: Site, records: int, **settings: object) -> Job:
    return Job(tailrace("run", "--once", site.bucket(**settings)), stored, records)


def harvest(form: str = "JSON lines", **settings: object) -> Case:
    return lambda site: run(site, site.log(form).records, harvest=f"cat {site.log(form).files[0]}", **settings)


def file_input(form: str, **settings: object) -> Case:
    def case(site: Site) -> Job:
        log = site.log(form)
        return run(site, log.records, inputs={"file": log.files[0].with_name("*"), **settings})

    return case


def drop_folder(form: str) -> Case:
    def case(site: Site) -> Job:
        log = site.log(form)
        shutil.copytree(log.files[0].parent, site.folder / "home/data/b/managed_bucket/import/ready")
        return run(site, log.records, harvest="true")

    return case


def bucket_input(site: Site) -> Job:
    return run(site, site.store(name="source"), inputs={"bucket": "/source"})


def posts(site: Site) -> Job:
    (port, token), log = site.serve(), site.log()
    flags = ["--server", f"http://127.0.0.1:{port}", "--token", token]
    subprocess.run(tailrace("bucket", "add", site.bucket("events"), *flags), check=True, stderr=subprocess.DEVNULL)
    command = [sys.executable, HERE / "service/post.py", log.files[0], port, token, "8", "1"]
    return Job(command, lambda: stored("/events"), log.records)


def run_buckets(site: Site) -> Job:
    job = harvest()(site)
    return Job(python("tailrace.run_buckets('b.json')"), job.count, job.expected)


def on_stored(command: list[str], count=lines_out, form: str = "JSON lines", **settings: object) -> Case:
    return lambda site: Job(command, count, site.store(form, **settings))


def logs(site: Site) -> Job:
    log = site.log("text")
    site.bucket(harvest=f"cat {log.files[0]} >&2")
    subprocess.run(tailrace("run", "b.json"), check=True, stderr=subprocess.DEVNULL)
    return Job(tailrace("logs", "/b"), lambda: Path("out").read_bytes().count(b"HTTP/1.1"), log.records)


def file_output(site: Site) -> Job:
    job = harvest(outputs={"file": "sent"})(site)
    return Job(job.command, lambda: Path("sent").read_bytes().count(b"\n"), job.expected)


def posted(kind: str, scheme: str, mark: bytes) -> Case:
    def case(site: Site) -> Job:
        counts = []

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def do_POST(self) -> None:
                counts.append(self.rfile.read(int(self.headers["Content-Length"])).count(mark))
                self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

        server = site.servers.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        site.servers.callback(server.shutdown)
        job = harvest(outputs={kind: f"{scheme}://127.0.0.1:{server.server_port}"})(site)
        return Job(job.command, lambda: sum(counts), job.expected)

    return case


def mock_kafka(site: Site) -> tuple[Producer, str]:
    producer = site.servers.enter_context(Producer({"test.mock.num.brokers": 1, "log_level": 0}))
    (broker,) = producer.list_topics(timeout=60).brokers.values()
    return producer, f"{broker.host}:{broker.port}"


def kafka_input(site: Site) -> Job:
    (producer, brokers), log = mock_kafka(site), site.log()
    for number, line in enumerate(log.files[0].read_bytes().splitlines()):
        producer.produce("events", line, partition=number % 4)
    producer.flush(60)
    return run(site, log.records, inputs={"kafka": {"brokers": brokers, "topic": "events"}})


def kafka_output(site: Site) -> Job:
    _, brokers = mock_kafka(site)

    def produced() -> int:
        with Consumer({"bootstrap.servers": brokers, "group.id": "count", "log_level": 0}) as consumer:
            return sum(consumer.get_watermark_offsets(TopicPartition("events", n), 60)[1] for n in range(4))

    job = harvest(outputs={"kafka": {"brokers": brokers, "topic": "events"}})(site)
    return Job(job.command, produced, job.expected)


FAMILIES = {
    "run": {
        **{f"a script: {form}": harvest(form) for form in [*SHAPES[:-1], "text"]},
        "a script and a stream script": harvest(stream={"script": ENRICH}),
        "time_field, over a year": harvest("a year", time_field="ts"),
        "dedupe": harvest(dedupe={"key": "ts"}),
        "file input": file_input("JSON lines"),
        "file input: files of 100 records": file_input("files of 100 records"),
        "file input: CSV": file_input("CSV"),
        "file input: multiline": file_input("stack traces", multiline={"start": r"^\d"}),
        "drop folder": drop_folder("JSON lines"),
        "drop folder: files of 100 records": drop_folder("files of 100 records"),
        "bucket input": bucket_input,
        "HTTP posts, 8 at a time": posts,
        "archive": harvest(archive="archive"),
        "file output": file_output,
        "webhook output": posted("webhook", "http", b"\n"),
        "replay": on_stored(tailrace("replay", "b.json", "--date", "today"), stored, stream={"script": ENRICH}),
        "run_buckets": run_buckets,
        "replay_bucket": on_stored(python("tailrace.replay_bucket('b.json', 'today')"), stored),
    },
    "reading a bucket": {
        "cat": on_stored(tailrace("cat", "/b")),
        "cat: a year": on_stored(tailrace("cat", "/b"), form="a year", time_field="ts"),
        "logs": logs,
        "read_lines": on_stored(python("sum(b.count(10) for b in tailrace.read_lines('/b'))"), number_out),
        "read_records": on_stored(python("sum(1 for _ in tailrace.read_records('/b'))"), number_out),
    },
    "the first query of a bucket": {
        **{form: on_stored(tailrace("query", COUNT_SQL), total_out("n"), form) for form in SHAPES[:-1]},
        "a year": on_stored(tailrace("query", COUNT_SQL), total_out("n"), "a year", time_field="ts"),
        "printing every record": on_stored(tailrace("query", 'FROM "/b"')),
        "query()": on_stored(python("""tailrace.query('FROM "/b"').num_rows"""), number_out),
    },
}

SMALL_FAMILIES = {
    # The mock keeps no more than this.
    ("run, with a 25th of the records", 25): {
        "a script": harvest(),
        "kafka input": kafka_input,
        "kafka output": kafka_output,
    },
    ("run, with a 2,000th of the records", 2000): {
        "a script": harvest(),
        "notify output": posted("notify", "json", b'"title"'),
    },
}
