"""Outputs read what their bucket has committed and deliver it, in order and at least once.

delivery   the loop that every output shares: its position, retries, and setting a refused record aside
sender     what each kind implements
file  webhook  kafka  notify
"""

import re
from collections.abc import Mapping
from datetime import timedelta

import msgspec

from tailrace.clock import now_ms
from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.offsets import mark_name
from tailrace.connectors.outputs.delivery import SUBSYSTEM, OutputDelivery
from tailrace.connectors.outputs.sender import Parcel, Sender
from tailrace.connectors.retries import ConnectorUnavailable, RetryPolicy
from tailrace.connectors.settings import OutputSettings
from tailrace.errors import TailraceError
from tailrace.processes.threads import SerialExecutor
from tailrace.store.names import Stream

__all__ = ["OutputDelivery", "identity", "make_output", "output_mark", "send_failure"]

_OLDEST_NEWS = timedelta(hours=1)


def output_offset_key(settings: OutputSettings, stream: Stream) -> str:
    """The mark in which an output keeps its position."""
    return mark_name(f"output/{stream}", *identity(settings))


def make_output(settings: OutputSettings, stream: Stream, context: ConnectorContext) -> OutputDelivery:
    # Nobody wants to be paged with a bucket's whole history.
    start_ms = now_ms() - _OLDEST_NEWS // timedelta(milliseconds=1) if settings.notify else 0
    return OutputDelivery(
        _make_sender(settings, context), stream, context, mark=output_offset_key(settings, stream), start_ms=start_ms
    )


async def send_failure(settings: OutputSettings, context: ConnectorContext, event: Mapping[str, object]) -> None:
    """Failures are not queued in the store: after a few tries, this logs that it gave up."""
    sender, lane = _make_sender(settings, context), SerialExecutor()
    trouble = RetryPolicy(context, SUBSYSTEM, sender.label)
    parcel = Parcel(f"{context.bucket}:failures", now_ms(), [msgspec.json.encode(event)])
    cause = ""
    try:
        while True:
            try:
                return await lane.call(lambda: sender.send(parcel))
            except ConnectorUnavailable as error:
                cause = str(error)
                await trouble.wait_out(error, may_give_up=True)
    except TailraceError as error:
        context.journal.log("ERROR", SUBSYSTEM, f"{sender.label} was not told of a failure: {cause or error}.")
    finally:
        lane.start(sender.close)


def identity(settings: OutputSettings) -> tuple[str, ...]:
    """What makes an output the same one as in the last run. A password or a variable's value is no part of it."""
    if settings.name:
        return ("name", settings.name)
    if settings.kafka:
        return ("kafka", str(settings.kafka.topic or ""), *sorted(map(str, settings.kafka.brokers)))
    address = str(settings.file or settings.webhook or settings.notify)
    return (settings.kind, re.sub(r"(?<=://)[^/?#]*@", "", address, count=1) if settings.webhook else address)


def _make_sender(settings: OutputSettings, context: ConnectorContext) -> Sender:
    """Each kind's library loads only when a bucket uses it."""
    sender: Sender
    if settings.file:
        from tailrace.connectors.outputs.file import FileSender

        sender = FileSender(settings.file)
    elif settings.webhook:
        from tailrace.connectors.outputs.webhook import WebhookSender

        sender = WebhookSender(settings.webhook, settings)
    elif settings.kafka:
        from tailrace.connectors.kafka import Topic
        from tailrace.connectors.outputs.kafka import KafkaSender

        sender = KafkaSender(Topic.of(settings.kafka, context.kafka, context.bucket), settings)
    else:
        from tailrace.connectors.outputs.notify import NotifySender

        assert settings.notify
        sender = NotifySender(settings.notify, settings, context.bucket)
    if settings.name:
        sender.label = f"{settings.kind} {settings.name}"
    return sender
