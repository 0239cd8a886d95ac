"""Telling from its top-level keys whether a file is a bucket, a collection, a stream's settings or a job."""

import re
from pathlib import Path
from typing import Literal

from tailrace.config.document import Document

FileKind = Literal["bucket", "collection", "stream", "job"]

# Only keys that belong to one kind are listed, and none that is an easy slip in another, such as `schedule`.
_DISTINCTIVE_KEYS: dict[FileKind, set[str]] = {
    "bucket": {"full_name", "harvest", "inputs", "outputs", "dedupe", "stream", "time_field", "retention"},
    "job": {"steps", "cluster", "catch-args", "use-base", "add-profiles", "add-validators"},
    "stream": {"script", "script_file", "topology"},
    "collection": {"streams", "catalogues", "fout", "uniform", "instances", "recheck"},
}
_KEY = re.compile(r'^(\w+)\s*:|"(\w+)"\s*:', re.MULTILINE)


def outline(text: str, path: Path) -> Document:
    """Return only the apparent keys of a file that cannot be parsed, which is enough to tell its kind."""
    return Document(path, {plain or quoted: None for plain, quoted in _KEY.findall(text)})


def file_kind(document: Document) -> FileKind:
    """Return the kind that has the most keys in the file, so that one wrong key does not change the answer.

    A tie goes to the kind that is listed first. A file with none of the keys is therefore a bucket.
    """
    keys = document.data if isinstance(document.data, dict) else ()
    return max(_DISTINCTIVE_KEYS, key=lambda kind: len(_DISTINCTIVE_KEYS[kind].intersection(keys)))
