"""What is set through the API and the commands, as opposed to what buckets store.

shelf       small documents by key
tokens      making, finding and revoking tokens
libraries   uploaded jars
changes     who changed what
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tailrace.files import make_folders
from tailrace.service.access import Caller, Grant, covers
from tailrace.service.registry.changes import ChangeLog
from tailrace.service.registry.libraries import Libraries
from tailrace.service.registry.shelf import FolderShelf, Shelf, Stored
from tailrace.service.registry.tokens import Token, Tokens
from tailrace.store.names import PRIVATE


class AddedBucket(Stored):
    name: str
    text: str
    author: Caller
    """Who sent it, with the role and prefix that they had then."""


class Suspension(Stored):
    name: str
    by: str


class GoodFile(Stored):
    """A file of the served folder, as it was when it last had no problem."""

    path: str
    text: str
    script: str | None
    """What its stream script was then."""


class Grants(Stored):
    prefix: str
    grants: list[Grant]


@dataclass(frozen=True)
class Registry:
    buckets: Shelf[AddedBucket]
    suspensions: Shelf[Suspension]
    grants: Shelf[Grants]
    tokens: Tokens
    libraries: Libraries
    changes: ChangeLog
    good_files: Shelf[GoodFile]

    @classmethod
    def under(cls, home: Path) -> Self:
        folder = home / "service"
        make_folders(folder, PRIVATE)
        return cls(
            FolderShelf(folder / "buckets", AddedBucket),
            FolderShelf(folder / "suspensions", Suspension),
            FolderShelf(folder / "grants", Grants),
            Tokens(FolderShelf(folder / "tokens", Token)),
            Libraries(trusted=home / "library", untrusted=folder / "libraries"),
            ChangeLog(folder / "changes.jsonl"),
            FolderShelf(folder / "good-files", GoodFile),
        )

    def grants_for(self, bucket: str) -> frozenset[Grant]:
        return frozenset(grant for entry in self.grants.all() if covers(entry.prefix, bucket) for grant in entry.grants)
