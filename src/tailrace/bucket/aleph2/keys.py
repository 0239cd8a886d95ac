"""The keys of Aleph2's v2 bucket."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, cast, get_args

from tailrace.bucket.settings import BucketSettings, NodeRules
from tailrace.config.document import Location
from tailrace.config.settings import FromText, OneOrMany, Settings
from tailrace.errors import did_you_mean
from tailrace.harvest.settings import HarvestSettings
from tailrace.store.names import parse_bucket_name
from tailrace.stream.settings import StreamSettings

Topology = Literal["JavaScriptTopology", "JavaScriptTopology2"]
Names = Annotated[tuple[str, ...], OneOrMany]

MAX_JOBS = 100

VISIBLE_KEYS = {"display_name", "entry_point", "library_names_or_ids", "resource_name_or_id"}
"""Aleph2's keys whose values the service may show to a viewer."""
VISIBLE_SECTIONS = {"harvest_configs", "config", "streaming_enrichment_topology", "analytic_thread", "jobs", "inputs"}
"""Aleph2's sections in which a viewer may see those keys, and the visible native keys."""

_TOPOLOGIES = get_args(Topology)


def _parse_resource(name: str) -> str:
    """A job's input names a bucket, or, if it has no slash, another job."""
    return parse_bucket_name(name) if "/" in name else name


def _is_disabled(section: dict[str, Any]) -> bool:
    return str(section.get("enabled")).lower() == "false"


def _parse_harvester(name: str) -> str:
    if "script" not in name.lower():
        raise ValueError(f'Tailrace does not have the harvester "{name}". It has script_harvester.jar.')
    return name


@dataclass(frozen=True, kw_only=True)
class Aleph2Section(Settings):
    """Accepts the keys in `IGNORED_KEYS`, which Aleph2 had here and which have no effect in Tailrace."""

    IGNORED_KEYS: ClassVar[tuple[str, ...]] = ()
    ignored: tuple[str, ...] = ()

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        kept = {key: item for key, item in value.items() if key not in cls.IGNORED_KEYS}
        return kept | {"ignored": [key for key in value if key in cls.IGNORED_KEYS]}


@dataclass(frozen=True, kw_only=True)
class _HarvestScript(HarvestSettings):
    stdout: Literal["records", "log"] = "log"


@dataclass(frozen=True, kw_only=True)
class _Switchable(Aleph2Section):
    name: str | None = None
    enabled: bool = True

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        """A disabled section is not validated, so it may use features that Tailrace lacks."""
        if isinstance(value, dict) and _is_disabled(value):
            return {"enabled": False}
        return super().from_shorthand(value)


@dataclass(frozen=True, kw_only=True)
class HarvestConfig(_Switchable):
    IGNORED_KEYS = ("module_name_or_id", "entry_point")
    config: _HarvestScript | None = None
    library_ids_or_names: Names = ()
    library_names_or_ids: Names = ()

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        if self.enabled and not self.config:
            yield (), '"config" is missing, so there is no script to run.'


@dataclass(frozen=True, kw_only=True)
class _JobConfig(StreamSettings):
    userScript: str = ""
    globalScript: str = ""
    scriptlets: Names = ()
    threshold: int | None = None


@dataclass(frozen=True, kw_only=True)
class _JobInput(_Switchable):
    IGNORED_KEYS = ("data_service", "config")
    resource_name_or_id: Annotated[str, FromText(_parse_resource)] = ""


@dataclass(frozen=True, kw_only=True)
class AnalyticJob(_Switchable):
    IGNORED_KEYS = (
        *("analytic_type", "analytic_technology_name_or_id", "module_name_or_id", "library_names_or_ids"),
        *("library_ids_or_names", "dependencies", "grouping_fields", "technology_override", "multi_node_enabled"),
        *("lock_to_nodes", "global_input_config", "output"),
    )
    entry_point: str = "JavaScriptTopology2"
    config: _JobConfig = field(default_factory=_JobConfig)
    inputs: tuple[_JobInput, ...] = ()
    node_list_rules: NodeRules = ()

    @property
    def sources(self) -> list[str]:
        return [entry.resource_name_or_id for entry in self.inputs if entry.enabled]

    @property
    def topology(self) -> Topology:
        return cast(Topology, self.entry_point.rpartition(".")[2])

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        if self.topology not in _TOPOLOGIES:
            hint = did_you_mean(self.topology, _TOPOLOGIES) or f" It has {' and '.join(_TOPOLOGIES)}."
            yield ("entry_point",), f'Tailrace does not have the topology "{self.entry_point}".{hint}'


class LocatedJob(NamedTuple):
    """A job, with its location in the document."""

    name: str
    location: Location
    job: AnalyticJob

    @property
    def folder(self) -> str:
        """The last part of the name of the bucket that runs this job."""
        return re.sub(r"[^\w-]+", "_", self.name)

    @property
    def script_location(self) -> Location:
        return (*self.location, "config", "userScript")


@dataclass(frozen=True, kw_only=True)
class _AnalyticThread(_Switchable):
    IGNORED_KEYS = ("trigger_config",)
    jobs: tuple[AnalyticJob, ...] = ()


@dataclass(frozen=True, kw_only=True)
class _TemporalSchema(_Switchable):
    IGNORED_KEYS = (
        *("service_name", "grouping_time_period", "technology_override_schema"),
        *("hot_age_max", "warm_age_max", "cold_age_max", "exist_age_max"),
    )
    time_field: str | None = None


@dataclass(frozen=True, kw_only=True)
class _DataSchema(Aleph2Section):
    IGNORED_KEYS = tuple(
        f"{kind}_schema"
        for kind in ("storage", "document", "search_index", "columnar", "geospatial", "graph", "data_warehouse")
    )
    temporal_schema: _TemporalSchema = field(default_factory=_TemporalSchema)


@dataclass(frozen=True, kw_only=True)
class Aleph2Bucket(Aleph2Section, BucketSettings):
    """The native keys work beside Aleph2's, so an old bucket can gain an output without being rewritten."""

    IGNORED_KEYS = (
        *("_id", "created", "modified", "display_name", "owner_id", "tags", "access_rights", "aliases", "sub_buckets"),
        *("multi_bucket_children", "lock_to_nodes", "master_enrichment_type"),
        *("external_emit_paths", "data_locations", "management_schema", "templates", "misc_properties"),
    )
    harvest_technology_name_or_id: Annotated[str, FromText(_parse_harvester)] | None = None
    harvest_configs: tuple[HarvestConfig, ...] = ()
    streaming_enrichment_topology: AnalyticJob | None = None
    analytic_thread: _AnalyticThread = field(default_factory=_AnalyticThread)
    data_schema: _DataSchema = field(default_factory=_DataSchema)
    streaming_enrichment_configs: tuple[dict[str, Any], ...] = ()
    batch_enrichment_configs: tuple[dict[str, Any], ...] = ()
    batch_enrichment_topology: dict[str, Any] | None = None

    def enrichment(self) -> LocatedJob | None:
        job = self.streaming_enrichment_topology
        return LocatedJob("", ("streaming_enrichment_topology",), job) if job and job.enabled else None

    def analytic_jobs(self) -> list[LocatedJob]:
        return [
            LocatedJob(job.name or f"job-{index + 1}", ("analytic_thread", "jobs", index), job)
            for index, job in enumerate(self.analytic_thread.jobs)
            if job.enabled
        ]

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        yield from super().conflicts()
        yield from self._job_conflicts()
        for key in ("streaming_enrichment_configs", "batch_enrichment_configs", "batch_enrichment_topology"):
            modules = getattr(self, key) or ()
            if not all(map(_is_disabled, [modules] if isinstance(modules, dict) else modules)):
                yield (key,), f"Tailrace does not have Aleph2's enrichment modules. Write {key} as an enrich function."

    def _job_conflicts(self) -> Iterator[tuple[Location, str]]:
        enrichment, jobs = self.enrichment(), self.analytic_jobs()
        if enrichment and self.stream:
            yield enrichment.location, "a bucket runs one stream script. Keep either this topology or stream."
        if len(jobs) > MAX_JOBS:
            yield ("analytic_thread", "jobs"), f"there are more than {MAX_JOBS} enabled jobs."
            return
        for index, located in enumerate(jobs):
            if located.folder in (earlier.folder for earlier in jobs[:index]):
                yield (
                    located.location,
                    f'two jobs are named "{located.name}". Each needs a name of its own for its data.',
                )
        for located in filter(None, [enrichment, *jobs]):
            known = {"", *(other.name for other in jobs if located not in (other, enrichment))}
            for source in located.job.sources:
                if "/" not in source and source not in known:
                    message = f'the input "{source}" is neither a bucket, which starts with a slash, nor another job.'
                    yield (*located.location, "inputs"), message
