"""What an editor's document needs a grant for.

Validating a bucket looks at the host: whether a file exists, what its neighbours are called, whether a variable is
set. So `needs_of_document` judges the plain data first, and only a document that passes is validated.
"""

import os
import re
from collections.abc import Collection, Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from tailrace.bucket.settings import BucketSettings
from tailrace.config.document import Location
from tailrace.fs import is_url
from tailrace.service.access import Grant, covers, parse_grant
from tailrace.stream.settings import StreamSettings

PATH_KEYS = ("script_file", "local_script_url", "required_assets", "working_dir", "file", "path", "archive")
CONNECTOR_SECTIONS = ("inputs", "outputs", "on_failure")
_NETWORK_KEYS = ("webhook", "kafka", "notify")
_NAMED_ENTRIES = ("tables", "headers", "options")
"""Sections whose keys are the user's own, and whose values are settings."""
_VALUES_ONLY = ("args", "params")
"""Sections whose keys are the user's own, and whose values only the sandboxed script sees."""

_ATOM = r"(?:\\[^1-9]|\[(?:\\.|[^]\\])+\]|[^][\\(){}|*+?])(?:\{\d{1,3}\})?"
_BRANCH = rf"(?:\^(?:{_ATOM})*+(?:[*+?](?:{_ATOM})*+)?|(?:{_ATOM})++[*+?]?)"
_LINEAR_PATTERN = re.compile(rf"{_BRANCH}(?:\|{_BRANCH})*", re.DOTALL)
_LONGEST_PATTERN = 200


class Need(NamedTuple):
    location: Location
    what: str
    grant: Grant | None
    """`None` for what no grant allows."""
    remedy: str = ""

    def is_met(self, grants: Collection[Grant]) -> bool:
        return self.grant is not None and any(grant.includes(self.grant) for grant in grants)

    def keeping_out_of(self, *folders: Path | None) -> "Need":
        """They hold admins' secrets, and whoever writes there is one. Another node may have given the grant."""
        if self.grant and self.grant.kind in ("path", "write"):
            places = [Path(self.grant.scope), Path(os.path.realpath(self.grant.scope))]
            for place, folder in product(places, filter(None, folders)):
                if place.is_relative_to(folder) or folder.is_relative_to(place):
                    return Need(self.location, f"{self.what} in or above the served folder or the service's own", None)
        return self

    def explain(self, bucket: str) -> str:
        if not self.grant:
            return f"{self.what} is for admins only.{self.remedy}"
        return f"{self.what} needs a grant from an admin: tailrace bucket grant {bucket} {self.grant}{self.remedy}"


def needs_of_document(value: Any, location: Location = ()) -> Iterator[Need]:
    """Keys are judged wherever they stand, as native and Aleph2 documents nest the same sections differently."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from needs_of_document(item, (*location, index))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _needs_of_key(key, item, (*location, key))
            if key in _NAMED_ENTRIES and isinstance(item, dict):
                for name, entry in item.items():
                    yield from needs_of_document(entry, (*location, key, name))
            elif key not in _VALUES_ONLY:
                yield from needs_of_document(item, (*location, key))
    elif isinstance(value, str) and location and location[0] in CONNECTOR_SECTIONS:
        if value == "kafka" and all(isinstance(part, int) for part in location[1:]):
            yield Need(location, "kafka", Grant("kafka"))
        for name in re.findall(r"\$\{ENV\.(\w+)\}", value):
            yield Need(location, f"${{ENV.{name}}}", Grant("env", name))


def needs_of_scripting(data: Any) -> Iterator[Need]:
    """The `scripting` block is applied before the rest can be judged, as its markers may spell any key."""
    match data:
        case {"scripting": dict(block)}:
            for name, entry in block.items():
                if isinstance(entry, dict) and entry.get("separator_regex"):
                    yield from _needs_of_pattern(str(entry["separator_regex"]), ("scripting", name, "separator_regex"))


def needs_of_settings(settings: BucketSettings, prefix: str) -> Iterator[Need]:
    for index, entry in enumerate(settings.inputs):
        if entry.bucket and not covers(prefix, entry.bucket.bucket):
            yield Need(("inputs", index), f"reading {entry.bucket}", Grant("prefix", entry.bucket.bucket))
        elif entry.bucket and entry.bucket.stream == "log":
            yield Need(("inputs", index), "reading a log, with its secrets unmasked,", None)
    stream, usual = settings.stream or StreamSettings(), StreamSettings()
    for key in ("cpu_limit", "memory_limit", "max_keys"):
        if getattr(stream, key) > getattr(usual, key):
            yield Need(("stream", key), f"raising {key}", Grant("limits"))


def is_linear(pattern: str) -> bool:
    """Whether searching surely takes time in proportion to the text. Patterns run in the service's own process.

    Such a pattern has no groups, and each branch has at most one open repeat: at its end, or anywhere after `^`.
    """
    return len(pattern) <= _LONGEST_PATTERN and bool(_LINEAR_PATTERN.fullmatch(pattern))


def _needs_of_key(key: str, value: Any, location: Location) -> Iterator[Need]:
    texts = [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]
    if key == "archive":
        yield from (_need_of_archive(text, location) for text in texts)
    elif key in PATH_KEYS:
        yield from (_need_of_path(key, text, location) for text in texts)
    elif key in _NETWORK_KEYS:
        yield Need(location, key, Grant(key))  # type: ignore[arg-type]
    elif key == "options" and value:
        yield Need(location, "options", None, " Kafka's options can load code and read files.")
    elif location[-2:] == ("multiline", "start"):
        yield from (need for text in texts for need in _needs_of_pattern(text, location))
    elif key == "node_list_rules":
        for regex in filter(None, (re.fullmatch(r"[+-]?\$?/(.*)/[a-z]*", text) for text in texts)):
            yield from _needs_of_pattern(regex[1], location)


def _need_of_archive(text: str, location: Location) -> Need:
    if not is_url(text):
        return _need_of_path("archive", text, location)
    try:
        return Need(location, "archive", parse_grant(f"archive:{text}"))
    except ValueError:
        return Need(location, "archive with any other URL than s3://BUCKET/FOLDER or hdfs:///FOLDER", None)


def _need_of_path(key: str, text: str, location: Location) -> Need:
    if text.startswith("/") and ".." not in text.split("/") and not re.search(r"\$\{|\0", text):
        folder = re.sub(r"/[^/]*[*?[].*", "", text, flags=re.DOTALL) or "/"  # of a glob
        return Need(
            location,
            key,
            Grant(
                "write" if location[0] in ("outputs", "on_failure") or key == "archive" else "path",
                os.path.normpath(folder),
            ),
        )
    remedy = " Put the script itself under script." if "script" in key else ""
    return Need(location, f'{key} with a relative path, ".." or a variable', None, remedy)


def _needs_of_pattern(pattern: str, location: Location) -> Iterator[Need]:
    if not is_linear(pattern):
        remedy = ". A pattern needs none if it starts with ^ and has no group and at most one of * + ?"
        yield Need(location, "a pattern that could run for long", Grant("patterns"), remedy)
