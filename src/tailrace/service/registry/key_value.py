"""A key-value store of small versioned documents. Reads are quick enough for the event loop, but writes are not."""

import os
from hashlib import sha256
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import msgspec

from tailrace.fs.local import make_folders, sync_folder
from tailrace.fs.state_file import StateFormat
from tailrace.store.names import PRIVATE

FORMAT_VERSION = 1


class StoredDocument(msgspec.Struct, kw_only=True):
    """The base of every stored value. Its subclasses' field names are part of the stored format."""

    version: int = FORMAT_VERSION


T = TypeVar("T", bound=StoredDocument)


def stored_format(kind: type[T]) -> StateFormat[T]:
    return StateFormat(kind, FORMAT_VERSION, version_key="version")


class KeyValueStore(Protocol[T]):
    def get(self, key: str) -> T | None: ...

    def has(self, key: str) -> bool: ...

    def all(self) -> list[T]: ...

    def put(self, key: str, value: T) -> None:
        """Returns once the value is durable."""

    def remove(self, key: str) -> None: ...


class FolderKeyValueStore(Generic[T]):
    """One JSON file for each key. Its name is the key's hash, because a key may be long or hold slashes."""

    def __init__(self, folder: Path, kind: type[T]) -> None:
        make_folders(folder, PRIVATE)
        self._folder = folder
        self._format = stored_format(kind)

    def get(self, key: str) -> T | None:
        return self._format.read(self._path(key))

    def has(self, key: str) -> bool:
        return os.access(f"{self._folder}/{_file_name(key)}", os.F_OK)  # asked at each request, and pathlib is slow

    def all(self) -> list[T]:
        return [value for path in self._folder.glob("[!.]*.json") if (value := self._format.read(path))]

    def put(self, key: str, value: T) -> None:
        self._format.write(self._path(key), value)

    def remove(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)
        sync_folder(self._folder)

    def _path(self, key: str) -> Path:
        return self._folder / _file_name(key)


def _file_name(key: str) -> str:
    return f"{sha256(key.encode()).hexdigest()}.json"
