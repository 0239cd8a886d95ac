"""Aleph2's v2 bucket, as the native settings that it stands for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import TypeVar

from tailrace.bucket.aleph2.keys import HarvestConfig, Job, OldBucket, PlacedJob, Section
from tailrace.bucket.settings import BucketSettings
from tailrace.config.document import Document, Location
from tailrace.config.settings import validate
from tailrace.connectors.settings import InputSettings
from tailrace.errors import Problem
from tailrace.harvest.settings import HarvestSettings
from tailrace.store.names import Address
from tailrace.stream.settings import StreamSettings

T = TypeVar("T")


@dataclass(frozen=True)
class Translation:
    settings: BucketSettings
    harvest_places: Sequence[Location] = ()
    """Where each harvest entry stands in the file."""
    script_place: Location = ("stream", "script")
    notes: Sequence[Problem] = ()
    jobs: Sequence["Translation"] = ()
    """A bucket runs one stream script. Where a document has more, each analytic job is a bucket below the first."""


def is_aleph2(document: Document) -> bool:
    own_keys = {key.name for key in fields(OldBucket)} - {key.name for key in fields(BucketSettings)}
    return not own_keys.union(OldBucket.INERT).isdisjoint(document.data)


def translate(document: Document, default_name: str) -> Translation:
    old = validate(OldBucket, document)
    name = old.full_name or default_name
    configs = [(index, entry) for index, entry in enumerate(old.harvest_configs) if entry.enabled]
    settings = replace(
        _narrowed(old, BucketSettings),
        harvest=(*old.harvest, *(_harvest_entry(entry) for _, entry in configs)),
        time_field=old.time_field or old.data_schema.temporal_schema.time_field,
    )
    places: list[Location] = [("harvest", index) for index in range(len(old.harvest))]
    places += [("harvest_configs", index, "config") for index, _ in configs]
    notes = list(_notes(old, (), document))
    own, apart = old.enrichment(), old.analytic_jobs()
    if len(apart) == 1 and not (own or old.stream):
        own = apart.pop()
    jobs = [_job_as_bucket(placed, apart, settings, name) for placed in apart]
    for placed, job in zip(apart, jobs, strict=True):
        notes.append(document.problem(placed.place, f"this job runs as the bucket {job.settings.full_name}."))
    if not own:
        return Translation(settings, places, notes=notes, jobs=jobs)
    # An input with no name, or the bucket's own, is what the bucket harvests.
    others = [Address(source) for source in own.job.sources if source not in ("", name)]
    return Translation(_with_job(settings, own.job, others), places, own.script_place, notes, jobs)


def _job_as_bucket(placed: PlacedJob, jobs: list[PlacedJob], parent: BucketSettings, name: str) -> Translation:
    addresses = {job.name: Address(f"{name}/{job.folder}", "results") for job in jobs} | {"": Address(name)}
    settings = replace(
        parent,
        full_name=f"{name}/{placed.folder}",
        harvest=(),
        poll_frequency=None,
        inputs=(),
        dedupe=None,
        outputs=(),
    )
    sources = [addresses.get(source, Address(source)) for source in placed.job.sources or [""]]
    return Translation(_with_job(settings, placed.job, sources), script_place=placed.script_place)


def _harvest_entry(entry: HarvestConfig) -> HarvestSettings:
    script = _narrowed(entry.config, HarvestSettings)
    libraries = script.library_ids_or_names + entry.library_ids_or_names + entry.library_names_or_ids
    return replace(script, name=entry.name or script.name, library_ids_or_names=libraries)


def _with_job(settings: BucketSettings, job: Job, sources: list[Address]) -> BucketSettings:
    config = job.config
    stream = replace(
        _narrowed(config, StreamSettings),
        script="\n".join(filter(None, [config.globalScript, *config.scriptlets, config.userScript])) or config.script,
        params=config.params | ({} if config.threshold is None else {"threshold": config.threshold}),
        topology=job.topology,
    )
    return replace(
        settings,
        stream=stream,
        inputs=(*settings.inputs, *(InputSettings(bucket=source) for source in dict.fromkeys(sources))),
        node_list_rules=settings.node_list_rules + job.node_list_rules,
    )


def _narrowed(settings: object, kind: type[T]) -> T:
    return kind(**{key.name: getattr(settings, key.name) for key in fields(kind)})  # type: ignore[arg-type]


def _notes(value: object, location: Location, document: Document) -> Iterator[Problem]:
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _notes(item, (*location, index), document)
    elif isinstance(value, Section):
        for key in value.inert:
            yield document.problem((*location, key), f'"{key}" has no effect in Tailrace.')
        for child in fields(value):
            yield from _notes(getattr(value, child.name), (*location, child.name), document)
