"""What a reader says about a stored file that it could not read, or could read only in part."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from tailrace.config.home import tailrace_home
from tailrace.fs.local import DamagedFile

MISSING = "the file is missing"
REMOVED = "retention or a replay removed the segment while it was being read"

_NOTICE = re.compile(rb'^".*\n', re.MULTILINE)


class Damage(NamedTuple):
    """A fault in one file of the store in `folder`."""

    folder: Path
    path: Path
    cause: str
    records: int = 0
    """How many records cannot be read because of the fault."""

    def __str__(self) -> str:
        return self.describe() if self.cause == REMOVED else f"{self.describe()} {remedy(self.folder)}"

    def describe(self) -> str:
        lost = f", so {count_of(self.records)} cannot be read" if self.records else ""
        return f"{self.path} is missing{lost}." if self.cause == MISSING else f"{self.path}: {self.cause}{lost}."

    def as_notice(self) -> bytes:
        """A line that stands in for the records in an HTTP response. It is a JSON string, which no record is."""
        return msgspec.json.encode(str(self._replace(path=self.path.relative_to(self.folder)))) + b"\n"


OnDamage = Callable[[Damage], object]


class DamageReport(list[Damage]):
    """Collects the damage that a command reads past, so that the command can fail at its end."""

    def by_file(self) -> list[Damage]:
        """Each file's first cause, with all the records that the file has lost."""
        files: dict[Path, Damage] = {}
        for damage in self:
            first = files.get(damage.path)
            files[damage.path] = first._replace(records=first.records + damage.records) if first else damage
        return list(files.values())

    def raise_any(self) -> None:
        if self:
            raise DamagedFile(str(self))

    def __str__(self) -> str:
        return "\n".join(map(str, self.by_file()))


def remedy(folder: Path) -> str:
    data = tailrace_home() / "data"
    name = f"/{folder.parent.relative_to(data)}" if folder.is_relative_to(data) else "NAME"
    return f"To repair the store, stop the bucket and run: tailrace verify {shlex.quote(name)} --repair"


def count_of(records: int) -> str:
    return f"{records:,} record{'s' * (records != 1)}"


def split_notices(block: bytes) -> tuple[bytes, bytes]:
    """Separate a block of JSON lines into its records and its notices of damage."""
    if not block.startswith(b'"') and b'\n"' not in block:
        return block, b""
    return _NOTICE.sub(b"", block), b"".join(_NOTICE.findall(block))


def raising_notices(blocks: Iterable[bytes], warn: Callable[[str], object] | None = None) -> Iterator[bytes]:
    """Yield the records of an HTTP response. Its notices go to `warn`, or else raise `DamagedFile` at the end."""
    notices: list[str] = []
    for lines, found in map(split_notices, blocks):
        yield lines
        for notice in msgspec.json.Decoder(str).decode_lines(found):
            (warn or notices.append)(notice)
    if notices:
        raise DamagedFile("\n".join(notices))
