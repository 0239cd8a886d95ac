"""Publishing a stream's day, so that a reader or a crash finds either the whole old day or the whole new day."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from datetime import date
from itertools import islice

from tailrace.collect.committers import SUCCESS, committer_for, recover_inside_table
from tailrace.collect.folders import new_file, sizes_in
from tailrace.collect.manifest import MANIFEST_FORMAT, Manifest
from tailrace.collect.writer import Part
from tailrace.errors import InvalidInput, TailraceError
from tailrace.fs import AnyPath, remove
from tailrace.records.batch import Reject, encode_rejects

MANIFEST = "_manifest.json"
REJECTS = "_rejects.ndjson"
CATALOGUE_REJECTS = "_catalogue_rejects.ndjson"
_HIVE_REPORTS = "_manifests"

RejectFiles = Mapping[str, Sequence[Iterable[Reject] | str]]
"""For each file of rejects, what goes into it: records, or the names of staged files that hold some."""


class DayFolder:
    """One day of a stream in the output folder.

    The manifest and the rejects lie beside the parts. In the hive layout they have a folder of their own, because
    Polars refuses a table that holds other files.
    """

    def __init__(self, fout: AnyPath, stream: str, day: date, layout: str) -> None:
        self.stream_path = fout / stream
        name = f"date={day}" if layout == "hive" else f"{day.year:04}/{day:%m/%d}"
        self.path = self._reports_path = self.stream_path / name
        self._day = day
        self._committer = self._reports_committer = committer_for(self.path, self.stream_path, day)
        if layout == "hive":
            self._reports_path = fout / _HIVE_REPORTS / stream / name
            self._reports_committer = committer_for(self._reports_path, self._reports_path.parent, day)

    def manifest(self) -> Manifest | None:
        """The published day's manifest, or `None` unless the day is complete and its parts have the listed sizes."""
        sizes = sizes_in(self.path)
        try:
            manifest = MANIFEST_FORMAT.read(self._reports_path / MANIFEST) if SUCCESS in sizes else None
        except InvalidInput:  # damaged, or from a newer release
            return None
        return manifest if manifest and all(sizes.get(part.name) == part.bytes for part in manifest.parts) else None

    def check_replaceable(self, manifest: Manifest, *, allow_empty: bool) -> None:
        if not (manifest.written or allow_empty) and self._holds_rows():
            raise TailraceError("there are no rows, but the old day has some. To replace it, pass --allow-empty.")

    def _holds_rows(self) -> bool:
        if manifest := self.manifest():
            return manifest.written > 0
        for name, size in sizes_in(self.path).items():
            if size and not name.startswith(("_", ".")):
                with (self.path / name).open("rb") as file:
                    if list(islice(file, name.endswith(".csv"), 2)):
                        return True
        return False

    def recover(self) -> None:
        """Finish or roll back a commit that a crash interrupted, and remove what the crash left."""
        recover_inside_table(self.path, self.stream_path, self._day)
        for committer in {self._committer, self._reports_committer}:
            if committer.needs_recovery():
                with committer.lock():
                    pass

    def staging(self) -> AbstractContextManager[AnyPath]:
        """Create a folder outside the table for the new day's files, and remove it on exit."""
        return self._committer.staging()

    def publish(
        self, staging: AnyPath, manifest: Manifest, parts: Sequence[Part], rejects: RejectFiles, *, allow_empty: bool
    ) -> None:
        """Stage the manifest and the rejects, and commit them with the parts. Other staged files are dropped."""
        sizes = sizes_in(staging)
        if any(sizes.get(part.staged_name) != part.bytes for part in parts):
            raise TailraceError(f"the parts in {staging} are not as they were written.")
        names = {part.name: part.staged_name for part in parts} | _stage(staging, {SUCCESS: []})
        reports: dict[str, Iterable[bytes]] = {MANIFEST: [manifest.encode()]}
        reports |= {name: _lines_of(rejects[name], staging) for name in rejects}
        with ExitStack() as stack:
            if self._reports_committer is self._committer:
                names |= _stage(staging, reports)
                report_names = None
            else:
                report_names = _stage(stack.enter_context(self._reports_committer.staging()), reports | {SUCCESS: []})
            with self._committer.lock():
                self.check_replaceable(manifest, allow_empty=allow_empty)
                if report_names:
                    remove(self._reports_path / MANIFEST)  # so that a crash leaves no manifest of other parts
                self._committer.commit(names)
                if report_names:
                    with self._reports_committer.lock():
                        self._reports_committer.commit(report_names)


def _stage(folder: AnyPath, contents: Mapping[str, Iterable[bytes]]) -> dict[str, str]:
    for name, content in contents.items():
        with new_file(folder / name) as file:
            file.writelines(content)
    return {name: name for name in contents}


def _lines_of(sources: Sequence[Iterable[Reject] | str], staging: AnyPath) -> Iterable[bytes]:
    for source in sources:
        if isinstance(source, str):
            with (staging / source).open("rb") as file:
                yield from file
        else:
            yield from (encode_rejects([reject]) for reject in source)
