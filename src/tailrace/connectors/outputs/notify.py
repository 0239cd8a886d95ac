"""A notification for each record, through Apprise."""

import logging
import re
from typing import Any

import msgspec

from tailrace.connectors.outputs.sender import REFUSING_STATUSES, Parcel, Refused
from tailrace.connectors.outputs.values import field_values, plain
from tailrace.connectors.retries import ConnectorUnavailable
from tailrace.connectors.secrets import Expanded, hide
from tailrace.connectors.settings import OutputSettings
from tailrace.errors import InvalidInput, needs_extra

with needs_extra("notify", "notify"):
    import apprise

logging.getLogger("apprise").propagate = False  # its messages quote URLs

_PLACEHOLDER = re.compile(r"\{([\w@$][\w@$. -]*)\}")
# Chat services page a whole channel for these even in plain text. A zero-width space after the @ stops that.
_MENTION = re.compile(r"(?<!\w)@(?=(?:everyone|here|channel|all|room)\b)|(?<=<)@")
# Apprise gives a service's HTTP status only in its log, in a wording that nearly all of its plug-ins share.
_STATUS = re.compile(r"\berror=(\d{3})\b")


def load_service(url: Expanded) -> Any:
    if (service := apprise.Apprise.instantiate(url.value)) is None:
        raise InvalidInput(f"{_label(url)}: Apprise does not take this URL. One looks like slack://TOKEN/CHANNEL.")
    return service


class NotifySender:
    most_records = 1

    def __init__(self, url: Expanded, settings: OutputSettings, bucket: str) -> None:
        self.label = _label(url)
        self._url = url
        self._settings = settings
        self._bucket = bucket
        self._service: Any = None

    def send(self, parcel: Parcel) -> None:
        if self._service is None:
            self._service = load_service(self._url)
        title = _filled(self._settings.title, parcel) or self._bucket
        body = _filled(self._settings.template, parcel) or _every_field(parcel)
        result = apprise.Apprise(self._service).notify(
            body[: self._service.body_maxlen],
            " ".join(title.split())[: self._service.title_maxlen or None],
            body_format=apprise.NotifyFormat.TEXT,
            log_level=logging.WARNING,
        )
        if not result:
            causes = " ".join(entry.message for entry in result.logs())
            failure = Refused if _is_refusal(causes) else ConnectorUnavailable
            raise failure(hide(causes, [self._url]).rstrip(".") or "the notification was not sent")

    def close(self) -> None:
        self._service = None


def _is_refusal(causes: str) -> bool:
    """One URL may have several targets, and one that could not be reached is still owed the notification."""
    statuses = set(map(int, _STATUS.findall(causes)))
    return bool(statuses) and statuses <= REFUSING_STATUSES and "connection error" not in causes.lower()


def _label(url: Expanded) -> str:
    """Any part of a URL after its scheme may be a token."""
    return "notify " + re.sub(r"(?s)(?<=://).*", "", url.written)


def _filled(template: str | None, record: Parcel) -> str:
    """A field that the record lacks keeps its braces, which shows a misspelt name."""

    def value(placeholder: re.Match[str]) -> str:
        (text,) = field_values(record, placeholder[1])
        return placeholder[0] if text is None else _without_mentions(text)

    return _PLACEHOLDER.sub(value, template or "").strip()


def _every_field(record: Parcel) -> str:
    fields = msgspec.json.decode(record.records[0], type=dict[str, msgspec.Raw])
    return _without_mentions("\n".join(f"{name}: {plain(bytes(value))}" for name, value in fields.items())) or "{}"


def _without_mentions(text: str) -> str:
    return _MENTION.sub("@\N{ZERO WIDTH SPACE}", text)
