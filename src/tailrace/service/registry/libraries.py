"""Uploaded jars. Editors' jars are stored apart, so that they cannot replace what an admin's bucket runs."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

from tailrace.errors import InvalidInput
from tailrace.fs.local import make_folders, write_atomically
from tailrace.service.access import Caller, Conflict
from tailrace.store.names import PRIVATE

_MAX_FILE_NAME_BYTES = 200


def check_library(name: str, content: bytes) -> None:
    if not zipfile.is_zipfile(io.BytesIO(content)):
        raise InvalidInput(f"{name} is not a zip or jar file.")
    if len(Path(name).name.encode()) > _MAX_FILE_NAME_BYTES:
        raise InvalidInput(f"the last part of a library's name is at most {_MAX_FILE_NAME_BYTES} bytes.")


@dataclass
class Libraries:
    trusted: Path
    """Admins' uploads. Every bucket looks for libraries here."""
    untrusted: Path

    def path_of(self, name: str, author: Caller) -> Path:
        return (self.trusted if author.is_admin else self.untrusted) / name.lstrip("/")

    def add(self, name: str, content: bytes, author: Caller) -> None:
        check_library(name, content)
        path = self.path_of(name, author)
        try:
            make_folders(path.parent, PRIVATE)
            write_atomically(path, content)
        except (FileExistsError, IsADirectoryError, NotADirectoryError):
            raise Conflict(f"{name} cannot be both a library and the folder of another.") from None
        if author.is_admin and (replaced := self.untrusted / name.lstrip("/")).is_file():
            replaced.unlink()

    def has(self, name: str, content: bytes, author: Caller) -> bool:
        """Whether this upload would change nothing."""
        path = self.path_of(name, author)
        return self.find(name) == path and path.read_bytes() == content

    def find(self, name: str) -> Path | None:
        """Return the file that an editor's bucket gets for a library's name."""
        paths = (folder / name.lstrip("/") for folder in (self.untrusted, self.trusted))
        return next(filter(Path.is_file, paths), None)

    def sizes(self) -> dict[str, int]:
        return {
            f"/{path.relative_to(folder)}": path.stat().st_size
            for folder in (self.trusted, self.untrusted)
            for path in folder.rglob("[!.]*")
            if path.is_file()
        }
