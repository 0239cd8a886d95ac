"""Whatever one caller sends or fails to send, the records of another bucket get through."""

import gzip
import resource
import select
import socket
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress

import psutil
import pytest

from tailrace.service.http.bodies import read_deadline
from tests.support import eventually

pytestmark = pytest.mark.usefixtures("shared_service")

BODY_ROUTES = [
    "POST /api/records/team/a",
    "PUT /api/buckets/team/a",
    "PUT /api/libraries/team/x.jar",
    "POST /api/trials/team/a",
    "POST /api/playground/team/a",
]


@pytest.fixture
def send(service):
    """Opens a connection and sends some bytes on it."""
    host, port = service.url.removeprefix("http://").split(":")

    def send(data=b""):
        connection = connections.enter_context(socket.create_connection((host, port), timeout=60))
        connection.sendall(data)
        return connection

    with ExitStack() as connections:
        yield send


@pytest.fixture
def others_get_through(admin, editor):
    editor.put("/team/a", description="misused")
    editor.put("/team/b", description="another bucket of the same token")
    admin.put("/other", description="another token's bucket")

    def check():
        assert admin.post("/other", {})["accepted"] == editor.post("/team/b", {})["accepted"] == 1

    return check


def head(route, caller, length):
    return f"{route} HTTP/1.1\r\nAuthorization: Bearer {caller.token}\r\nContent-Length: {length}\r\n\r\n".encode()


def status_on(connection):
    """The answer's status, or `None` if the connection was closed without one."""
    with suppress(ConnectionError):
        return int(connection.recv(4096)[9:12] or 0) or None


@pytest.mark.parametrize(
    "start",
    [
        b"GET /healthz HTTP/1.1\r\nX: " + b"x" * (1 << 20),
        b"GET /" + b"x" * (1 << 20),
        b"GET /healthz HTTP/1.1\r\n" + b"X: y\r\n" * 150,
        b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 33_000 + b"\r\n\r\n",
    ],
    ids=["header", "line", "many", "complete"],
)
def test_a_huge_head_gets_431_without_a_token_and_before_its_end(send, start):
    assert status_on(send(start)) == 431


def test_a_large_head_within_the_limit_is_served_again_and_again(send):
    connection = send()
    for _ in range(3):
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 30_000 + b"\r\n\r\n")
        answer = b""
        while not answer.endswith(b"}"):
            answer += connection.recv(4096) or b"closed}"
        assert answer.startswith(b"HTTP/1.1 200")


def test_endless_trailers_end_the_connection(send, editor, others_get_through):
    start = head(BODY_ROUTES[0], editor, 0).replace(b"Content-Length: 0", b"Transfer-Encoding: chunked")
    connection = send(start + b"3\r\n{}\n\r\n0\r\nX: ")
    with pytest.raises(ConnectionError):
        for _ in range(1000):
            connection.sendall(b"x" * 100_000)
    assert editor.records("/team/a") == []


def test_a_fast_start_earns_no_time_for_a_later_trickle():
    assert read_deadline(20, now=1, received=60 << 20) == 21
    assert read_deadline(21, now=15, received=2048) == 21.5


@pytest.mark.slow
def test_stalls_trickles_and_idle_connections_time_out(send, editor, others_get_through):
    stalled = [send(head(route, editor, 1000) + b"#") for route in BODY_ROUTES]
    trickles = [send(head(route, editor, 1000)) for route in BODY_ROUTES]
    idle, slow_head = send(), send(b"GET /healthz HTTP/1.1\r\nX: ")
    following = editor.request("GET", "/api/records/team/a?follow=true", preload_content=False)
    others_get_through()
    waiting = {*trickles, slow_head}
    for _ in range(200):
        if not (waiting := waiting - set(select.select(list(waiting), [], [], 0.3)[0])):
            break
        for connection in waiting:
            with suppress(ConnectionError):
                connection.send(b"x")
    assert not waiting
    assert {*map(status_on, stalled + trickles)} == {408} and {*map(status_on, [idle, slow_head])} == {None}
    editor.post("/team/a", {"n": 1})
    assert following.read1() == b'{"n": 1}\n'


@pytest.mark.slow
def test_stalled_uploads_of_many_tokens_give_way(service, send, admin, editor, others_get_through):
    callers = [editor] * 4 + [service.caller(f"more{n}", "editor") for n in range(3)]
    for number, caller in enumerate(callers):
        send(head(BODY_ROUTES[number % 2 * 2], caller, 64 << 20) + b"\n" * (63 << 20))
        others_get_through()
    large = b'{"text": "%s"}\n' % (b"x" * 1000) * 10_000
    assert admin("POST", "/api/records/other", large)["accepted"] == 10_000


@pytest.mark.slow
@pytest.mark.usefixtures("stopped")
def test_many_compressed_posts_stay_within_the_stated_memory(service, editor, others_get_through):
    body = gzip.compress(b'{"text": "%s"}\n' % (b"x" * 1000) * 30_000)
    others_get_through()
    process = psutil.Process(service.process.pid)
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(24) as threads:
        posts = [threads.submit(editor.request, "POST", "/api/records/team/a", body) for _ in range(24)]
        others_get_through()
        while not all(post.done() for post in posts):
            peak = max(peak, process.memory_info().rss)
            wait(posts, timeout=0.01)
    statuses = [post.result().status for post in posts]
    assert peak - before < 256 << 20
    assert 200 in statuses and set(statuses) <= {200, 429}
    assert editor.status("/team/a")["counts"]["records"] == statuses.count(200) * 30_000


@pytest.mark.slow
def test_idle_connections_cannot_use_up_the_open_files(stopped):
    service = stopped.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
    service.admin.put("/a", description="x")
    host, port = service.url.removeprefix("http://").split(":")
    with ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection((host, port), timeout=60)) for _ in range(400)]
        assert service.caller("new", "editor").post("/a", {})["accepted"] == 1
        assert status_on(idle[0]) is None
        eventually(lambda: psutil.Process(service.process.pid).num_fds() < 128, seconds=10)
