"""Plan which files a job uploads, and where each goes."""

import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tailrace.errors import InvalidInput
from tailrace.launch.job.values import Keyword, as_list, to_text
from tailrace.launch.plan import Upload
from tailrace.launch.planner.options import Options
from tailrace.launch.uris import is_remote


def find_source(source: str, options: Options) -> str:
    """A relative path starts at the working folder or, if it is not there, beside the job definition."""
    if is_remote(source) or "\0" in source:
        return source
    for candidate in (posixpath.expanduser(source), posixpath.join(to_text(options["jobdef-dir"]), source)):
        if Path(candidate).exists():
            return candidate
    return source


def plan_upload(source: str, destination: str, key: str, options: Options) -> Upload:
    return Upload(find_source(source, options), destination, key, options.entries[key].location)


def listed_uploads(options: Options, data_uri: str | None) -> Iterator[Upload]:
    """The uploads under the `upload` key. Each is `source`, `source :to destination` or `[source destination]`."""
    for source, *destination in _upload_entries(options):
        target = destination[0] if destination else ""
        if not (is_remote(target) or target.startswith("/")):
            if data_uri is None:
                raise InvalidInput(options.problem("upload", f"{source} has nowhere to go: data-uri is not set."))
            target = posixpath.join(data_uri, target)
        yield plan_upload(source, target, "upload", options)


def _upload_entries(options: Options) -> list[list[str]]:
    entries: list[list[Any]] = []
    items = iter(as_list(options.get("upload")))
    for item in items:
        if not _is_to(item):
            found = _dereference(item, options)
            parts = found.split(" :to ") if isinstance(found, str) else as_list(found) or [None]
            entries.append([_dereference(part, options) for part in parts if not _is_to(part)])
        elif entries:
            entries[-1].append(_dereference(next(items, None), options))
        else:
            entries.append([])
    for entry in entries:
        if entry and entry[0] in ("", None):
            raise InvalidInput(options.problem("upload", "a source in upload is empty. Is an option missing?"))
        if len(entry) not in (1, 2) or not all(isinstance(part, str | Path) and part for part in entry):
            message = f"upload takes sources, each with at most one destination after :to, and not {to_text(entry)}."
            raise InvalidInput(options.problem("upload", message))
    return [[str(part) for part in entry] for entry in entries]


def _is_to(item: Any) -> bool:
    return bool(item == ("to" if isinstance(item, Keyword) else ":to"))


def _dereference(item: Any, options: Options) -> Any:
    """A keyword stands for the value of the key with that name."""
    return options.get(item) if isinstance(item, Keyword) else item
