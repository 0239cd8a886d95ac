"""What a run says about a stream's day: whether it is acceptable, its warnings, and its manifest."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime

from tailrace.collect.collection import Column, Stream
from tailrace.collect.engine import MAX_JOIN_REJECTS, Inputs, ScannedTable, StepResult
from tailrace.collect.manifest import CatalogueInfo, ColumnInfo, InputInfo, JoinInfo, Manifest, PartInfo
from tailrace.collect.plan import KEY, TablePlan, catalogues_of
from tailrace.collect.readers.tables import missing_from_header
from tailrace.collect.request import CollectOptions, RejectLimit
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
    if header := scan.counts.header:
        for name in sorted(set.intersection(*scan.counts.absent_columns.values() or [set()])):
            field = (table.columns[name].from_ or ())[0].from_
            raise TailraceError(f"{header[0]}: {missing_from_header(name, field, header[1])}")


def check_day(stream: TablePlan, manifest: Manifest, result: StepResult, options: CollectOptions) -> None:
    """Raise `TailraceError` if the day is wrong for a reason that its counts show, or misses a requirement."""
    if not manifest.is_balanced:
        raise TailraceError(f"the rows do not add up to the {manifest.read:,} records that were read.")
    is_over_limit = options.reject_limit.is_exceeded(manifest.rejected, manifest.read)
    if result.rejects and (is_over_limit or result.rejected > MAX_JOIN_REJECTS):
        limit = f"{options.reject_limit.text} (see --max-rejects)" if is_over_limit else f"{MAX_JOIN_REJECTS:,}"
        counts = f"{manifest.rejected:,} of {manifest.read:,} records were rejected"
        raise TailraceError(f"{counts}, which is over {limit}. For the first, {result.rejects[0].cause}.")
    assert isinstance(stream.settings, Stream)
    require = stream.settings.require
    looked_up = result.written + result.filtered + sum(join.unmatched for join in manifest.joins if join.dropped)
    for join in manifest.joins:
        missed = f"{join.unmatched:,} of {looked_up:,} rows were not found in the catalogue {join.catalogue}"
        if join.dropped and join.unmatched and not (result.written or result.filtered or options.allow_empty):
            raise TailraceError(f"{missed}, so every row was dropped. {_sample_keys(join)}")
        if require.max_unmatched is not None and 100 * join.unmatched > require.max_unmatched * looked_up:
            raise TailraceError(f"{missed}, which is over {require.max_unmatched:g}% (see require.max_unmatched).")
        looked_up -= join.unmatched * join.dropped
    for column in manifest.columns:
        if column.nulls and column.name in require.not_null:
            counts = f"{column.nulls:,} of {manifest.rows:,} rows"
            raise TailraceError(f'the column "{column.name}" is null in {counts} (see require.not_null).')
    if manifest.rows < (require.min_rows or 0):
        raise TailraceError(f"it has {manifest.rows:,} rows, and require.min_rows is {require.min_rows:,}.")


def _sample_keys(join: JoinInfo) -> str:
    return f"Some keys: {', '.join(join.unmatched_samples[:3]) or 'null'}"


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
                elif files := [file for file, absent in scan.counts.absent_columns.items() if name in absent]:
                    others = f" and {len(files) - 1:,} more" * (len(files) > 1)
                    yield f'the column "{name}"{within} is missing from {min(files)}{others}, so it is null there.'
            if repaired := scan.counts.repaired:
                advice = 'Set "encoding" if the input is not UTF-8.'
                yield f"{repaired:,} records{within} had bytes that are not text, and have U+FFFD there. {advice}"
        else:
            paths = " or ".join(table.settings.path)
            yield f"the optional catalogue {table.name} is not at {paths}, so its columns are null."
    for join in manifest.joins:
        if join.unmatched and join.unmatched >= manifest.read - manifest.rejected - manifest.duplicates:
            yield f"no row was found in the catalogue {join.catalogue}. {_sample_keys(join)}"
    if joined_to_rejects := manifest.rejected - scans[stream].counts.rejected:
        yield f"{joined_to_rejects:,} rejected, because a catalogue's entry for their key was rejected."
    if escaped := manifest.escaped_formulas:
        advice = 'To write them as they are, set "output: {escape_formulas: false}", or use --format parquet.'
        yield f"{escaped:,} cells gained a ' so that no spreadsheet runs them as formulas. {advice}"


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
        rejected=counts.rejected + result.rejected,
        repaired=counts.repaired,
        unmatched_dropped=bool(dropping),
        rows=sum(part.rows for part in result.parts),
        escaped_formulas=sum(part.escaped for part in result.parts),
        columns=[
            ColumnInfo(name, str(column.type), _unit_of(column), sum(part.nulls[name] for part in result.parts))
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


def _unit_of(column: Column) -> str | None:
    return {"time": "UTC", "date": column.timezone or "UTC"}.get(column.type, column.unit)


def _input_infos(inputs: Inputs) -> list[InputInfo]:
    """One entry for each file, and one for each segment of a bucket."""
    files, segments = [], Counter[str]()
    for item in inputs:
        if isinstance(item, File):
            files.append(InputInfo(str(item.path), item.size, datetime.fromtimestamp(item.modified_ns // 10**9, UTC)))
        else:
            segments[item.path] += item.size
    return files + [InputInfo(path, size) for path, size in segments.items()]
