"""Paths on S3 and HDFS, and the operations that work on both remote and local paths."""

import io
import os
import posixpath
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath
from typing import BinaryIO, Literal, NamedTuple

from tailrace.fs.filesystem import FileSystem
from tailrace.fs.local import replacing
from tailrace.fs.range_reader import RangeReader

Scheme = Literal["s3", "hdfs"]

# Hadoop also writes hdfs:/a for hdfs:///a, and pathlib makes s3:/a of s3://a. Neither means a local folder.
_URL = re.compile(r"([a-z][a-z0-9+]+)(?:://([^/]*)|:(?=/))(.*)", re.IGNORECASE | re.DOTALL)
_SCHEMES: dict[str, Scheme] = {"s3": "s3", "s3a": "s3", "s3n": "s3", "hdfs": "hdfs"}
_CONNECTING = threading.Lock()


@dataclass(frozen=True, order=True, slots=True)
class RemotePath:
    """A path on S3 or HDFS. It holds no connection, so it can be sent to another process.

    A missing file raises `FileNotFoundError`, and any other failure raises a one-line `TailraceError`.
    """

    scheme: Scheme
    host: str
    """The bucket or the NameNode. If it is empty, the user's Hadoop settings name the NameNode."""
    key: str
    """The path without its leading slash. A key that S3 has listed stays as it is, even with `//` or `..` in it."""
    region: str | None = field(default=None, kw_only=True, repr=False, compare=False)
    """The AWS region to use in place of the one in the user's AWS settings."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}/{self.key}"

    def __truediv__(self, relative: str) -> "RemotePath":
        return self.with_key(posixpath.normpath(f"/{self.key}/{relative}").lstrip("/"))

    def child(self, name: str) -> "RemotePath":
        """Unlike `/`, this does not normalise: on S3, `a//b` and `a/b` are different files."""
        return self.with_key(f"{self.key}/{name}" if self.key else name)

    def with_key(self, key: str) -> "RemotePath":
        return RemotePath(self.scheme, self.host, key, region=self.region)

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
    def filesystem(self) -> FileSystem:
        with _CONNECTING:
            return _connect(self.scheme, self.host, self.region, _environment(self.scheme), os.getpid())

    def entry(self) -> "FileInfo | None":
        status = self.filesystem.status(self.key)
        return FileInfo(self, *status[1:]) if status else None

    def entries(self) -> list["FileInfo"]:
        """List this folder, sorted by name. A missing folder gives an empty list."""
        return [FileInfo(self.with_key(each.key), *each[1:]) for each in sorted(self.filesystem.list_folder(self.key))]

    def exists(self) -> bool:
        return self.entry() is not None

    def is_dir(self) -> bool:
        return (entry := self.entry()) is not None and entry.is_folder

    def is_file(self) -> bool:
        return (entry := self.entry()) is not None and not entry.is_folder

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        return io.BufferedReader(RangeReader(self.filesystem, self.key))

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()

    def upload(self, file: BinaryIO) -> None:
        """Atomically replace this file with the whole of a seekable `file`, and create any missing folders."""
        self.filesystem.upload(self.key, file)

    def write_bytes(self, data: bytes) -> None:
        self.upload(io.BytesIO(data))

    def remove(self) -> None:
        """Remove a file, or a folder and its contents. A missing path is not an error."""
        self.filesystem.remove(self.key)

    def make_folders(self) -> None:
        self.filesystem.make_folders(self.key)

    def rename(self, target: "RemotePath") -> None:
        """HDFS only. The target must not exist, and its folder must."""
        self.filesystem.rename(self.key, target.key)

    def copy(self, target: "RemotePath") -> None:
        """S3 only. The server makes the copy, so nothing is downloaded."""
        self.filesystem.copy(self.key, target.host, target.key)


class FileInfo(NamedTuple):
    path: RemotePath
    is_folder: bool
    size: int = 0
    modified_ns: int = 0
    """By the server's clock. S3 has no time for a folder."""
    version: str = ""
    """Changes whenever the content changes."""


AnyPath = Path | RemotePath


def _environment(scheme: Scheme) -> tuple[tuple[str, str], ...]:
    """The variables that choose the server and the user. A program that changes them gets a new client."""
    return tuple(item for item in os.environ.items() if item[0].startswith("AWS_" if scheme == "s3" else "HADOOP_"))


@cache
def _connect(scheme: Scheme, host: str, region: str | None, environment: object, pid: int) -> FileSystem:
    """`pid` is in the cache key because a forked process, such as a Spark worker, cannot use its parent's clients."""
    if scheme == "s3":
        from tailrace.fs.s3 import S3FileSystem

        return S3FileSystem(host, region)
    from tailrace.fs.hdfs import HdfsFileSystem

    return HdfsFileSystem(host)


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def parse_path(text: str, start: AnyPath = Path()) -> AnyPath:
    """Parse a URL or a local path. A relative path begins at `start`. Raises `ValueError`."""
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
    """A canonical spelling, for comparing paths. A NameNode has many names, so the host of an HDFS path is dropped."""
    if isinstance(path, Path):
        return os.path.realpath(path)
    return f"hdfs:///{path.key}" if path.scheme == "hdfs" else str(path)


def remove(path: AnyPath) -> None:
    """Remove a file, or a folder and its contents. A missing path is not an error."""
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
    """Give a local file that replaces `path`, durably and atomically, unless the block raises.

    The folder of a local `path` must exist.
    """
    if isinstance(path, Path):
        with replacing(path) as file:
            yield file
        return
    from tempfile import TemporaryFile

    with TemporaryFile() as file:
        yield file
        path.upload(file)
