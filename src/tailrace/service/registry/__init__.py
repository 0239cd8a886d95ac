"""The service's own state: what the API and the commands set, as opposed to what buckets store.

key_value   a key-value store of small versioned documents
tokens      creates, checks and revokes tokens
libraries   uploaded jars
changes     the change log: who changed what
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from tailrace.fs.local import make_folders
from tailrace.service.access import Caller, Grant, covers
from tailrace.service.registry.changes import ChangeLog
from tailrace.service.registry.key_value import FolderKeyValueStore, KeyValueStore, StoredDocument
from tailrace.service.registry.libraries import Libraries
from tailrace.service.registry.tokens import Token, Tokens
from tailrace.store.names import PRIVATE


class AddedBucket(StoredDocument):
    name: str
    text: str
    author: Caller
    """Who sent the document, with the role and prefix that they had then."""


class Suspension(StoredDocument):
    name: str
    by: str


class GoodFile(StoredDocument):
    """The last version of a served file that had no problem."""

    path: str
    text: str
    script: str | None
    """The source of its stream script at that time."""
    name: str | None = None
    """The bucket or collection that it defines. Earlier releases stored neither this nor `digests`."""
    digests: dict[str, str] = msgspec.field(default_factory=dict)
    """The SHA-256 of each file that it names, by path."""


class Grants(StoredDocument):
    prefix: str
    grants: list[Grant]


@dataclass(frozen=True)
class Registry:
    """The service's stores. In a cluster, all but `changes` and `good_files` are backed by ZooKeeper."""

    buckets: KeyValueStore[AddedBucket]
    suspensions: KeyValueStore[Suspension]
    grants: KeyValueStore[Grants]
    tokens: Tokens
    libraries: Libraries
    changes: ChangeLog
    good_files: KeyValueStore[GoodFile]

    @classmethod
    def under(cls, home: Path) -> Self:
        folder = home / "service"
        make_folders(folder, PRIVATE)
        return cls(
            FolderKeyValueStore(folder / "buckets", AddedBucket),
            FolderKeyValueStore(folder / "suspensions", Suspension),
            FolderKeyValueStore(folder / "grants", Grants),
            Tokens(FolderKeyValueStore(folder / "tokens", Token)),
            Libraries(trusted=home / "library", untrusted=folder / "libraries"),
            ChangeLog.under(home),
            FolderKeyValueStore(folder / "good-files", GoodFile),
        )

    def grants_for(self, bucket: str) -> frozenset[Grant]:
        return frozenset(grant for entry in self.grants.all() if covers(entry.prefix, bucket) for grant in entry.grants)
