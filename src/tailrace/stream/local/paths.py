"""The files that an input's name stands for."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.errors import InvalidInput, Problem
from tailrace.fs import AnyPath, RemotePath, is_url, parse_path

if TYPE_CHECKING:
    from tailrace.collect.locations import File


def input_paths(names: Iterable[str]) -> list[AnyPath]:
    paths: list[AnyPath] = []
    for name in names:
        path = parse_stream_path(name) if is_url(name) else Path(name)
        paths += [file.path for file in remote_files(path)] if isinstance(path, RemotePath) else [path]
    return paths


def parse_stream_path(name: str) -> AnyPath:
    try:
        return parse_path(name)
    except ValueError as error:
        raise InvalidInput(str(error)) from None


def remote_files(pattern: RemotePath) -> "tuple[File, ...]":
    """No shell expands a pattern in a URL."""
    from tailrace.collect.locations import MissingInput, find_files

    try:
        return find_files(["."], pattern, {})
    except MissingInput:
        raise InvalidInput(Problem("there is no such file.", str(pattern))) from None
