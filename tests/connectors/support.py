"""A bucket under test, and a web server for it to talk to."""

import asyncio
import json
import re
import threading
from contextlib import asynccontextmanager, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tailrace import run_buckets
from tailrace.bucket.settings import BucketSettings
from tailrace.config.document import load_document
from tailrace.config.settings import validate
from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.delivery import OutputDelivery
from tailrace.errors import InvalidInput
from tailrace.records.batch import Chunk
from tailrace.store.health import PartHealth
from tailrace.store.journal import Journal
from tailrace.store.names import Address
from tailrace.store.reading import snapshot
from tailrace.store.writer import Store
from tests.support import eventually, json_lines


class RecordedHealth(PartHealth):
    """Lists each failure once, and keeps those that are open."""

    def __init__(self, causes):
        self._causes, self._open = causes, {}

    @property
    def failures(self):
        return self._open

    def fail(self, cause, name="", *, is_logged=False):
        if self._open.get(name) != cause:
            self._causes.append(cause)
        self._open[name] = cause

    def clear(self, name=""):
        self._open.pop(name, None)


class Bucket:
    def __init__(self, tailrace, name, settings):
        self.tailrace = tailrace
        self.name = f"/{name}"
        self.file = tailrace.write(f"{name}.yaml", json.dumps(settings, indent=1))
        self.failures = []

    def run_here(self):
        """`run --once` in this process, which is quicker than the command."""
        [report] = run_buckets(self.file, once=True)
        assert report.failures == []

    def run_once(self, **options):
        return self.tailrace("run", self.file, "--once", **options)

    def start(self, **options):
        return self.tailrace.start("run", self.file, **options)

    def stored(self, stream="records"):
        try:
            return json_lines(b"".join(extent.read() for extent in snapshot(Address(self.name, stream))))
        except InvalidInput:  # it has not run yet
            return []

    def messages(self, stream="records"):
        return [record["message"] for record in self.stored(stream)]

    def wait_for(self, message):
        eventually(lambda: message in self.messages())

    @asynccontextmanager
    async def opened(self):
        """Its settings and a connector's context, in this process, where a test can shorten the waits."""
        with closing(Store(self.name)) as store:
            journal = Journal(store, echo=lambda _: None, is_passthrough=True)
            committing = asyncio.create_task(journal.keep_committing())
            yield (
                validate(BucketSettings, load_document(self.file)),
                ConnectorContext(journal, None, (), self.failures.append, health=RecordedHealth(self.failures)),
            )
            await journal.sync()
            committing.cancel()


async def store_records(context, records):
    await context.journal.add([Chunk("test", as_lines(records).encode(), 1, "json")])
    await context.journal.sync()


def drain(bucket, records=()):
    """Store records, and deliver all that the first output has not."""

    async def main():
        async with bucket.opened() as (bucket_settings, context):
            await store_records(context, records)
            await OutputDelivery(bucket_settings.outputs[0], "records", context).drain()

    asyncio.run(main())


async def soon(condition):
    await asyncio.to_thread(eventually, condition)


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def numbered(count, start=0):
    return [{"n": number} for number in range(start, start + count)]


def without_epoch(text):
    changed, count = re.subn(r":[0-9a-f]{16}@", "@", text)
    assert count == 1, text
    return changed


def append(path, text):
    with path.open("ab") as file:
        file.write(text if isinstance(text, bytes) else text.encode())


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def records(self):
        return json_lines(self.body)


class Server(ThreadingHTTPServer):
    """`answer` gives a request's status, or its status, headers and body."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"
        self.answer = lambda request: 200
        self.requests = []
        self.accepted = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def records(self):
        return [record for request in list(self.accepted) for record in request.records]

    def handle_error(self, request, client_address):
        """Some tests make the client hang up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = Request(self.path, dict(self.headers), self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        answer = self.server.answer(request)
        status, headers, body = answer if isinstance(answer, tuple) else (answer, {}, b"")
        if status < 300:
            self.server.accepted.append(request)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
