"""The `notify` output sends a notification for each record, through Apprise."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import msgspec

from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.declaration import OutputSettings
from tailrace.connectors.kafka_settings import KafkaSettings
from tailrace.connectors.retries import ConnectorUnavailable
from tailrace.connectors.secrets import Expanded, Text, hide
from tailrace.connectors.sending import REFUSING_STATUSES, DeliveryBatch, RecordsRefused, Sender, TargetBusy, plain_text
from tailrace.errors import InvalidInput, TailraceError, needs_extra

_PLACEHOLDER = re.compile(r"\{([\w@$][\w@$. -]*)\}")
# Chat services page a whole channel for these even in plain text. A zero-width space after the @ stops that.
_MENTION = re.compile(r"(?<!\w)@(?=(?:everyone|here|channel|all|room)\b)|(?<=<)@")
# Apprise gives a service's HTTP status only in its log, in a wording that nearly all of its plug-ins share.
_STATUS = re.compile(r"\berror=(\d{3})\b")
_MAIL_REPLY = re.compile(r"Socket Exception: [^(]*\((\d{3}), b")


@dataclass(frozen=True, kw_only=True)
class NotifyOutputSettings(OutputSettings):
    KIND = GRANT = "notify"
    VISIBLE = ("name",)
    EDITABLE = ("name", "notify", "template", "title")
    MAX_BACKFILL = timedelta(hours=1)  # nobody wants to be paged with a bucket's whole history

    notify: Text
    """An Apprise URL, which gets a notification for each record."""
    template: str | None = None
    """A notification's text, in which `{field}` stands for a field's value. By default, every field."""
    title: str | None = None
    """A notification's title, written like `template`. By default, the bucket's name."""

    def check(self, default_kafka: KafkaSettings | None) -> None:
        _load_service(self.notify)

    def secrets(self) -> Iterable[str]:
        return [self.notify.value]

    def create_sender(self, context: ConnectorContext) -> Sender:
        return NotifySender(self, context.bucket)


class NotifySender(Sender):
    max_records = 1
    hides_refusals = True

    def __init__(self, settings: NotifyOutputSettings, bucket: str) -> None:
        self.label = _label(settings.notify)
        self._settings = settings
        self._bucket = bucket
        self._service: Any = None

    def send(self, batch: DeliveryBatch) -> None:
        import apprise

        if self._service is None:
            self._service = _load_service(self._settings.notify)
        title = _render(self._settings.title, batch) or self._bucket
        body = _render(self._settings.template, batch) or _list_fields(batch)
        limit = self._service.body_maxlen
        result = apprise.Apprise(self._service).notify(
            body[:limit],
            " ".join(title.split())[: limit // 2],  # a title may share the limit, and must leave room for the text
            body_format=apprise.NotifyFormat.TEXT,
            log_level=logging.DEBUG,
        )
        if not result:
            raise self._failure(list(result.logs()))

    def _failure(self, log: list[Any]) -> TailraceError:
        warnings = " ".join(entry.message for entry in log if entry.level not in ("DEBUG", "INFO"))
        cause = hide(warnings, [self._settings.notify]).rstrip(".") or "the notification was not sent"
        replies = sorted({reply[1] for entry in log if (reply := _MAIL_REPLY.match(entry.message))})
        if replies:
            cause += f". The mail server answered {' and '.join(replies)}"
        if "429" in _STATUS.findall(warnings) or any(reply.startswith("4") for reply in replies):
            return TargetBusy(cause)
        return RecordsRefused(cause) if _is_refusal(warnings) else ConnectorUnavailable(cause)

    def close(self) -> None:
        self._service = None


def _load_service(url: Expanded) -> Any:
    with needs_extra("notify", "notify"):
        import apprise

    logger = logging.getLogger("apprise")
    logger.propagate = False  # its messages quote URLs
    logger.setLevel(logging.DEBUG)  # a mail server's reply is logged only at this level
    if (service := apprise.Apprise.instantiate(url.value)) is None:
        raise InvalidInput(f"{_label(url)}: Apprise does not take this URL. One looks like slack://TOKEN/CHANNEL.")
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
        # Apprise knows which services count the title, and cuts after it has escaped the text.
        service.overflow_mode = apprise.OverflowMode.TRUNCATE
    return service


def _is_refusal(causes: str) -> bool:
    """Whether a retry is pointless. A URL may have several targets, and an unreachable target needs a retry."""
    statuses = set(map(int, _STATUS.findall(causes)))
    return bool(statuses) and statuses <= REFUSING_STATUSES and "connection error" not in causes.lower()


def _label(url: Expanded) -> str:
    """Show only the URL's scheme, because any later part may be a token."""
    return "notify " + re.sub(r"(?s)(?<=://).*", "", url.written)


def _render(template: str | None, record: DeliveryBatch) -> str:
    """Fill in a template. A missing field keeps its braces, so that a misspelt name is noticed."""

    def value(placeholder: re.Match[str]) -> str:
        (text,) = record.field_values(placeholder[1])
        return placeholder[0] if text is None else _without_mentions(text)

    return _PLACEHOLDER.sub(value, template or "").strip()


def _list_fields(record: DeliveryBatch) -> str:
    fields = msgspec.json.decode(record.records[0], type=dict[str, msgspec.Raw])
    return _without_mentions("\n".join(f"{name}: {plain_text(bytes(value))}" for name, value in fields.items())) or "{}"


def _without_mentions(text: str) -> str:
    return _MENTION.sub("@\N{ZERO WIDTH SPACE}", text)
