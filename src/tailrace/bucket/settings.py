"""The keys of a bucket file, and of `$TAILRACE_HOME/config.yaml`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, timedelta, tzinfo
from typing import Annotated

from tailrace.config.document import Location
from tailrace.config.settings import FromText, OneOrMany, Settings
from tailrace.config.values import parse_positive_duration
from tailrace.connectors.settings import InputSettings, KafkaSettings, OutputSettings
from tailrace.fs.settings import AnyPathSetting, HdfsPath
from tailrace.harvest.placement import NodeRule, parse_rule
from tailrace.harvest.schedule import Schedule, parse_schedule, parse_timezone
from tailrace.harvest.settings import HarvestSettings, WorkingDir
from tailrace.store.dedupe import Dedupe
from tailrace.store.names import parse_bucket_name
from tailrace.stream.settings import StreamSettings

NodeRules = Annotated[tuple[Annotated[NodeRule, FromText(parse_rule)], ...], OneOrMany]


def _parse_retention(text: str) -> timedelta:
    """This deletes data, so `30` must not pass for 30 seconds, nor `6m` for six minutes."""
    if re.fullmatch(r"\s*[\d.]+\s*m?\s*", text, re.IGNORECASE):
        raise ValueError(f'"{text}" needs a unit with one meaning. Write it like 30d, 12h or 90min.')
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
    inputs: Annotated[tuple[InputSettings, ...], OneOrMany] = ()
    """Files, Kafka topics and other buckets to follow."""
    dedupe: Dedupe | None = None
    """Drops an incoming record whose key was seen before."""
    stream: StreamSettings | None = None
    """The JavaScript that records go through."""
    time_field: str | None = None
    """Records are filed under this field's UTC day. Default: the day on which they arrive."""
    outputs: Annotated[tuple[OutputSettings, ...], OneOrMany] = ()
    """Where results go if the script has a `map`, and otherwise records."""
    on_failure: Annotated[tuple[OutputSettings, ...], OneOrMany] = ()
    """Who hears of a failed run, a rise in rejects or an output that is stuck."""
    archive: AnyPathSetting | None = None
    """A folder on `s3://`, on `hdfs://` or here, which gets a copy of all stored data, for `collect` to read."""
    retention: Annotated[timedelta, FromText(_parse_retention)] | None = None
    """Data is deleted this long after its arrival, once processed, delivered and archived. Default: never."""
    node_list_rules: NodeRules = ()
    """The nodes that may run the bucket, each rule as `[+|-][$]pattern`."""
    multi_node_enabled: bool = False
    """In a cluster, the bucket runs on every eligible node, each with cursors of its own, and not on one."""
    suspended: bool = False
    """`run` passes over a suspended bucket."""

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        for index, entry in enumerate(self.inputs):
            if entry.bucket and entry.bucket.bucket == self.full_name:
                yield ("inputs", index), f"{self.full_name} cannot be its own input: it would feed on itself forever."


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
