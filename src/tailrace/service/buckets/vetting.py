"""Finding the grants that an editor's document needs.

Validation looks at the host: whether a file exists, what its neighbours are called, whether a variable is set. Its
errors would reveal that. So `document_requirements` reads the plain data first, and only a document that passes is
validated. What a connector needs comes from its declaration.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import fields
from itertools import product
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple, get_args, get_type_hints

from tailrace.bucket.aleph2.scripting import separator_patterns
from tailrace.bucket.settings import BucketSettings
from tailrace.config.document import Location
from tailrace.config.settings import Settings
from tailrace.connectors.declaration import ConnectorSettings
from tailrace.connectors.secrets import ExpandedPath
from tailrace.connectors.table import SECTIONS, section_entries
from tailrace.fs import is_url
from tailrace.service.access import Grant, covers, parse_grant
from tailrace.stream.settings import StreamSettings

PATH_KEYS = ("script_file", "local_script_url", "required_assets", "working_dir", "path", "archive")
"""The keys outside connectors that name a path."""
_VALUES_ONLY = ("args", "params")
"""Sections whose keys are the user's own, and whose values only the sandboxed script sees."""

_FROM_FIRST_WILDCARD = re.compile(r"/[^/]*(?:[*?[{\\]|[+@!]\().*", re.DOTALL)
_ATOM = r"(?:\\[^1-9]|\[(?:\\.|[^]\\])+\]|[^][\\(){}|*+?])(?:\{\d{1,3}\})?"
_BRANCH = rf"(?:\^(?:{_ATOM})*+(?:[*+?](?:{_ATOM})*+)?|(?:{_ATOM})++[*+?]?)"
_LINEAR_PATTERN = re.compile(rf"{_BRANCH}(?:\|{_BRANCH})*", re.DOTALL)
_MAX_PATTERN_LENGTH = 200


class Requirement(NamedTuple):
    """Something in a document that an editor may use only with a grant."""

    location: Location
    what: str
    grant: Grant | None
    """`None` if only admins may use it."""
    remedy: str = ""

    def is_met(self, grants: Collection[Grant]) -> bool:
        return self.grant is not None and any(grant.includes(self.grant) for grant in grants)

    def outside(self, *folders: Path | None) -> "Requirement":
        """Make a path that overlaps these folders admin-only, even if another node has granted it.

        The folders hold admins' secrets, and whoever can write to them can become an admin.
        """
        if self.grant and self.grant.kind in ("path", "write"):
            paths = [Path(self.grant.scope), Path(os.path.realpath(self.grant.scope))]
            for path, folder in product(paths, filter(None, folders)):
                if path.is_relative_to(folder) or folder.is_relative_to(path):
                    return Requirement(
                        self.location, f"{self.what} in or above the served folder or the service's own", None
                    )
        return self

    def explain(self, bucket: str) -> str:
        if not self.grant:
            return f"{self.what} is for admins only.{self.remedy}"
        return f"{self.what} needs a grant from an admin: tailrace bucket grant {bucket} {self.grant}{self.remedy}"


def scripting_requirements(data: Any) -> Iterator[Requirement]:
    """Check these first. The `scripting` block is applied before the rest is read, as a marker may spell any key."""
    for location, pattern in separator_patterns(data):
        yield from _pattern_requirements(pattern, location)


def document_requirements(data: Any) -> Iterator[Requirement]:
    """Yield what a document needs, judging by its plain data. Nothing on the host is read."""
    for key, value in data.items() if isinstance(data, dict) else ():
        if key not in SECTIONS:
            yield from _nested_requirements({key: value}, ())
            continue
        for location, entry in section_entries(key, value):
            for connector in SECTIONS[key].selected_by(entry):
                yield from _connector_requirements(connector, entry if isinstance(entry, dict) else {}, location)
            for text_location, text in _texts(entry, location):
                for name in re.findall(r"\$\{ENV\.(\w+)\}", text):
                    yield Requirement(text_location, f"${{ENV.{name}}}", Grant("env", name))


def settings_requirements(
    settings: BucketSettings, prefix: str, is_editors: Callable[[str], bool]
) -> Iterator[Requirement]:
    """Yield what a validated bucket needs, for an editor whose token has this prefix.

    `is_editors` tells whether an editor wrote the bucket with some name.
    """
    for index, entry in enumerate(settings.inputs):
        if entry.upstream and not covers(prefix, entry.upstream.bucket):
            yield Requirement(("inputs", index), f"reading {entry.upstream}", Grant("prefix", entry.upstream.bucket))
        if entry.upstream and entry.upstream.stream == "log":
            yield Requirement(("inputs", index), "reading a log, with its secrets unmasked,", None)
        elif entry.upstream and entry.upstream.stream in ("raw", "rejects") and not is_editors(entry.upstream.bucket):
            what = f"reading {entry.upstream}, which may hold what an admin's script removes,"
            yield Requirement(("inputs", index), what, None, " If that bucket is to be an editor's, add it first.")
    stream, defaults = settings.stream or StreamSettings(), StreamSettings()
    for key in ("cpu_limit", "memory_limit", "max_keys"):
        if getattr(stream, key) > getattr(defaults, key):
            yield Requirement(("stream", key), f"raising {key}", Grant("limits"))


def is_linear(pattern: str) -> bool:
    """Whether a search is sure to take linear time. That matters because patterns run in the service's process.

    Such a pattern has no groups, and each branch has at most one open repeat: at its end, or anywhere after `^`.
    """
    return len(pattern) <= _MAX_PATTERN_LENGTH and bool(_LINEAR_PATTERN.fullmatch(pattern))


def _connector_requirements(
    connector: type[ConnectorSettings], entry: dict[str, Any], location: Location
) -> Iterator[Requirement]:
    kind, grant = connector.KIND, connector.GRANT
    if grant in ("path", "write"):
        paths = list(_texts(entry.get(kind), (*location, kind))) or [(location, "")]  # no grant covers a default
        yield from (_path_requirement(kind, text, at, grant) for at, text in paths)
    elif grant != "prefix":  # `settings_requirements` checks a prefix, once the address is parsed
        yield Requirement((*location, kind), kind, Grant(grant) if grant else None)
    for key, types, value, at in _written_keys(connector, entry, location) if grant else ():
        if key not in connector.EDITABLE:
            yield Requirement(at, key, None)
        elif (Path in types or ExpandedPath in types) and not (key == kind and grant in ("path", "write")):
            yield from (_path_requirement(key, text, at, "path") for _, text in _texts(value, at))
        elif re.Pattern[str] in types:
            yield from (need for _, text in _texts(value, at) for need in _pattern_requirements(text, at))


def _written_keys(
    section: type[Any], data: Any, location: Location, prefix: str = ""
) -> Iterator[tuple[str, list[Any], Any, Location]]:
    """Yield (dotted key, the parts of its type, value, location) for each setting that has a value.

    Unknown keys are left out, because validation refuses them and suggests the right spelling.
    """
    data, hints = section.from_shorthand(data), get_type_hints(section)
    for field in fields(section) if isinstance(data, dict) else ():
        key, types = field.name.removesuffix("_"), [hints[field.name]]
        if (value := data.get(key)) in (None, {}, []):
            continue
        for part in types:
            types += get_args(part)
        classes = [part for part in types if not get_args(part) and part not in (NoneType, ...)]
        if all(isinstance(each, type) and issubclass(each, Settings) for each in classes):
            for inner, item in product(classes, value if isinstance(value, list) else [value]):
                yield from _written_keys(inner, item, (*location, key), f"{prefix}{key}.")
        else:
            yield prefix + key, types, value, (*location, key)


def _texts(value: Any, location: Location) -> Iterator[tuple[Location, str]]:
    if isinstance(value, str):
        yield location, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, (*location, key))


def _nested_requirements(value: Any, location: Location) -> Iterator[Requirement]:
    """Check each key at any depth, because native and Aleph2 documents nest the same sections differently."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _nested_requirements(item, (*location, index))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _key_requirements(key, item, (*location, key))
            if key == "tables" and isinstance(item, dict):  # its keys are the user's names, not settings
                for name, table in item.items():
                    yield from _nested_requirements(table, (*location, key, name))
            elif key not in _VALUES_ONLY:
                yield from _nested_requirements(item, (*location, key))


def _key_requirements(key: str, value: Any, location: Location) -> Iterator[Requirement]:
    for text in (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)):
        if key == "archive":
            yield _archive_requirement(text, location)
        elif key in PATH_KEYS:
            yield _path_requirement(key, text, location, "path")
        elif location[-2:] == ("multiline", "start"):
            yield from _pattern_requirements(text, location)
        elif key == "node_list_rules" and (regex := re.fullmatch(r"[+-]?\$?/(.*)/[a-z]*", text)):
            yield from _pattern_requirements(regex[1], location)


def _archive_requirement(text: str, location: Location) -> Requirement:
    if not is_url(text):
        return _path_requirement("archive", text, location, "write")
    try:
        return Requirement(location, "archive", parse_grant(f"archive:{text}"))
    except ValueError:
        return Requirement(location, "archive with any other URL than s3://BUCKET/FOLDER or hdfs:///FOLDER", None)


def _path_requirement(key: str, text: str, location: Location, grant: str) -> Requirement:
    if text.startswith("/") and ".." not in text.split("/") and not re.search(r"\$\{|\0", text):
        folder = _FROM_FIRST_WILDCARD.sub("", text) or "/"
        return Requirement(location, key, Grant(grant, os.path.normpath(folder)))
    remedy = " Put the script itself under script." if "script" in key else ""
    return Requirement(location, f'{key} with a relative path, ".." or a variable', None, remedy)


def _pattern_requirements(pattern: str, location: Location) -> Iterator[Requirement]:
    if not is_linear(pattern):
        remedy = ". A pattern needs none if it starts with ^ and has no group and at most one of * + ?"
        yield Requirement(location, "a pattern that could run for long", Grant("patterns"), remedy)
