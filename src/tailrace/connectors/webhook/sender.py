"""Posting records over HTTP."""

import math
import re
from datetime import timedelta
from http import HTTPStatus
from urllib.parse import quote, unquote, urlsplit

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader, NameResolutionError, NewConnectionError

from tailrace.config.values import format_duration
from tailrace.connectors.retries import ConnectorUnavailable
from tailrace.connectors.secrets import Expanded, header_parts, hide
from tailrace.connectors.sending import REFUSING_STATUSES, DeliveryBatch, RecordsRefused, Sender

_ADVICE = {
    **dict.fromkeys((301, 302, 303, 307, 308), ". Redirects are not followed: write the final URL"),
    415: ". It may want JSON: set body to array or record",
}
_MAX_RESPONSE_BYTES = 64 << 10
_MAX_QUOTED_CHARACTERS = 200


class WebhookSender(Sender):
    def __init__(self, url: Expanded, headers: dict[str, Expanded], body: str, batch: int, timeout: timedelta) -> None:
        # The label has only the host, because the path or the query often contains a token.
        self.label = "webhook " + re.sub(r"^(\w+://)(?:[^/?#]*@)?([^/?#]*).*", r"\1\2", url.written)
        self.max_records = 1 if body == "record" else batch
        self.needs_same_batch = self.max_records > 1  # the Idempotency-Key includes the count
        self._url = url
        self._body_format = body
        self._timeout = timeout
        self._secrets = [url, *headers.values()]
        self._headers = _request_headers(url, headers, body)
        self._too_large_bytes = math.inf
        self._pool = urllib3.PoolManager(retries=False, timeout=timeout.total_seconds())

    def send(self, batch: DeliveryBatch) -> None:
        body = self._body(batch)
        if len(body) >= self._too_large_bytes and len(batch.records) > 1:
            raise RecordsRefused("the server has already refused a smaller request as too large")
        first_id = quote(batch.id, safe="/:@")
        headers = {**self._headers, "Tailrace-Id": first_id, "Idempotency-Key": f"{first_id}+{len(batch.records)}"}
        try:
            response = self._pool.request("POST", self._url.value, body=body, headers=headers, preload_content=False)
        except HTTPError as error:
            raise ConnectorUnavailable(self._redact(self._describe(error))) from None
        text = _read_body(response)
        if 200 <= response.status < 300:
            return
        quoted = " ".join(self._redact(text).split())[:_MAX_QUOTED_CHARACTERS]
        cause = f"the answer was {_status(response.status)}" + (f" ({quoted})" if quoted else "")
        if response.status in REFUSING_STATUSES and "Retry-After" not in response.headers:
            if response.status == 413:
                self._too_large_bytes = min(len(body), self._too_large_bytes)
            raise RecordsRefused(cause)
        raise ConnectorUnavailable(cause + _ADVICE.get(response.status, ""), _retry_after(response))

    def close(self) -> None:
        self._pool.clear()

    def _body(self, batch: DeliveryBatch) -> bytes:
        match self._body_format:
            case "lines":
                return batch.as_lines()
            case "array":
                return b"[%s]" % b",".join(batch.records)
        return batch.records[0]

    def _describe(self, error: HTTPError) -> str:
        """Describe a failed request in the operating system's words, because urllib3's messages quote the URL."""
        if isinstance(error, NameResolutionError):
            return "the host's name was not found"
        if isinstance(error, urllib3.exceptions.TimeoutError) and not isinstance(error, NewConnectionError):
            return f"there was no answer in {format_duration(self._timeout)}"
        system = next((cause for cause in (error.__cause__, *error.args) if isinstance(cause, OSError)), None)
        return f"the request failed: {(system.strerror or system) if system else 'the answer is not HTTP'}"

    def _redact(self, text: str) -> str:
        _, *headers = self._secrets
        return hide(
            text,
            self._secrets,
            also=(part for header in headers if not header.secrets for part in header_parts(header.value)),
        )


def _request_headers(url: Expanded, custom: dict[str, Expanded], body: str) -> urllib3.HTTPHeaderDict:
    headers = urllib3.HTTPHeaderDict({"User-Agent": "tailrace"})
    headers["Content-Type"] = "application/x-ndjson" if body == "lines" else "application/json"
    if (parts := urlsplit(url.value)).username is not None:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers.update(urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8"))
    headers.update({name: text.value for name, text in custom.items()})
    return headers


def _read_body(response: urllib3.BaseHTTPResponse) -> str:
    """Read the start of a response. Only the status decides about the records, so a broken body is no error."""
    try:
        return response.read(_MAX_RESPONSE_BYTES).decode(errors="replace")
    except HTTPError:
        return ""
    finally:
        response.close()  # if the body was read to its end, the connection is already back in the pool


def _status(code: int) -> str:
    return f"{code} {HTTPStatus(code).phrase}" if code in list(HTTPStatus) else str(code)


def _retry_after(response: urllib3.BaseHTTPResponse) -> timedelta:
    try:
        return timedelta(seconds=urllib3.Retry().get_retry_after(response) or 0)
    except (InvalidHeader, OverflowError, ValueError):
        return timedelta()
