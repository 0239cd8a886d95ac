"""The other end of the webhook, which comes and goes."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal

Mood = Literal["up", "gone", "refuses", "hangs up"]
OUTAGES: list[Mood] = ["gone", "refuses", "hangs up"]


class Receiver:
    def __init__(self) -> None:
        self.mood: Mood = "up"
        self.taken: list[tuple[str, int, dict]] = []
        """Each record after the two parts of its id, repeats too."""
        self._server = self._listen(0)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def become(self, mood: Mood) -> None:
        if self.mood == "gone":
            self._server = self._listen(self._server.server_port)
        if mood == "gone":
            self._server.shutdown()
            self._server.server_close()
        self.mood = mood

    def _listen(self, port: int) -> ThreadingHTTPServer:
        server = _Server(("127.0.0.1", port), _Handler)
        server.receiver = self
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        return server


class _Server(ThreadingHTTPServer):
    receiver: Receiver

    def handle_error(self, request: object, client_address: object) -> None:
        """Senders are killed in the middle of requests."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        receiver, size = self.server.receiver, int(self.headers["Content-Length"])
        mood, body = receiver.mood, self.rfile.read(size)
        if len(body) < size:
            return
        if mood != "refuses":
            prefix, _, first = self.headers["Tailrace-Id"].rpartition("@")
            receiver.taken += [(prefix, at, json.loads(line)) for at, line in enumerate(body.splitlines(), int(first))]
        if mood != "hangs up":
            self.send_response(503 if mood == "refuses" else 200)
            self.end_headers()

    def log_message(self, *_: object) -> None:
        pass
