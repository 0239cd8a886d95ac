"""Translating Aleph2's v2 bucket to native settings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from tailrace.bucket.aleph2.keys import Aleph2Bucket, Aleph2Section, AnalyticJob, HarvestConfig, LocatedJob
from tailrace.bucket.settings import BucketSettings
from tailrace.config.document import Document, Location
from tailrace.config.settings import validate
from tailrace.connectors.bucket import BucketInputSettings
from tailrace.errors import InvalidInput, Problem
from tailrace.harvest.settings import HarvestSettings
from tailrace.store.names import Address
from tailrace.stream.settings import StreamSettings

T = TypeVar("T")


@dataclass(frozen=True)
class Translation:
    """A document as native settings, with the locations that messages about those settings point to."""

    settings: BucketSettings
    harvest_locations: Sequence[Location] = ()
    """The location of each harvest entry in the document."""
    script_location: Location = ("stream", "script")
    notes: Sequence[Problem] = ()
    jobs: Sequence["Translation"] = ()
    """A bucket runs one stream script. If a document has more, each analytic job becomes a child bucket."""

    def require_single_bucket(self, document: Document) -> None:
        if self.jobs:
            remedy = "Give each job a bucket of its own, with this one as input."
            message = f"here a document runs one stream script. {remedy}"
            raise InvalidInput(document.problem(("analytic_thread", "jobs"), message))


def is_aleph2(document: Document) -> bool:
    own_keys = {key.name for key in fields(Aleph2Bucket)} - {key.name for key in fields(BucketSettings)}
    return not own_keys.union(Aleph2Bucket.IGNORED_KEYS).isdisjoint(document.data)


def unvalidated_harvest_configs(data: dict[str, Any]) -> Iterator[tuple[Location, dict[str, Any]]]:
    """Yield each of `harvest_configs` as a native harvest entry, as far as an invalid document allows."""
    configs: Any = data.get("harvest_configs")
    for index, entry in enumerate(configs if isinstance(configs, list) else [configs]):
        match entry:
            case {"config": dict(config)}:
                libraries = {"library_ids_or_names": entry.get("library_names_or_ids")}
                yield ("harvest_configs", index, "config"), libraries | entry | config
            case dict():
                yield ("harvest_configs", index), entry


def translate(document: Document, default_name: str) -> Translation:
    aleph2 = validate(Aleph2Bucket, document)
    name = aleph2.full_name or default_name
    configs = [(index, entry) for index, entry in enumerate(aleph2.harvest_configs) if entry.enabled]
    settings = replace(
        _as_base(aleph2, BucketSettings),
        harvest=(*aleph2.harvest, *(_harvest_entry(entry) for _, entry in configs)),
        time_field=aleph2.time_field or aleph2.data_schema.temporal_schema.time_field,
    )
    locations: list[Location] = [("harvest", index) for index in range(len(aleph2.harvest))]
    locations += [("harvest_configs", index, "config") for index, _ in configs]
    notes = list(_ignored_key_notes(aleph2, (), document))
    own_job, separate_jobs = aleph2.enrichment(), aleph2.analytic_jobs()
    if len(separate_jobs) == 1 and not (own_job or aleph2.stream):
        own_job = separate_jobs.pop()
    jobs = [_job_as_bucket(located, separate_jobs, settings, name) for located in separate_jobs]
    for located, job in zip(separate_jobs, jobs, strict=True):
        notes.append(document.problem(located.location, f"this job runs as the bucket {job.settings.full_name}."))
    if not own_job:
        return Translation(settings, locations, notes=notes, jobs=jobs)
    # An input with no name, or with the bucket's own name, means the records that the bucket harvests.
    others = [Address(source) for source in own_job.job.sources if source not in ("", name)]
    return Translation(_with_job(settings, own_job.job, others), locations, own_job.script_location, notes, jobs)


def _job_as_bucket(located: LocatedJob, jobs: list[LocatedJob], parent: BucketSettings, name: str) -> Translation:
    addresses = {job.name: Address(f"{name}/{job.folder}", "results") for job in jobs} | {"": Address(name)}
    settings = replace(
        parent,
        full_name=f"{name}/{located.folder}",
        harvest=(),
        poll_frequency=None,
        inputs=(),
        dedupe=None,
        outputs=(),
    )
    sources = [addresses.get(source, Address(source)) for source in located.job.sources or [""]]
    return Translation(_with_job(settings, located.job, sources), script_location=located.script_location)


def _harvest_entry(entry: HarvestConfig) -> HarvestSettings:
    script = _as_base(entry.config, HarvestSettings)
    libraries = script.library_ids_or_names + entry.library_ids_or_names + entry.library_names_or_ids
    return replace(script, name=entry.name or script.name, library_ids_or_names=libraries)


def _with_job(settings: BucketSettings, job: AnalyticJob, sources: list[Address]) -> BucketSettings:
    config = job.config
    stream = replace(
        _as_base(config, StreamSettings),
        script="\n".join(filter(None, [config.globalScript, *config.scriptlets, config.userScript])) or config.script,
        params=config.params | ({} if config.threshold is None else {"threshold": config.threshold}),
        topology=job.topology,
    )
    return replace(
        settings,
        stream=stream,
        inputs=(*settings.inputs, *(BucketInputSettings(bucket=source) for source in dict.fromkeys(sources))),
        node_list_rules=settings.node_list_rules + job.node_list_rules,
    )


def _as_base(settings: object, kind: type[T]) -> T:
    """Copy settings into one of their base classes, which drops Aleph2's keys."""
    return kind(**{key.name: getattr(settings, key.name) for key in fields(kind)})  # type: ignore[arg-type]


def _ignored_key_notes(value: object, location: Location, document: Document) -> Iterator[Problem]:
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _ignored_key_notes(item, (*location, index), document)
    elif isinstance(value, Aleph2Section):
        for key in value.ignored:
            yield document.problem((*location, key), f'"{key}" has no effect in Tailrace.')
        for child in fields(value):
            yield from _ignored_key_notes(getattr(value, child.name), (*location, child.name), document)
