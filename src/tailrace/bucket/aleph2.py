"""Aleph2's v2 bucket, as the native settings that it stands for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, ClassVar, Literal, TypeVar, cast

from tailrace.bucket.settings import BucketSettings, NodeRules
from tailrace.config.document import Document, Location
from tailrace.config.settings import FromText, OneOrMany, Settings, validate
from tailrace.connectors.settings import InputSettings
from tailrace.errors import Problem, did_you_mean
from tailrace.harvest.settings import HarvestSettings
from tailrace.store.names import Address, parse_bucket_name
from tailrace.stream.settings import StreamSettings

T = TypeVar("T")
Topology = Literal["JavaScriptTopology", "JavaScriptTopology2"]
Names = Annotated[tuple[str, ...], OneOrMany]

_TOPOLOGIES = ("JavaScriptTopology", "JavaScriptTopology2")


def _harvester(name: str) -> str:
    if "script" not in name.lower():
        raise ValueError(f'Tailrace does not have the harvester "{name}". It has script_harvester.jar.')
    return name


@dataclass(frozen=True, kw_only=True)
class _Section(Settings):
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
class _Switchable(_Section):
    name: str | None = None
    enabled: bool = True

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        """What is switched off need not be something that Tailrace could run."""
        if isinstance(value, dict) and str(value.get("enabled")).lower() == "false":
            return {"enabled": False}
        return super().from_shorthand(value)


@dataclass(frozen=True, kw_only=True)
class _HarvestConfig(_Switchable):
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
    resource_name_or_id: Annotated[str, FromText(lambda name: name and parse_bucket_name(name))] = ""


@dataclass(frozen=True, kw_only=True)
class _Job(_Switchable):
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
    def topology(self) -> Topology:
        return cast(Topology, self.entry_point.rpartition(".")[2])

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        if self.topology not in _TOPOLOGIES:
            hint = did_you_mean(self.topology, _TOPOLOGIES) or f" It has {' and '.join(_TOPOLOGIES)}."
            yield ("entry_point",), f'Tailrace does not have the topology "{self.entry_point}".{hint}'


@dataclass(frozen=True, kw_only=True)
class _Thread(_Switchable):
    INERT = ("trigger_config",)
    jobs: tuple[_Job, ...] = ()


@dataclass(frozen=True, kw_only=True)
class _TemporalSchema(_Switchable):
    INERT = (
        *("service_name", "grouping_time_period", "technology_override_schema"),
        *("hot_age_max", "warm_age_max", "cold_age_max", "exist_age_max"),
    )
    time_field: str | None = None


@dataclass(frozen=True, kw_only=True)
class _DataSchema(_Section):
    INERT = tuple(
        f"{kind}_schema"
        for kind in ("storage", "document", "search_index", "columnar", "geospatial", "graph", "data_warehouse")
    )
    temporal_schema: _TemporalSchema = field(default_factory=_TemporalSchema)


@dataclass(frozen=True, kw_only=True)
class _Bucket(_Section, BucketSettings):
    """The native keys work beside Aleph2's, so an old bucket can gain an output without being rewritten."""

    INERT = (
        *("_id", "created", "modified", "display_name", "owner_id", "tags", "access_rights", "aliases", "sub_buckets"),
        *("multi_bucket_children", "multi_node_enabled", "lock_to_nodes", "master_enrichment_type"),
        *("external_emit_paths", "data_locations", "management_schema", "templates", "misc_properties"),
    )
    harvest_technology_name_or_id: Annotated[str, FromText(_harvester)] | None = None
    harvest_configs: tuple[_HarvestConfig, ...] = ()
    streaming_enrichment_topology: _Job | None = None
    analytic_thread: _Thread = field(default_factory=_Thread)
    data_schema: _DataSchema = field(default_factory=_DataSchema)
    streaming_enrichment_configs: tuple[dict[str, Any], ...] = ()
    batch_enrichment_configs: tuple[dict[str, Any], ...] = ()
    batch_enrichment_topology: dict[str, Any] | None = None

    def jobs(self) -> list[tuple[Location, _Job]]:
        jobs: list[tuple[Location, _Job | None]] = [
            (("streaming_enrichment_topology",), self.streaming_enrichment_topology)
        ]
        jobs += [(("analytic_thread", "jobs", index), job) for index, job in enumerate(self.analytic_thread.jobs)]
        return [(location, job) for location, job in jobs if job and job.enabled]

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        yield from super().conflicts()
        for location, _ in self.jobs()[not self.stream :]:
            yield (
                location,
                "a bucket runs one stream script. Give this job a bucket of its own, with this one as input.",
            )
        for key in ("streaming_enrichment_configs", "batch_enrichment_configs", "batch_enrichment_topology"):
            modules = getattr(self, key) or ()
            if any(
                str(module.get("enabled")).lower() != "false"
                for module in ([modules] if isinstance(modules, dict) else modules)
            ):
                yield (key,), f"Tailrace does not have Aleph2's enrichment modules. Write {key} as an enrich function."


@dataclass(frozen=True)
class Translation:
    settings: BucketSettings
    harvest_places: list[Location]
    """Where each harvest entry stands in the file."""
    script_place: Location = ("stream", "script")
    notes: Sequence[Problem] = ()


def is_aleph2(document: Document) -> bool:
    own_keys = {key.name for key in fields(_Bucket)} - {key.name for key in fields(BucketSettings)}
    return not own_keys.union(_Bucket.INERT).isdisjoint(document.data)


def translate(document: Document) -> Translation:
    old = validate(_Bucket, document)
    configs = [(index, entry) for index, entry in enumerate(old.harvest_configs) if entry.enabled]
    settings = replace(
        _narrowed(old, BucketSettings),
        harvest=(*old.harvest, *(_harvest_entry(entry) for _, entry in configs)),
        time_field=old.time_field or old.data_schema.temporal_schema.time_field,
    )
    places: list[Location] = [("harvest", index) for index in range(len(old.harvest))]
    places += [("harvest_configs", index, "config") for index, _ in configs]
    translation = Translation(settings, places, notes=list(_notes(old, (), document)))
    for place, job in old.jobs():
        translation = replace(
            translation, settings=_with_job(settings, job), script_place=(*place, "config", "userScript")
        )
    return translation


def _harvest_entry(entry: _HarvestConfig) -> HarvestSettings:
    script = _narrowed(entry.config, HarvestSettings)
    libraries = script.library_ids_or_names + entry.library_ids_or_names + entry.library_names_or_ids
    return replace(script, name=entry.name or script.name, library_ids_or_names=libraries)


def _with_job(settings: BucketSettings, job: _Job) -> BucketSettings:
    config = job.config
    stream = replace(
        _narrowed(config, StreamSettings),
        script="\n".join(filter(None, [config.globalScript, *config.scriptlets, config.userScript])) or config.script,
        params=config.params | ({} if config.threshold is None else {"threshold": config.threshold}),
        topology=job.topology,
    )
    # An input with no name, or the bucket's own, is what the bucket harvests.
    others = [
        entry.resource_name_or_id for entry in job.inputs if entry.resource_name_or_id not in ("", settings.full_name)
    ]
    return replace(
        settings,
        stream=stream,
        inputs=(*settings.inputs, *(InputSettings(bucket=Address(name)) for name in others)),
        node_list_rules=settings.node_list_rules + job.node_list_rules,
    )


def _narrowed(settings: object, kind: type[T]) -> T:
    return kind(**{key.name: getattr(settings, key.name) for key in fields(kind)})  # type: ignore[arg-type]


def _notes(value: object, location: Location, document: Document) -> Iterator[Problem]:
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _notes(item, (*location, index), document)
    elif isinstance(value, _Section):
        for key in value.inert:
            yield document.problem((*location, key), f'"{key}" has no effect in Tailrace.')
        for child in fields(value):
            yield from _notes(getattr(value, child.name), (*location, child.name), document)
