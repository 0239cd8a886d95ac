"""The URIs that a job names: local paths, `s3://` and `http(s)://`."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from tailrace.fs import RemotePath

WEB_SCHEMES = ("http://", "https://")
_SCHEME = re.compile(r"[a-z][a-z0-9+]*://")


def is_remote(uri: str) -> bool:
    return bool(_SCHEME.match(uri))


def base_name(uri: str) -> str:
    path = uri.partition("?")[0] if uri.startswith(WEB_SCHEMES) else uri
    return posixpath.basename(path.rstrip("/"))


def s3_path(uri: str, region: str | None) -> RemotePath:
    """Keep the key exactly as it is written, because the job's steps are given the same text."""
    bucket, _, key = uri.partition("://")[2].partition("/")
    return RemotePath("s3", bucket, key, region=region)


def file_type(uri: str, region: str | None = None) -> Literal["file", "dir"] | None:
    """What is at a local path or an S3 URI, if anything. A URI that ends in a slash can only be a folder."""
    if not uri.startswith("s3://"):
        return "dir" if Path(uri).is_dir() else "file" if Path(uri).exists() else None
    entry = s3_path(uri.rstrip("/"), region).entry()
    if entry and entry.is_folder:
        return "dir"
    return "file" if entry and not uri.endswith("/") else None


def s3_files_under(uri: str, region: str | None) -> list[str]:
    """The files at any depth in an S3 folder, relative to that folder."""
    folder = s3_path(uri.rstrip("/"), region)
    return [key.removeprefix(folder.child("").key) for key in _keys_under(folder)]


def _keys_under(folder: RemotePath) -> Iterator[str]:
    for entry in folder.entries():
        yield from _keys_under(entry.path) if entry.is_folder else [entry.path.key]
