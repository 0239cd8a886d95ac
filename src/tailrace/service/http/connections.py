"""Limits on connections, which apply before any token is checked: the size of a head, idle time, and their number."""

import asyncio
import resource
from collections import defaultdict
from contextlib import suppress
from typing import cast

import msgspec
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

MAX_HEAD_BYTES = 32 << 10
MAX_HEADERS = 100
HEAD_TIMEOUT_S = 20.0
KEEP_ALIVE_S = 75

MAX_CONNECTIONS = 1024
FILES_PER_CONNECTION = 4
_MAX_PIPELINED = 32
_LINGER_S = 5.0
_HEAD_TOO_LARGE = f"the request line and headers are over {MAX_HEAD_BYTES >> 10} KiB or {MAX_HEADERS} lines."


def max_connections() -> int:
    """Connections get at most a quarter of the files that the process may open. The rest are for buckets."""
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return MAX_CONNECTIONS if open_files < 0 else min(MAX_CONNECTIONS, open_files // FILES_PER_CONNECTION)


class _HeadTooLarge(Exception):
    """Stops the parser from inside its callback."""


class LimitedConnection(HttpToolsProtocol):
    """uvicorn's protocol would buffer a head of any size, and wait for it for ever."""

    _deadline = 0.0
    """The loop's time by which the next request's head must be complete."""
    _unparsed_bytes = 0
    _is_refused = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.time() + HEAD_TIMEOUT_S
        if len(self.connections) > max_connections():
            self._make_room()

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        self._unparsed_bytes += len(data)
        super().data_received(data)
        if len(self.pipeline) > _MAX_PIPELINED:
            self._abort()
        elif not self._is_refused and (self._unparsed_bytes > MAX_HEAD_BYTES or len(self.headers or ()) > MAX_HEADERS):
            self._refuse_head()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._deadline = self.loop.time() + HEAD_TIMEOUT_S

    def on_headers_complete(self) -> None:
        self._unparsed_bytes = 0
        size = len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
        if size > MAX_HEAD_BYTES or len(self.headers) > MAX_HEADERS:
            self._refuse_head()
            raise _HeadTooLarge
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        if self.cycle.response_complete:
            self.cycle.body = bytearray()  # what was left unread
        self._deadline = self.loop.time() + KEEP_ALIVE_S
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        if not self._is_refused:
            super().send_400_response(msg)

    def close_if_overdue(self) -> None:
        """A request that is under way has its own timeout, and an answer takes as long as its reader likes."""
        is_sending = self.transport.get_write_buffer_size() > 0
        if self.loop.time() > self._deadline and not (self._is_serving or is_sending):
            self._abort()

    @property
    def _is_serving(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _refuse_head(self) -> None:
        """Answer 431, and discard input for a while. Closing now would reset the connection, and lose the answer."""
        self._is_refused, self.url, self.headers = True, b"", []
        if self._is_serving:
            return self._abort()
        body = msgspec.json.encode({"error": _HEAD_TOO_LARGE})
        headers = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(body)
        self.transport.write(STATUS_LINE[431] + headers + body)
        with suppress(NotImplementedError, OSError):  # TLS cannot close one direction
            self.transport.write_eof()
        self._deadline = self.loop.time() + _LINGER_S
        return None

    def _make_room(self) -> None:
        """Close the longest-waiting connection of the token that has the most. Idle connections count as one token."""
        by_token = defaultdict(list)
        for each in cast(set[LimitedConnection], self.connections) - {self}:
            caller = each._is_serving and each.cycle.scope.get("user")
            by_token[caller].append(each)
        most = max(by_token.values(), key=len)
        min(most, key=lambda each: each._deadline)._abort()

    def _abort(self) -> None:
        self.connections.discard(self)
        self.transport.abort()
