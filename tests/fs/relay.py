"""A TCP relay in front of a test's server, which can simulate a failing network."""

import socket
import threading
from contextlib import suppress

UNAVAILABLE = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"


class Relay:
    """`on_request` and `on_answer` see each chunk. If one returns bytes, the client gets them and is disconnected."""

    def __init__(self, port):
        self.on_request = self.on_answer = lambda chunk: None
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._target)) as server:
            answers = threading.Thread(target=self._copy, args=[server, client, client, "on_answer"], daemon=True)
            answers.start()
            self._copy(client, server, client, "on_request")
            answers.join()

    def _copy(self, source, sink, client, hook):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(1 << 16):
                if (reply := getattr(self, hook)(chunk)) is not None:
                    client.sendall(reply)
                    break
                sink.sendall(chunk)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def http_error(status, body=UNAVAILABLE):
    return b"HTTP/1.1 %d Error\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)
