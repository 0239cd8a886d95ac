"""The keys of a bucket file, and of `$TAILRACE_HOME/config.yaml`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, timedelta, tzinfo
from typing import Annotated

from tailrace.config.document import Location
from tailrace.config.settings import FromText, OneOrMany, Settings
from tailrace.config.values import parse_positive_duration, parse_timezone
from tailrace.connectors.kafka_settings import KafkaSettings
from tailrace.connectors.table import InputEntry, OutputEntry
from tailrace.fs.settings import AnyPathSetting, HdfsPath
from tailrace.harvest.placement import NodeRule, parse_rule
from tailrace.harvest.schedule import Schedule, parse_schedule
from tailrace.harvest.settings import HarvestSettings, WorkingDir
from tailrace.records.redaction.redactor import RedactSettings
from tailrace.store.dedupe import Dedupe
from tailrace.store.names import parse_bucket_name
from tailrace.stream.settings import StreamSettings

NodeRules = Annotated[tuple[Annotated[NodeRule, FromText(parse_rule)], ...], OneOrMany]


def _parse_retention(text: str) -> timedelta:
    """Retention deletes data, so refuse `30` and `6m`: their author may mean days and months."""
    if re.fullmatch(r"\s*[\d.]+\s*m?\s*", text, re.IGNORECASE):
        cause = "could be minutes or months" if "m" in text.lower() else "has no unit"
        raise ValueError(f'"{text}" {cause}. Write it like 30d, 12h or 90min.')
    return parse_positive_duration(text)


@dataclass(frozen=True, kw_only=True)
class BucketSettings(Settings):
    full_name: Annotated[str, FromText(parse_bucket_name)] | None = None
    """The bucket's name, such as `/web/access`. Default: a slash and the file's stem."""
    description: str | None = None
    """What the bucket is for."""
    harvest: Annotated[tuple[HarvestSettings, ...], OneOrMany] = ()
    """The scripts whose output becomes records: one, or a list."""
    poll_frequency: Annotated[Schedule, FromText(parse_schedule)] | None = None
    """When scripts start: `5m`, `every day at 03:00`, `monday` or a cron line. Default: at once, and on failure."""
    timezone: Annotated[tzinfo, FromText(parse_timezone)] = UTC
    """The zone of the times in `poll_frequency`."""
    inputs: Annotated[tuple[InputEntry, ...], OneOrMany] = ()
    """Files, Kafka topics and other buckets to follow."""
    redact: Annotated[tuple[RedactSettings, ...], OneOrMany] = ()
    """Patterns and fields to replace in all input, rejects and log lines, before anything is written."""
    dedupe: Dedupe | None = None
    """Drops an incoming record whose key was seen before."""
    stream: StreamSettings | None = None
    """The JavaScript that records go through."""
    time_field: str | None = None
    """Records are filed under this field's UTC day. Default: the day on which they arrive."""
    outputs: Annotated[tuple[OutputEntry, ...], OneOrMany] = ()
    """Where results go if the script has a `map`, and otherwise records."""
    on_failure: Annotated[tuple[OutputEntry, ...], OneOrMany] = ()
    """Outputs that are told of a failed run, a rise in rejects or an output that is stuck."""
    archive: AnyPathSetting | None = None
    """A folder on `s3://`, on `hdfs://` or here, which gets a copy of all stored data, for `collect` to read."""
    retention: Annotated[timedelta, FromText(_parse_retention)] | None = None
    """Data is deleted this long after its arrival, once processed, delivered and archived. Default: never."""
    node_list_rules: NodeRules = ()
    """The nodes that may run the bucket, each rule as `[+|-][$]pattern`."""
    multi_node_enabled: bool = False
    """In a cluster, run the bucket on every eligible node instead of on one. Each node has its own cursors."""
    suspended: bool = False
    """`run` skips a suspended bucket."""

    @property
    def upstream_buckets(self) -> list[str]:
        """The names of the buckets that this bucket reads."""
        return [entry.upstream.bucket for entry in self.inputs if entry.upstream]

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        yield from self._redaction_conflicts()
        for index, entry in enumerate(self.inputs):
            if entry.upstream and entry.upstream.bucket == self.full_name:
                yield (
                    ("inputs", index),
                    f"{self.full_name} cannot be its own input: it would read its own records forever.",
                )

    def _redaction_conflicts(self) -> Iterator[tuple[Location, str]]:
        needed = {"time_field": [self.time_field or ""], "dedupe": self.dedupe.key if self.dedupe else ()}
        for index, rule in enumerate(self.redact):
            for setting, fields in needed.items():
                for field in filter(rule.covers, fields):
                    yield ("redact", index), f'"{field}" is redacted before {setting} could read it.'
            if self.dedupe and not rule.trace:
                yield (
                    ("redact", index),
                    "dedupe must be able to tell a redacted key. Put some text such as *** in with.",
                )


@dataclass(frozen=True, kw_only=True)
class NodeSettings(Settings):
    working_dir: WorkingDir | None = None
    """Where scripts run unless their bucket says otherwise."""
    import_root: HdfsPath | None = None
    """Puts each bucket's `$A2_BUCKET_HDFS_PATH` under this `hdfs://` folder, for scripts that use `hdfs dfs -put`."""
    labels: Annotated[tuple[str, ...], OneOrMany] = ()
    """What the `$` rules of `node_list_rules` test."""
    kafka: KafkaSettings | None = None
    """The Kafka cluster of connectors that name none."""
