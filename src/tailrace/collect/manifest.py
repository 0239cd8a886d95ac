"""`_manifest.json`: the counts, columns, inputs and parts of one stream's day. Users read these field names."""

import datetime

import msgspec

from tailrace.errors import InvalidInput
from tailrace.fs.state_file import StateFormat

VERSION = 1


class ColumnInfo(msgspec.Struct, frozen=True):
    name: str
    type: str
    unit: str | None
    nulls: int | None = None
    """The rows in which the column is null. Older manifests lack this."""


class InputInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    """A file, or a segment of a bucket."""

    path: str
    bytes: int
    modified: datetime.datetime | None = None


class PartInfo(msgspec.Struct, frozen=True):
    name: str
    rows: int
    bytes: int


class JoinInfo(msgspec.Struct, frozen=True):
    catalogue: str
    key: str
    unmatched: int
    dropped: bool
    unmatched_samples: list[str]


class CatalogueInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    read: int
    rejected: int
    inputs: list[InputInfo]
    missing: bool = False


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """`read = written + duplicates + filtered + rejected`, plus `unmatched` if `unmatched_dropped`."""

    version: int = VERSION
    stream: str
    date: datetime.date
    format: str
    read: int
    written: int
    """With `group_by`, the rows that went into groups."""
    duplicates: int
    unmatched: int
    filtered: int
    rejected: int
    unmatched_dropped: bool
    rows: int
    """The rows in the parts."""
    escaped_formulas: int
    repaired: int = 0
    """The records that had bytes which were not text, and have U+FFFD there."""
    columns: list[ColumnInfo]
    parts: list[PartInfo]
    joins: list[JoinInfo]
    inputs: list[InputInfo]
    catalogues: list[CatalogueInfo]
    fingerprint: str
    """A hash of the inputs, the catalogues and the definition, which `--changed` compares."""

    @property
    def is_balanced(self) -> bool:
        dropped = self.unmatched if self.unmatched_dropped else 0
        return self.read == self.written + self.duplicates + self.filtered + self.rejected + dropped

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=2) + b"\n"


MANIFEST_FORMAT = StateFormat(Manifest, VERSION, version_key="version", error=InvalidInput)
