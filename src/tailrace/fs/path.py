"""Paths on S3 and HDFS, and the few things that are done alike to those and to local ones."""

import io
import os
import posixpath
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, BinaryIO, Literal, NamedTuple

from tailrace.fs.local import replacing

if TYPE_CHECKING:
    from tailrace.fs.filesystem import FileSystem

Scheme = Literal["s3", "hdfs"]

# Hadoop also writes hdfs:/a for hdfs:///a, and pathlib makes s3:/a of s3://a. Neither means a local folder.
_URL = re.compile(r"([a-z][a-z0-9+]+)(?:://([^/]*)|:(?=/))(.*)", re.IGNORECASE | re.DOTALL)
_SCHEMES: dict[str, Scheme] = {"s3": "s3", "s3a": "s3", "s3n": "s3", "hdfs": "hdfs"}
_CONNECTING = threading.Lock()


@dataclass(frozen=True, order=True, slots=True)
class RemotePath:
    """A missing file raises `FileNotFoundError`, and any other failure a `TailraceError` of one line."""

    scheme: Scheme
    host: str
    """The bucket or the NameNode. Without one, the user's Hadoop settings name it."""
    key: str
    """The path below the top. One that S3 has listed is kept as it is, even with `//` or `..` in it."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}/{self.key}"

    def __truediv__(self, relative: str) -> "RemotePath":
        return self.with_key(posixpath.normpath(f"/{self.key}/{relative}").lstrip("/"))

    def child(self, name: str) -> "RemotePath":
        """Unlike `/`, this tidies nothing: to S3, `a//b` is another file than `a/b`."""
        return self.with_key(f"{self.key}/{name}" if self.key else name)

    def with_key(self, key: str) -> "RemotePath":
        return RemotePath(self.scheme, self.host, key)

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "RemotePath":
        return self.with_key(posixpath.dirname(self.key))

    @property
    def server(self) -> "FileSystem":
        with _CONNECTING:
            return _server_at(self.scheme, self.host, _settings_of(self.scheme), os.getpid())

    def entry(self) -> "FileInfo | None":
        return self.server.entry(self)

    def entries(self) -> list["FileInfo"]:
        """What is directly in this folder, by name. A folder that is not there has nothing."""
        return sorted(self.server.entries(self))

    def exists(self) -> bool:
        return self.entry() is not None

    def is_dir(self) -> bool:
        return (entry := self.entry()) is not None and entry.is_folder

    def is_file(self) -> bool:
        return (entry := self.entry()) is not None and not entry.is_folder

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        from tailrace.fs.download import Download

        return io.BufferedReader(Download(self))

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()

    def upload(self, file: BinaryIO) -> None:
        """Replace this file with all of a seekable one, in one step. Missing folders are made."""
        self.server.upload(self, file)

    def write_bytes(self, data: bytes) -> None:
        self.upload(io.BytesIO(data))

    def remove(self) -> None:
        """Remove a file, or a folder with all that is in it, if it is there."""
        self.server.remove(self)

    def make_folders(self) -> None:
        self.server.make_folders(self)

    def rename(self, target: "RemotePath") -> None:
        """Only HDFS can. The target must not exist, and its folder must."""
        self.server.rename(self, target)

    def copy(self, target: "RemotePath") -> None:
        """Only S3 can. The bytes stay on the server."""
        self.server.copy(self, target)


class FileInfo(NamedTuple):
    path: RemotePath
    is_folder: bool
    size: int = 0
    modified_ns: int = 0
    """By the server's clock. S3 has no time for a folder."""
    version: str = ""
    """Changes whenever the content does."""


AnyPath = Path | RemotePath


def _settings_of(scheme: Scheme) -> tuple[tuple[str, str], ...]:
    """A program that changes these variables between two calls means another server, or another user."""
    return tuple(item for item in os.environ.items() if item[0].startswith("AWS_" if scheme == "s3" else "HADOOP_"))


@cache
def _server_at(scheme: Scheme, host: str, settings: object, process: int) -> "FileSystem":
    """A forked process, such as a worker of Spark's, can neither use its parent's connections nor close them."""
    if scheme == "s3":
        from tailrace.fs.s3 import S3

        return S3()
    from tailrace.fs.hdfs import Hdfs

    return Hdfs(host)


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def parse_path(text: str, start: AnyPath = Path()) -> AnyPath:
    """A URL or a local path. A relative path begins at `start`. Raises `ValueError`."""
    if not (url := _URL.match(text)):
        if isinstance(start, Path):
            return (start / os.path.expanduser(text)).absolute()  # noqa: PTH111 (pathlib's raises on ~nobody)
        return parse_path(text) if text.startswith(("/", "~")) else start / text
    scheme, host, path = url[1].lower(), url[2] or "", url[3]
    if scheme == "file":
        return parse_path(host + path, start)
    if scheme not in _SCHEMES:
        raise ValueError(f"{url[1]}:// paths are not supported. Use a local path, s3:// or hdfs://.")
    if "@" in host or (scheme != "hdfs" and ":" in host):
        raise ValueError(f"{scheme}:// paths take no user or key before an @. They come from the environment.")
    if not host and scheme != "hdfs":
        raise ValueError(f"the {scheme} path names no bucket. Write s3://BUCKET/FOLDER.")
    return RemotePath(_SCHEMES[scheme], host, "") / path


def real_path(path: AnyPath) -> str:
    """One spelling for a place. A NameNode goes by many names, so all of them count as the same."""
    if isinstance(path, Path):
        return os.path.realpath(path)
    return f"hdfs:///{path.key}" if path.scheme == "hdfs" else str(path)


def remove(path: AnyPath) -> None:
    """Remove a file, or a folder with all that is in it, if it is there."""
    if isinstance(path, RemotePath):
        path.remove()
        return
    with suppress(FileNotFoundError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


@contextmanager
def writing(path: AnyPath) -> Iterator[BinaryIO]:
    """A local file to fill. If the block ends well it replaces `path`, durably and in one step.

    A local folder must exist.
    """
    if isinstance(path, Path):
        with replacing(path) as file:
            yield file
        return
    from tempfile import TemporaryFile

    with TemporaryFile() as file:
        yield file
        path.upload(file)
