"""Publishing a stream's day, so that a reader or a crash finds either the whole old day or the whole new day."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import date
from itertools import islice

from tailrace.collect.committers import SUCCESS, committer_for
from tailrace.collect.folders import new_file, sizes_in
from tailrace.collect.manifest import MANIFEST_FORMAT, Manifest
from tailrace.collect.writer import Part
from tailrace.errors import InvalidInput, TailraceError
from tailrace.fs import AnyPath
from tailrace.records.batch import Reject, encode_rejects

MANIFEST = "_manifest.json"
REJECTS = "_rejects.ndjson"
CATALOGUE_REJECTS = "_catalogue_rejects.ndjson"


class DayFolder:
    """`<Stream>/YYYY/MM/DD` in the output folder."""

    def __init__(self, fout: AnyPath, stream: str, day: date) -> None:
        self.stream_path = fout / stream
        self.path = self.stream_path / f"{day.year:04}/{day:%m/%d}"
        self._committer = committer_for(self.path, self.stream_path, day)

    def manifest(self) -> Manifest | None:
        """The published day's manifest, or `None` unless the day is complete and its parts have the listed sizes."""
        sizes = sizes_in(self.path)
        try:
            manifest = MANIFEST_FORMAT.read(self.path / MANIFEST) if SUCCESS in sizes else None
        except InvalidInput:  # damaged, or from a newer release
            return None
        return manifest if manifest and all(sizes.get(part.name) == part.bytes for part in manifest.parts) else None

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
        """Finish or roll back a commit that a crash interrupted."""
        if self._committer.needs_recovery():
            with self._committer.lock():
                pass

    def staging(self) -> AbstractContextManager[AnyPath]:
        """Create a hidden folder for the new day's files, and remove it on exit."""
        return self._committer.staging()

    def publish(
        self,
        staging: AnyPath,
        manifest: Manifest,
        parts: Sequence[Part],
        rejects: Mapping[str, Iterable[Reject] | str],
        *,
        allow_empty: bool,
    ) -> None:
        """Stage the manifest and the rejects, and commit them with the parts. Other staged files are dropped.

        `rejects` maps each file name to its records, or to the name of a staged file that already holds them.
        """
        names = {part.name: part.staged_name for part in parts}
        contents: dict[str, Iterable[bytes]] = {MANIFEST: [manifest.encode()], SUCCESS: []}
        for name, records in rejects.items():
            if isinstance(records, str):
                names[name] = records
            else:
                contents[name] = (encode_rejects([reject]) for reject in records)
        for name, content in contents.items():
            with new_file(staging / name) as file:
                file.writelines(content)
            names[name] = name
        sizes = sizes_in(staging)
        if any(sizes.get(part.staged_name) != part.bytes for part in parts):
            raise TailraceError(f"the parts in {staging} are not as they were written.")
        with self._committer.lock():
            if not (manifest.written or allow_empty) and self._holds_rows():
                raise TailraceError("there are no rows, but the old day has some. To replace it, pass --allow-empty.")
            self._committer.commit(names)
