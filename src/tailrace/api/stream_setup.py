"""Setting up a stream: its settings, from Python options or from flags, and an early start for its workers.

This module imports little, so that the command's workers can start while the rest of Tailrace loads.
"""

import json
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from tailrace.config.document import Document, Location, Plain, load_document, typed
from tailrace.config.settings import validate
from tailrace.config.values import existing_file, format_duration
from tailrace.errors import InvalidInput, Problem, Problems, did_you_mean
from tailrace.stream.engine.workers.process import start_early, workers_for
from tailrace.stream.settings import Alerts, LookupTable, StreamSettings, Window

_TOPOLOGIES = ("JavaScriptTopology", "JavaScriptTopology2")
_ALERT_FLAGS = ("cooldown", "silence", "resolve", "for_", "keep_firing_for", "early")
_FLAG_OF_SETTING = {
    "alerts.early": "--early",
    "window.size": "--window",
    "window.slide": "--slide",
    "memory_limit": "--memory-limit",
}
_FILE_NAME = r".*\.js|[^=(\n]*\.(ya?ml|json)"
"""Tells a path from JavaScript, which may end like one: `const enrich = (r) => r.json`."""


@dataclass(frozen=True)
class ConfiguredScript:
    """A script with its settings. `name` and `first_line` locate an inline script in error messages."""

    settings: StreamSettings
    name: str = "script"
    first_line: int = 1


def start_workers_early(inputs: Iterable[str], max_workers: int | None) -> None:
    """Fork the workers that the inputs will keep busy. Call this only in a process that has no threads yet."""
    start_early(workers_for(inputs, max_workers))


def configure_from_options(script: str | os.PathLike[str], options: Mapping[str, Any]) -> ConfiguredScript:
    """`script` is a path or JavaScript. `options` are written as in a bucket file's `stream:` section."""
    import msgspec

    if isinstance(script, str) and not re.fullmatch(_FILE_NAME, script):
        base = ConfiguredScript(StreamSettings(script=script))
    else:
        base = _load(Path(posixpath.expanduser(script)))
    params = msgspec.to_builtins(options.get("params", {}))
    if options.keys() <= {"params"} and isinstance(params, dict):  # validating would only cost pydantic's import
        return _override(base, {"params": params})
    data = {**_as_in_a_file(options), "params": params}
    try:
        given = validate(StreamSettings, Document(Path("options"), data, dict.fromkeys(_locations(data), 1)))
    except InvalidInput as error:
        raise InvalidInput(*(Problem(problem.message) for problem in error.problems)) from None
    configured = _override(base, {name: getattr(given, name) for name in options})
    Problems(Problem(message) for _, message in configured.settings.conflicts()).raise_any()
    return configured


def configure_from_flags(script: Path, flags: Mapping[str, Any]) -> ConfiguredScript:
    """`flags` hold parsed values, and `None` for each flag that was not given."""
    base = _load(script)
    given = {name: value for name, value in flags.items() if value is not None}
    window = {name: given.pop(name) for name in ("size", "slide", "lateness") if name in given}
    alerts = {name: given.pop(name) for name in _ALERT_FLAGS if name in given}
    if window and not base.settings.window and "size" not in window:
        raise InvalidInput(*(f"--{name} needs --window." for name in window))
    if window:
        given["window"] = replace(base.settings.window, **window) if base.settings.window else Window(**window)
    if given.pop("alerts") or alerts:
        given["alerts"] = replace(base.settings.alerts or Alerts(), **alerts)
    configured = _override(base, given)
    settings = configured.settings
    conflicts = [*settings.conflicts(), *(settings.window.conflicts() if settings.window else ())]
    Problems(Problem(_with_flag_names(message)) for _, message in conflicts).raise_any()
    return configured


def parse_param(text: str) -> tuple[str, Any]:
    """Numbers, true, false, and JSON in brackets or quotes keep their types. Any other value is text."""
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError(f'"{text}" is not NAME=VALUE.')
    try:
        return name, json.loads(value) if value.startswith(("[", "{", '"')) else typed(Plain(value))
    except ValueError:
        return name, value


def parse_table(text: str) -> tuple[str, LookupTable]:
    name, _, file_and_key = text.partition("=")
    path, _, key = file_and_key.rpartition(":")
    if not (name and path and key):
        raise ValueError(f'"{text}" is not NAME=FILE:KEY, as in owners=owners.csv:network.')
    return name, LookupTable(path=existing_file(Path(path).expanduser()), key=key)


def parse_topology(text: str) -> str:
    if text not in _TOPOLOGIES:
        raise ValueError(f'"{text}" is not one of {", ".join(_TOPOLOGIES)}.{did_you_mean(text, _TOPOLOGIES)}')
    return text


def _load(path: Path) -> ConfiguredScript:
    """`path` is a script, a file with the keys of a `stream:` section, or a whole bucket file."""
    if path.suffix.lower() not in (".yaml", ".yml", ".json"):
        return ConfiguredScript(StreamSettings(script_file=path), str(path))
    document = load_document(path)
    if isinstance(document.data, dict) and "stream" in document.data:
        lines = {location[1:]: line for location, line in document.lines.items() if location[:1] == ("stream",)}
        document = Document(path, document.data["stream"], lines)
    settings = validate(StreamSettings, document)
    starts_below_its_key = "\n" in (settings.script or "") and path.suffix.lower() != ".json"
    return ConfiguredScript(settings, str(path), document.lines.get(("script",), 1) + starts_below_its_key)


def _override(base: ConfiguredScript, given: dict[str, Any]) -> ConfiguredScript:
    """The given settings win over a settings file's. Params and tables are merged by name."""
    merged = {name: getattr(base.settings, name) | dict(given.get(name, ())) for name in ("params", "tables")}
    return replace(base, settings=replace(base.settings, **given | merged))


def _with_flag_names(message: str) -> str:
    for setting, flag in _FLAG_OF_SETTING.items():
        message = message.replace(setting, flag)
    return message


def _locations(value: Any, *parents: str) -> Iterator[Location]:
    for key, item in value.items() if isinstance(value, dict) else ():
        yield (*parents, key)
        yield from _locations(item, *parents, key)


def _as_in_a_file(value: Any) -> Any:
    match value:
        case Mapping():
            return {key: _as_in_a_file(item) for key, item in value.items()}
        case timedelta():
            return format_duration(value)
        case os.PathLike():
            return os.fspath(value)
    return value
