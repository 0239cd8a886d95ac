"""Judging what was read, and drawing up a stream's manifest."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime

from tailrace.collect.engine import Inputs, Outcome, Reading
from tailrace.collect.limits import RejectLimit
from tailrace.collect.locations import File
from tailrace.collect.manifest import CatalogueInfo, ColumnInfo, InputInfo, JoinInfo, Manifest, PartInfo
from tailrace.collect.plan import KEY, TablePlan, catalogues_of
from tailrace.errors import TailraceError


def check_reading(table: TablePlan, reading: Reading, limit: RejectLimit) -> None:
    """Raises `TailraceError` if no day should be built on it."""
    read, rejected = reading.tally.read, reading.tally.rejected
    if rejected and rejected == read:
        is_guessed = table.settings.format == "auto" and "JSON" in reading.first_reject.cause
        hint = ' If this is a table, set "format: csv".' * is_guessed
        raise TailraceError(f"all {read:,} records were rejected. {_first_reject(reading)}{hint}")
    if limit.is_passed(rejected, read):
        raise TailraceError(
            f"{rejected:,} of {read:,} records were rejected, which is over {limit.text} (see --max-rejects). "
            + _first_reject(reading)
        )
    if table.is_catalogue and not reading.tally.filled.get(KEY):
        raise TailraceError(f"none of its {read:,} records has a key." if read else "it is empty.")


def warnings_of(stream: TablePlan, readings: Mapping[TablePlan, Reading], manifest: Manifest) -> Iterator[str]:
    for table in [stream, *catalogues_of([stream])]:
        if reading := readings.get(table):
            within = f" in the catalogue {table.name}" if table.is_catalogue else ""
            if rejected := reading.tally.rejected:
                yield f"{rejected:,} rejected{within}. {_first_reject(reading)}"
            for name, column in table.columns.items():
                if column.from_ and reading.tally.read and not reading.tally.filled.get(name):
                    fields = " or ".join(f'"{field.from_}"' for field in column.from_)
                    yield f'the column "{name}"{within} is null in every row: no record has a value for it in {fields}.'
        else:
            paths = " or ".join(table.settings.path)
            yield f"the optional catalogue {table.name} is not at {paths}, so its columns are null."
    for join in manifest.joins:
        if join.unmatched and join.unmatched >= manifest.read - manifest.rejected - manifest.duplicates:
            examples = ", ".join(join.unmatched_samples[:3]) or "null"
            yield f"no row was found in the catalogue {join.catalogue}. Some keys: {examples}"


def _first_reject(reading: Reading) -> str:
    reject = reading.first_reject
    return f"The first is {reject.source}:{reject.line}: {reject.cause}."


def draw_up(
    stream: TablePlan,
    day: date,
    format: str,
    fingerprint: str,
    inputs: Mapping[TablePlan, Inputs],
    readings: Mapping[TablePlan, Reading],
    outcome: Outcome,
) -> Manifest:
    joins = [
        JoinInfo(link.catalogue.name, link.settings.key, lost.rows, link.settings.unmatched == "drop", lost.samples)
        for link, lost in zip(stream.links, outcome.unmatched, strict=True)
    ]
    dropping = [join for join in joins if join.dropped]
    tally = readings[stream].tally
    return Manifest(
        stream=stream.name,
        date=day,
        format=format,
        read=tally.read,
        written=outcome.written,
        duplicates=outcome.duplicates,
        unmatched=sum(join.unmatched for join in dropping or joins) - outcome.missed_again,
        filtered=tally.filtered + outcome.filtered,
        rejected=tally.rejected,
        unmatched_dropped=bool(dropping),
        rows=sum(part.rows for part in outcome.parts),
        escaped_formulas=sum(part.escaped for part in outcome.parts),
        columns=[
            ColumnInfo(name, column.type, "UTC" if column.type == "time" else column.unit)
            for name, column in stream.result.items()
        ],
        parts=[PartInfo(part.name, part.rows, part.bytes) for part in outcome.parts],
        joins=joins,
        inputs=_described(inputs[stream]),
        catalogues=[
            CatalogueInfo(table.name, reading.tally.read, reading.tally.rejected, _described(inputs[table]))
            if (reading := readings.get(table))
            else CatalogueInfo(table.name, 0, 0, [], missing=True)
            for table in catalogues_of([stream])
        ],
        fingerprint=fingerprint,
    )


def _described(inputs: Inputs) -> list[InputInfo]:
    files, segments = [], Counter[str]()
    for item in inputs:
        if isinstance(item, File):
            files.append(InputInfo(str(item.path), item.size, datetime.fromtimestamp(item.modified_ns // 10**9, UTC)))
        else:
            segments[item.path] += item.size
    return files + [InputInfo(path, size) for path, size in segments.items()]
