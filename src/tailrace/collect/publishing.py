"""Writing a day aside and swapping it in, so that a reader or a crash finds the old day or the new one, whole."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import date
from itertools import islice

from tailrace.collect.folders import new_file, sizes_in
from tailrace.collect.manifest import Manifest, decode_manifest
from tailrace.collect.operators.writer import Part
from tailrace.collect.swaps import SUCCESS, swap_for
from tailrace.errors import TailraceError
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
        self._swap = swap_for(self.path, self.stream_path, day)

    def manifest(self) -> Manifest | None:
        """The published day's manifest, if the day is still as that describes it."""
        sizes = sizes_in(self.path)
        try:
            manifest = decode_manifest((self.path / MANIFEST).read_bytes()) if SUCCESS in sizes else None
        except FileNotFoundError:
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
        """Make the day whole, if a crash cut its last swap short."""
        if self._swap.is_cut_short():
            with self._swap.turn():
                pass

    def aside(self) -> AbstractContextManager[AnyPath]:
        """A hidden folder for the new day, which goes at the end."""
        return self._swap.aside()

    def publish(
        self,
        aside: AnyPath,
        manifest: Manifest,
        parts: Sequence[Part],
        rejects: Mapping[str, Iterable[Reject] | str],
        *,
        allow_empty: bool,
    ) -> None:
        """`rejects` are by the name of their file: the records, or the name of a file aside that has them.

        Whatever else lies aside is dropped.
        """
        names = {part.name: part.draft for part in parts}
        contents: dict[str, Iterable[bytes]] = {MANIFEST: [manifest.encode()], SUCCESS: []}
        for name, records in rejects.items():
            if isinstance(records, str):
                names[name] = records
            else:
                contents[name] = (encode_rejects([reject]) for reject in records)
        for name, content in contents.items():
            with new_file(aside / name) as file:
                file.writelines(content)
            names[name] = name
        sizes = sizes_in(aside)
        if any(sizes.get(part.draft) != part.bytes for part in parts):
            raise TailraceError(f"the parts in {aside} are not as they were written.")
        with self._swap.turn():
            if not (manifest.written or allow_empty) and self._holds_rows():
                raise TailraceError("there are no rows, but the old day has some. To replace it, pass --allow-empty.")
            self._swap.swap_in(names)
