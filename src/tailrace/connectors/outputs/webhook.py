"""Posting records over HTTP."""

import math
import re
from datetime import timedelta
from http import HTTPStatus
from urllib.parse import quote, unquote, urlsplit

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader, NameResolutionError, NewConnectionError

from tailrace.config.values import format_duration
from tailrace.connectors.outputs.sender import REFUSING_STATUSES, Parcel, Refused
from tailrace.connectors.retries import ConnectorUnavailable
from tailrace.connectors.secrets import Expanded, hide
from tailrace.connectors.settings import OutputSettings

_ADVICE = {
    **dict.fromkeys((301, 302, 303, 307, 308), ". Redirects are not followed: write the final URL"),
    415: ". It may want JSON: set body to array or record",
}
_MOST_ANSWER_BYTES = 64 << 10
_MOST_QUOTED = 200


class WebhookSender:
    def __init__(self, url: Expanded, settings: OutputSettings) -> None:
        # A token is often in the path or the query, also where the URL is written out.
        self.label = "webhook " + re.sub(r"^(\w+://)(?:[^/?#]*@)?([^/?#]*).*", r"\1\2", url.written)
        self.most_records = 1 if settings.body == "record" else settings.batch
        self._url = url
        self._settings = settings
        self._headers = _headers(url, settings)
        self._too_large_bytes = math.inf
        self._pool = urllib3.PoolManager(retries=False, timeout=settings.timeout.total_seconds())

    def send(self, parcel: Parcel) -> None:
        body = self._body(parcel)
        if len(body) >= self._too_large_bytes and len(parcel.records) > 1:
            raise Refused("the server has found a smaller request too large")
        first_id = quote(parcel.id, safe="/:@")
        headers = {**self._headers, "Tailrace-Id": first_id, "Idempotency-Key": f"{first_id}+{len(parcel.records)}"}
        try:
            answer = self._pool.request("POST", self._url.value, body=body, headers=headers, preload_content=False)
        except HTTPError as error:
            raise ConnectorUnavailable(self._hidden(self._cause(error))) from None
        text = _start_of(answer)
        if 200 <= answer.status < 300:
            return
        quoted = " ".join(self._hidden(text).split())[:_MOST_QUOTED]
        cause = f"the answer was {_status(answer.status)}" + (f" ({quoted})" if quoted else "")
        if answer.status in REFUSING_STATUSES and "Retry-After" not in answer.headers:
            if answer.status == 413:
                self._too_large_bytes = min(len(body), self._too_large_bytes)
            raise Refused(cause)
        raise ConnectorUnavailable(cause + _ADVICE.get(answer.status, ""), _retry_after(answer))

    def close(self) -> None:
        self._pool.clear()

    def _body(self, parcel: Parcel) -> bytes:
        match self._settings.body:
            case "lines":
                return parcel.as_lines()
            case "array":
                return b"[%s]" % b",".join(parcel.records)
        return parcel.records[0]

    def _cause(self, error: HTTPError) -> str:
        """The system's words rather than urllib3's, which quote the URL."""
        if isinstance(error, NameResolutionError):
            return "the host's name was not found"
        if isinstance(error, urllib3.exceptions.TimeoutError) and not isinstance(error, NewConnectionError):
            return f"there was no answer in {format_duration(self._settings.timeout)}"
        system = next((cause for cause in (error.__cause__, *error.args) if isinstance(cause, OSError)), None)
        return f"the request failed: {(system.strerror or system) if system else 'the answer is not HTTP'}"

    def _hidden(self, text: str) -> str:
        text = hide(text, [self._url, *self._settings.headers.values()])
        login = self._headers.get("Authorization")  # one from the URL is in Base64, which `hide` does not know
        return text.replace(login, "(the login)") if login else text


def _headers(url: Expanded, settings: OutputSettings) -> urllib3.HTTPHeaderDict:
    headers = urllib3.HTTPHeaderDict({"User-Agent": "tailrace"})
    headers["Content-Type"] = "application/x-ndjson" if settings.body == "lines" else "application/json"
    if (parts := urlsplit(url.value)).username is not None:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers.update(urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8"))
    headers.update({name: text.value for name, text in settings.headers.items()})
    return headers


def _start_of(answer: urllib3.BaseHTTPResponse) -> str:
    """The status has said what became of the records, so a body that is broken or endless changes nothing."""
    try:
        return answer.read(_MOST_ANSWER_BYTES).decode(errors="replace")
    except HTTPError:
        return ""
    finally:
        answer.close()  # a connection whose answer was read to its end is back in the pool already


def _status(code: int) -> str:
    return f"{code} {HTTPStatus(code).phrase}" if code in list(HTTPStatus) else str(code)


def _retry_after(answer: urllib3.BaseHTTPResponse) -> timedelta:
    try:
        return timedelta(seconds=urllib3.Retry().get_retry_after(answer) or 0)
    except (InvalidHeader, OverflowError, ValueError):
        return timedelta()
