"""The declaration of the `webhook` output."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Literal
from urllib.parse import urlsplit

from tailrace.config.document import Location
from tailrace.config.settings import FromText
from tailrace.config.values import Count, PositiveDuration
from tailrace.connectors.context import ConnectorContext
from tailrace.connectors.declaration import OutputSettings
from tailrace.connectors.secrets import Expanded, Text, expand
from tailrace.connectors.sending import Sender


def _parse_http_url(text: str) -> Expanded:
    url = expand(text)
    try:
        parts = urlsplit(url.value)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"\s", url.value):
        raise ValueError("this is not a URL like https://example.com/path.")
    return url


@dataclass(frozen=True, kw_only=True)
class WebhookOutputSettings(OutputSettings):
    KIND = GRANT = "webhook"
    VISIBLE = ("name", "body", "batch", "timeout")
    EDITABLE = (*VISIBLE, "webhook", "headers")

    webhook: Annotated[Expanded, FromText(_parse_http_url)]
    """A URL to which records are posted."""
    headers: dict[str, Text] = field(default_factory=dict)
    """Headers for each request."""
    body: Literal["lines", "array", "record"] = "lines"
    """What is posted: JSON lines, a JSON array, or one record in each request."""
    batch: Count = 1000
    """The most records in one request."""
    timeout: PositiveDuration = timedelta(seconds=30)
    """How long the server may take to answer."""

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        for name, text in self.headers.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                yield ("headers", name), f'"{name}" is not the name of a header.'
            elif not re.fullmatch(r"[\t -~]*", text.value):
                yield ("headers", name), f"the header {name} must be ASCII text on one line."

    def identity(self) -> tuple[str, ...]:
        """The URL without its login, so that a new password keeps the offset."""
        return (self.KIND, re.sub(r"(?<=://)[^/?#]*@", "", self.webhook.written, count=1))

    def create_sender(self, context: ConnectorContext) -> Sender:
        from tailrace.connectors.webhook.sender import WebhookSender

        return WebhookSender(self.webhook, self.headers, self.body, self.batch, self.timeout)
