"""The flags of `tailrace stream` as the settings that a bucket file would give."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from tailrace.config.document import Document, Plain, load_document, typed
from tailrace.config.settings import validate
from tailrace.config.values import existing_file
from tailrace.errors import InvalidInput, Problem, Problems, did_you_mean
from tailrace.stream.settings import Alerts, LookupTable, StreamSettings, Window

_TOPOLOGIES = ("JavaScriptTopology", "JavaScriptTopology2")


def parse_param(text: str) -> tuple[str, Any]:
    """A number, true or false, and JSON in brackets or quotes keep their types. Anything else is text."""
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError(f'"{text}" is not NAME=VALUE.')
    try:
        return name, json.loads(value) if value.startswith(("[", "{", '"')) else typed(Plain(value))
    except ValueError:
        return name, value


def parse_table(text: str) -> tuple[str, LookupTable]:
    name, _, place = text.partition("=")
    path, _, key = place.rpartition(":")
    if not (name and path and key):
        raise ValueError(f'"{text}" is not NAME=FILE:KEY, as in owners=owners.csv:network.')
    return name, LookupTable(path=existing_file(Path(path).expanduser()), key=key)


def parse_topology(text: str) -> str:
    if text not in _TOPOLOGIES:
        raise ValueError(f'"{text}" is not one of {", ".join(_TOPOLOGIES)}.{did_you_mean(text, _TOPOLOGIES)}')
    return text


def settings_from(script: Path, flags: dict[str, Any]) -> tuple[StreamSettings, int]:
    """The settings, with flags winning over a settings file, and the line on which an inline script starts."""
    base, first_line = _load(script)
    given = {name: value for name, value in flags.items() if value is not None}
    timing = {name: given.pop(name) for name in ("size", "slide", "lateness") if name in given}
    alerting = {name: given.pop(name) for name in ("cooldown", "silence", "resolve") if name in given}
    if timing and not base.window and "size" not in timing:
        raise InvalidInput(*(f"--{name} needs --window." for name in timing))
    if timing:
        given["window"] = replace(base.window, **timing) if base.window else Window(**timing)
    if given.pop("alerts") or alerting:
        given["alerts"] = replace(base.alerts or Alerts(), **alerting)
    given |= {"params": base.params | dict(given["params"]), "tables": base.tables | dict(given["tables"])}
    settings = replace(base, **given)
    conflicts = [*settings.conflicts(), *(settings.window.conflicts() if settings.window else ())]
    Problems(Problem(_in_flags(message)) for _, message in conflicts).raise_any()
    return settings, first_line


def _load(script: Path) -> tuple[StreamSettings, int]:
    if script.suffix.lower() not in (".yaml", ".yml", ".json"):
        return StreamSettings(script_file=script), 1
    document = load_document(script)
    if isinstance(document.data, dict) and "stream" in document.data:  # a whole bucket file
        lines = {location[1:]: line for location, line in document.lines.items() if location[:1] == ("stream",)}
        document = Document(script, document.data["stream"], lines)
    settings = validate(StreamSettings, document)
    is_block = "\n" in (settings.script or "") and script.suffix.lower() != ".json"
    return settings, document.lines.get(("script",), 1) + is_block


def _in_flags(message: str) -> str:
    for setting, flag in {
        "window.size": "--window",
        "window.slide": "--slide",
        "memory_limit": "--memory-limit",
    }.items():
        message = message.replace(setting, flag)
    return message
