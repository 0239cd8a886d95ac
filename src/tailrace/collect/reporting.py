"""What a run says about a stream's day: whether its scan is acceptable, its warnings, and its manifest."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime

from tailrace.collect.engine import Inputs, ScannedTable, StepResult
from tailrace.collect.manifest import CatalogueInfo, ColumnInfo, InputInfo, JoinInfo, Manifest, PartInfo
from tailrace.collect.plan import KEY, TablePlan, catalogues_of
from tailrace.collect.request import RejectLimit
from tailrace.errors import TailraceError
from tailrace.fs.find import File


def check_scan(table: TablePlan, scan: ScannedTable, limit: RejectLimit) -> None:
    """Raise `TailraceError` if the table has too many rejects, or is a catalogue without any key."""
    read, rejected = scan.counts.read, scan.counts.rejected
    if rejected and rejected == read:
        is_guessed = table.settings.format == "auto" and "JSON" in scan.first_reject.cause
        hint = ' If this is a table, set "format: csv".' * is_guessed
        raise TailraceError(f"all {read:,} records were rejected. {_first_reject(scan)}{hint}")
    if limit.is_exceeded(rejected, read):
        raise TailraceError(
            f"{rejected:,} of {read:,} records were rejected, which is over {limit.text} (see --max-rejects). "
            + _first_reject(scan)
        )
    if table.is_catalogue and not scan.counts.non_null.get(KEY):
        raise TailraceError(f"none of its {read:,} records has a key." if read else "it is empty.")


def warnings_of(stream: TablePlan, scans: Mapping[TablePlan, ScannedTable], manifest: Manifest) -> Iterator[str]:
    for table in [stream, *catalogues_of([stream])]:
        if scan := scans.get(table):
            within = f" in the catalogue {table.name}" if table.is_catalogue else ""
            if rejected := scan.counts.rejected:
                yield f"{rejected:,} rejected{within}. {_first_reject(scan)}"
            for name, column in table.columns.items():
                if column.from_ and scan.counts.read and not scan.counts.non_null.get(name):
                    fields = " or ".join(f'"{field.from_}"' for field in column.from_)
                    yield f'the column "{name}"{within} is null in every row: no record has a value for it in {fields}.'
        else:
            paths = " or ".join(table.settings.path)
            yield f"the optional catalogue {table.name} is not at {paths}, so its columns are null."
    for join in manifest.joins:
        if join.unmatched and join.unmatched >= manifest.read - manifest.rejected - manifest.duplicates:
            examples = ", ".join(join.unmatched_samples[:3]) or "null"
            yield f"no row was found in the catalogue {join.catalogue}. Some keys: {examples}"


def _first_reject(scan: ScannedTable) -> str:
    reject = scan.first_reject
    return f"The first is {reject.source}:{reject.line}: {reject.cause}."


def build_manifest(
    stream: TablePlan,
    day: date,
    format: str,
    fingerprint: str,
    inputs: Mapping[TablePlan, Inputs],
    scans: Mapping[TablePlan, ScannedTable],
    result: StepResult,
) -> Manifest:
    joins = [
        JoinInfo(join.catalogue.name, join.settings.key, missed.rows, join.settings.unmatched == "drop", missed.samples)
        for join, missed in zip(stream.joins, result.unmatched, strict=True)
    ]
    dropping = [join for join in joins if join.dropped]
    counts = scans[stream].counts
    return Manifest(
        stream=stream.name,
        date=day,
        format=format,
        read=counts.read,
        written=result.written,
        duplicates=result.duplicates,
        unmatched=sum(join.unmatched for join in dropping or joins) - result.repeat_misses,
        filtered=counts.filtered + result.filtered,
        rejected=counts.rejected,
        unmatched_dropped=bool(dropping),
        rows=sum(part.rows for part in result.parts),
        escaped_formulas=sum(part.escaped for part in result.parts),
        columns=[
            ColumnInfo(name, column.type, "UTC" if column.type == "time" else column.unit)
            for name, column in stream.result.items()
        ],
        parts=[PartInfo(part.name, part.rows, part.bytes) for part in result.parts],
        joins=joins,
        inputs=_input_infos(inputs[stream]),
        catalogues=[
            CatalogueInfo(table.name, scan.counts.read, scan.counts.rejected, _input_infos(inputs[table]))
            if (scan := scans.get(table))
            else CatalogueInfo(table.name, 0, 0, [], missing=True)
            for table in catalogues_of([stream])
        ],
        fingerprint=fingerprint,
    )


def _input_infos(inputs: Inputs) -> list[InputInfo]:
    """One entry for each file, and one for each segment of a bucket."""
    files, segments = [], Counter[str]()
    for item in inputs:
        if isinstance(item, File):
            files.append(InputInfo(str(item.path), item.size, datetime.fromtimestamp(item.modified_ns // 10**9, UTC)))
        else:
            segments[item.path] += item.size
    return files + [InputInfo(path, size) for path, size in segments.items()]
