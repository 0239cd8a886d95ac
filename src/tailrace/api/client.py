"""The HTTP client through which commands talk to a running service. It does not need the `serve` extra."""

import ipaddress
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

import msgspec
import urllib3

from tailrace.bucket.aleph2.scripting import unwrap
from tailrace.config.document import missing_file, parse_document, read_text
from tailrace.errors import InvalidInput, Problem, TailraceError
from tailrace.records.batch import Reject
from tailrace.service.access import checked_name, parse_prefix
from tailrace.store.damage import raising_notices
from tailrace.store.names import parse_address

if TYPE_CHECKING:
    from tailrace.pipeline.trial import TrialReport

__all__ = ["Client", "parse_prefix"]

_CONNECT_TIMEOUT_S = 10


class Client:
    def __init__(self, url: str, token: str | None, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._url = url.rstrip("/") if "://" in url else f"http://{url}"
        _check_url(self._url)
        if not token:
            raise InvalidInput("there is no token. Set TAILRACE_TOKEN to one from: tailrace token create")
        if not (token.strip().isascii() and token.strip().isprintable()):
            raise InvalidInput("the token has characters that are not printable ASCII. Copy it again.")
        self._headers = {"Authorization": f"Bearer {token.strip()}", "Accept": "application/yaml, application/json"}
        self._connections = urllib3.PoolManager(
            retries=False, timeout=urllib3.Timeout(connect=_CONNECT_TIMEOUT_S, read=None)
        )

    def call(self, method: str, kind: str, name: str = "", body: bytes | None = None, **query: Any) -> Any:
        """Send a request to `/api/KIND/NAME`, and return the decoded JSON response, or `None` if it is empty."""
        with self._request(method, kind, name, body, query) as response:
            return msgspec.json.decode(data) if (data := response.read()) else None

    def text(self, kind: str, name: str) -> str:
        with self._request("GET", kind, name, None, {}) as response:
            data = response.read()
            is_json = response.headers.get("content-type") == "application/json"
            return (msgspec.json.format(data, indent=2) if is_json else data).decode()

    def read_lines(self, name: str, days: list[date] | None, *, follow: bool) -> Iterator[bytes]:
        """Yield a bucket's stored data in blocks of whole JSON lines, as they arrive."""
        name, day_range = str(parse_address(name)), f"{days[0]}..{days[-1]}" if days else None
        with self._request("GET", "records", name, None, {"date": day_range, "follow": follow}) as response:
            if others := response.headers.get("Tailrace-Also-On"):
                self._warn(f"This is one node's part of {name}. The rest is on {others}.")
            yield from raising_notices(_whole_lines(response), self._warn if follow else None)
        if follow:
            raise TailraceError(f"{self._url} has stopped, or the token was revoked.")

    def send_bucket(self, method: str, kind: str, file: Path, **query: Any) -> Any:
        """Send a bucket file. Error messages name the file, as they do when the bucket is run locally."""
        text = read_text(file)
        document = parse_document(text, file)
        data = unwrap(document).data if isinstance(document.data, dict) else {}
        name = checked_name(str(data.get("full_name") or self.full_name(file.stem)))
        try:
            return self.call(method, kind, name, text.encode(), **query)
        except TailraceError as error:
            lines = (
                f"{file}{line[len(name) :]}" if line.startswith(f"{name}:") else line for line in str(error).split("\n")
            )
            raise type(error)("\n".join(lines)) from None

    def try_bucket(
        self, file: Path, *, num_objects: int, max_runtime: timedelta, log: Callable[[str], None]
    ) -> "TrialReport":
        from tailrace.pipeline.trial import TrialReport

        trial = self.send_bucket(
            "POST", "trials", file, num_objects=num_objects, max_runtime_s=max_runtime.total_seconds()
        )
        for line in trial["log"]:
            log(line)
        rejects = msgspec.convert(trial["rejects"], list[Reject])
        return TrialReport([line.encode() for line in trial["lines"]], rejects, trial["failures"])

    def add_library(self, jar: Path, name: str | None) -> str:
        """Upload a zip or jar file, and return the library's full name."""
        if not jar.is_file():
            raise InvalidInput(Problem(missing_file(jar), str(jar)))
        return str(self.call("PUT", "libraries", self.full_name(name or jar.name), jar.read_bytes())["name"])

    def full_name(self, name: str) -> str:
        """Resolve a name that has no leading slash against the token's prefix."""
        prefix = "" if name.startswith("/") else f"{self.call('GET', 'me')['prefix'].removesuffix('/')}/"
        return checked_name(prefix + name)

    @contextmanager
    def _request(
        self, method: str, kind: str, name: str, body: bytes | None, query: dict[str, Any]
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        query_string = urlencode({key: value for key, value in query.items() if value is not None}, doseq=True)
        url = f"{self._url}/api/{kind}{quote(name, errors='replace')}?{query_string}"
        try:
            with self._connections.request(
                method, url, body=body, headers=self._headers, preload_content=False
            ) as response:
                if response.status >= 300:
                    raise self._error_from(response)
                yield response
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error.__cause__, "strerror", None) or error.args[0]
            raise TailraceError(f"{self._url}: {cause}. Is tailrace serve running there?") from None

    def _error_from(self, response: urllib3.BaseHTTPResponse) -> TailraceError:
        message = f"{self._url} answered {response.status} {response.reason}."
        with suppress(msgspec.DecodeError, KeyError):
            message = msgspec.json.decode(response.read(), type=dict[str, str])["error"]
        return InvalidInput(message) if response.status in (400, 404, 413) else TailraceError(message)


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise InvalidInput(f'--server: "{url}" is not a URL like https://logs.example.com:8600.') from None
    if parts.scheme == "http" and not _is_loopback(parts.hostname):
        raise InvalidInput(f"--server: the token would cross the network in the clear. Use https://{parts.netloc}.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _whole_lines(response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    unfinished = b""
    while data := response.read1(1 << 20):
        whole, newline, unfinished = (unfinished + data).rpartition(b"\n")
        yield whole + newline
