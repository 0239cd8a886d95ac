"""The entries of a bucket's `inputs`, `outputs` and `on_failure`, and the `kafka` section of config.yaml."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from tailrace.config.document import Location
from tailrace.config.settings import FromText, OneOrMany, Settings
from tailrace.config.values import Count, PositiveDuration
from tailrace.connectors.secrets import Expanded, ExpandedPath, Text, expand
from tailrace.errors import InvalidInput
from tailrace.fs.local import plain_suffix
from tailrace.records.settings import ReadSettings
from tailrace.store.names import Address, parse_address

_INPUT_KEYS = {
    "file": ("format", "encoding", "multiline"),
    "kafka": ("format", "encoding"),
    "bucket": (),
}
_OUTPUT_KEYS = {
    "file": (),
    "webhook": ("headers", "body", "batch", "timeout"),
    "kafka": ("key", "timeout"),
    "notify": ("template", "title"),
}


def _parse_source_address(text: str) -> Address:
    try:
        return parse_address(text)
    except InvalidInput as error:
        raise ValueError(str(error)) from None


def _parse_topic(text: str) -> Expanded:
    topic = expand(text)
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic.value):
        raise ValueError(
            f'"{topic}" is not a topic, which has up to 249 letters, digits, dots, dashes and underscores.'
        )
    return topic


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
class KafkaSettings(Settings):
    brokers: Annotated[tuple[Text, ...], OneOrMany] = ()
    """Where to find the cluster, as `host:port`."""
    options: dict[str, Text] = field(default_factory=dict)
    """librdkafka's own settings, such as `security.protocol` and `sasl.password`."""


@dataclass(frozen=True, kw_only=True)
class KafkaTopic(KafkaSettings):
    topic: Annotated[Expanded, FromText(_parse_topic)] | None = None
    """By default, the bucket's signature."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"topic": value} if isinstance(value, str) else value


@dataclass(frozen=True, kw_only=True)
class InputSettings(ReadSettings):
    file: ExpandedPath | None = None
    """A glob. Each file that it matches is read from its start, and then followed."""
    kafka: KafkaTopic | None = None
    """A topic, or `topic` with `brokers` and `options`. Without brokers, those in config.yaml."""
    bucket: Annotated[Address, FromText(_parse_source_address)] | None = None
    """Another bucket's records, or another of its streams, as in `/web/access:results`."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return _with_bare_kafka(value)

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        yield from _kind_conflicts(self, "an input", _INPUT_KEYS)
        start = self.kafka.options.get("auto.offset.reset") if self.kafka else None
        if start and start.value not in ("earliest", "smallest", "beginning"):
            yield ("kafka", "options", "auto.offset.reset"), "a topic is always read from its earliest message."


@dataclass(frozen=True, kw_only=True)
class OutputSettings(Settings):
    file: ExpandedPath | None = None
    """A file to which records are appended, as JSON lines."""
    webhook: Annotated[Expanded, FromText(_parse_http_url)] | None = None
    """A URL to which records are posted."""
    kafka: KafkaTopic | None = None
    """A topic, or `topic` with `brokers` and `options`. Without brokers, those in config.yaml."""
    notify: Text | None = None
    """An Apprise URL, which gets a notification for each record."""
    name: str | None = None
    """What the log calls this output. An output with a name keeps its position when its address changes."""
    headers: dict[str, Text] = field(default_factory=dict)
    """Headers for each request of a webhook."""
    body: Literal["lines", "array", "record"] = "lines"
    """What a webhook posts: JSON lines, a JSON array, or one record in each request."""
    batch: Count = 1000
    """The most records in one request of a webhook."""
    timeout: PositiveDuration = timedelta(seconds=30)
    """How long a webhook or Kafka may take to answer."""
    key: str | None = None
    """The field whose value is a Kafka message's key."""
    template: str | None = None
    """A notification's text, in which `{field}` stands for a field's value. By default, every field."""
    title: str | None = None
    """A notification's title, written like `template`. By default, the bucket's name."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return _with_bare_kafka(value)

    @property
    def kind(self) -> str:
        return next(kind for kind in _OUTPUT_KEYS if getattr(self, kind))

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        yield from _kind_conflicts(self, "an output", _OUTPUT_KEYS)
        if self.file and plain_suffix(name := self.file.value.name) != Path(name).suffix.lower():
            yield ("file",), f'a file output is plain JSON lines, so its name cannot end in "{Path(name).suffix}".'
        for name, text in self.headers.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                yield ("headers", name), f'"{name}" is not the name of a header.'
            elif not re.fullmatch(r"[\t -~]*", text.value):
                yield ("headers", name), f"the header {name} must be ASCII text on one line."


def _with_bare_kafka(entry: Any) -> Any:
    """`- kafka:` with nothing after it is the default topic on the default brokers."""
    entry = {"kafka": None} if entry == "kafka" else entry
    return entry | {"kafka": {}} if isinstance(entry, dict) and entry.get("kafka", ...) is None else entry


def _kind_conflicts(
    entry: Settings, noun: str, keys_of_kind: Mapping[str, tuple[str, ...]]
) -> Iterator[tuple[Location, str]]:
    defaults = type(entry)()
    given = [key for key, value in vars(entry).items() if value != getattr(defaults, key)]
    match [key for key in given if key in keys_of_kind]:
        case []:
            yield (), f"{noun} needs one of these keys, with a value: {', '.join(keys_of_kind)}."
        case [kind]:
            for key in given:
                owners = [owner for owner, keys in keys_of_kind.items() if key in keys]
                if owners and kind not in owners:
                    yield (key,), f'"{key}" is a setting of {" and ".join(owners)}, not of {kind}.'
        case [first, second, *_]:
            yield (second,), f'{noun} has one kind, but this has {first} and {second}. Start each with its own "-".'
