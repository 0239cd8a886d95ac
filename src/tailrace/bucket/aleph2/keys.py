"""The keys of Aleph2's v2 bucket."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, cast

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

_TOPOLOGIES = ("JavaScriptTopology", "JavaScriptTopology2")


def _resource(name: str) -> str:
    """A bucket's name or, without a slash, that of another job."""
    return parse_bucket_name(name) if "/" in name else name


def _harvester(name: str) -> str:
    if "script" not in name.lower():
        raise ValueError(f'Tailrace does not have the harvester "{name}". It has script_harvester.jar.')
    return name


@dataclass(frozen=True, kw_only=True)
class Section(Settings):
    """Accepts the keys in `INERT`, which Aleph2 had here and which have no effect in Tailrace."""

    INERT: ClassVar[tuple[str, ...]] = ()
    inert: tuple[str, ...] = ()

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        kept = {key: item for key, item in value.items() if key not in cls.INERT}
        return kept | {"inert": [key for key in value if key in cls.INERT]}


@dataclass(frozen=True, kw_only=True)
class _Script(HarvestSettings):
    stdout: Literal["records", "log"] = "log"


@dataclass(frozen=True, kw_only=True)
class _Switchable(Section):
    name: str | None = None
    enabled: bool = True

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        """What is switched off need not be something that Tailrace could run."""
        if isinstance(value, dict) and str(value.get("enabled")).lower() == "false":
            return {"enabled": False}
        return super().from_shorthand(value)


@dataclass(frozen=True, kw_only=True)
class HarvestConfig(_Switchable):
    INERT = ("module_name_or_id", "entry_point")
    config: _Script | None = None
    library_ids_or_names: Names = ()
    library_names_or_ids: Names = ()

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        if self.enabled and not self.config:
            yield (), '"config" is missing, so there is no script to run.'


@dataclass(frozen=True, kw_only=True)
class _Scripts(StreamSettings):
    userScript: str = ""
    globalScript: str = ""
    scriptlets: Names = ()
    threshold: int | None = None


@dataclass(frozen=True, kw_only=True)
class _JobInput(_Switchable):
    INERT = ("data_service", "config")
    resource_name_or_id: Annotated[str, FromText(_resource)] = ""


@dataclass(frozen=True, kw_only=True)
class Job(_Switchable):
    INERT = (
        *("analytic_type", "analytic_technology_name_or_id", "module_name_or_id", "library_names_or_ids"),
        *("library_ids_or_names", "dependencies", "grouping_fields", "technology_override", "multi_node_enabled"),
        *("lock_to_nodes", "global_input_config", "output"),
    )
    entry_point: str = "JavaScriptTopology2"
    config: _Scripts = field(default_factory=_Scripts)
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


class PlacedJob(NamedTuple):
    name: str
    place: Location
    job: Job

    @property
    def folder(self) -> str:
        """The last part of its bucket's name."""
        return re.sub(r"[^\w-]+", "_", self.name)

    @property
    def script_place(self) -> Location:
        return (*self.place, "config", "userScript")


@dataclass(frozen=True, kw_only=True)
class _Thread(_Switchable):
    INERT = ("trigger_config",)
    jobs: tuple[Job, ...] = ()


@dataclass(frozen=True, kw_only=True)
class _TemporalSchema(_Switchable):
    INERT = (
        *("service_name", "grouping_time_period", "technology_override_schema"),
        *("hot_age_max", "warm_age_max", "cold_age_max", "exist_age_max"),
    )
    time_field: str | None = None


@dataclass(frozen=True, kw_only=True)
class _DataSchema(Section):
    INERT = tuple(
        f"{kind}_schema"
        for kind in ("storage", "document", "search_index", "columnar", "geospatial", "graph", "data_warehouse")
    )
    temporal_schema: _TemporalSchema = field(default_factory=_TemporalSchema)


@dataclass(frozen=True, kw_only=True)
class OldBucket(Section, BucketSettings):
    """The native keys work beside Aleph2's, so an old bucket can gain an output without being rewritten."""

    INERT = (
        *("_id", "created", "modified", "display_name", "owner_id", "tags", "access_rights", "aliases", "sub_buckets"),
        *("multi_bucket_children", "lock_to_nodes", "master_enrichment_type"),
        *("external_emit_paths", "data_locations", "management_schema", "templates", "misc_properties"),
    )
    harvest_technology_name_or_id: Annotated[str, FromText(_harvester)] | None = None
    harvest_configs: tuple[HarvestConfig, ...] = ()
    streaming_enrichment_topology: Job | None = None
    analytic_thread: _Thread = field(default_factory=_Thread)
    data_schema: _DataSchema = field(default_factory=_DataSchema)
    streaming_enrichment_configs: tuple[dict[str, Any], ...] = ()
    batch_enrichment_configs: tuple[dict[str, Any], ...] = ()
    batch_enrichment_topology: dict[str, Any] | None = None

    def enrichment(self) -> PlacedJob | None:
        job = self.streaming_enrichment_topology
        return PlacedJob("", ("streaming_enrichment_topology",), job) if job and job.enabled else None

    def analytic_jobs(self) -> list[PlacedJob]:
        return [
            PlacedJob(job.name or f"job-{index + 1}", ("analytic_thread", "jobs", index), job)
            for index, job in enumerate(self.analytic_thread.jobs)
            if job.enabled
        ]

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        yield from super().conflicts()
        yield from self._conflicts_of_jobs()
        for key in ("streaming_enrichment_configs", "batch_enrichment_configs", "batch_enrichment_topology"):
            modules = getattr(self, key) or ()
            if any(
                str(module.get("enabled")).lower() != "false"
                for module in ([modules] if isinstance(modules, dict) else modules)
            ):
                yield (key,), f"Tailrace does not have Aleph2's enrichment modules. Write {key} as an enrich function."

    def _conflicts_of_jobs(self) -> Iterator[tuple[Location, str]]:
        enrichment, jobs = self.enrichment(), self.analytic_jobs()
        if enrichment and self.stream:
            yield enrichment.place, "a bucket runs one stream script. Keep either this topology or stream."
        if len(jobs) > MAX_JOBS:
            yield ("analytic_thread", "jobs"), f"there are more than {MAX_JOBS} enabled jobs."
            return
        for index, placed in enumerate(jobs):
            if placed.folder in (earlier.folder for earlier in jobs[:index]):
                yield placed.place, f'two jobs are named "{placed.name}". Each needs a name of its own for its data.'
        for placed in filter(None, [enrichment, *jobs]):
            known = {"", *(other.name for other in jobs if placed not in (other, enrichment))}
            for source in placed.job.sources:
                if "/" not in source and source not in known:
                    message = f'the input "{source}" is neither a bucket, which starts with a slash, nor another job.'
                    yield (*placed.place, "inputs"), message
