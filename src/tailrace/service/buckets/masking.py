"""Masking the secrets in a bucket's document and in its log."""

import json
import re
from typing import Any
from urllib.parse import quote

from tailrace.bucket.aleph2 import keys as aleph2
from tailrace.bucket.load import Bucket
from tailrace.config.home import tailrace_home
from tailrace.connectors.secrets import named_secrets
from tailrace.connectors.table import SECTIONS, ConnectorGroup
from tailrace.service.access import Caller

MASK = "********"

_VISIBLE_KEYS = aleph2.VISIBLE_KEYS | {
    *("full_name", "description", "name", "enabled", "suspended", "poll_frequency", "timezone", "time_field"),
    *("retention", "archive", "node_list_rules", "key", "for", "format", "encoding", "source_field", "start"),
    *("timeout", "max_runtime_s", "max_silence_s", "watchdog_enabled", "stdout", "resource_name"),
    *("library_ids_or_names", "local_script_url", "required_assets", "working_dir", "script_file", "window", "size"),
    *("slide", "lateness", "cooldown", "resolve", "silence", "tick", "workers", "max_keys", "ttl", "cpu_limit"),
    "memory_limit",
}
"""The keys outside connectors whose values a viewer may see. Each connector declares its own."""
_VISIBLE_SECTIONS = aleph2.VISIBLE_SECTIONS | {"harvest", "dedupe", "stream", "multiline", "window", "alerts"}
_URL_PASSWORD = re.compile(r"(?<=://)([^\s:/@]{0,200}:)[^\s/@]{1,500}(?=@)")
_MIN_SECRET_LENGTH = 4
_BUCKET_HINT = re.compile(r' Did you mean "(/\S*)"\??')


def masked(document: dict[str, Any]) -> dict[str, Any]:
    """Return a bucket document with every value masked that is not known to be safe. Scripts are masked too."""
    return {
        key: _mask_connectors(value, SECTIONS[key]) if key in SECTIONS else _mask_setting(value, key)
        for key, value in document.items()
    }


def _mask_connectors(entry: Any, group: ConnectorGroup) -> Any:
    if isinstance(entry, list):
        return [_mask_connectors(item, group) for item in entry]
    connectors = group.selected_by(entry)
    return _mask_except(entry, connectors[0].VISIBLE if len(connectors) == 1 else ())


def _mask_except(value: Any, visible: tuple[str, ...], path: tuple[str, ...] = ()) -> Any:
    match value:
        case dict():
            return {key: _mask_except(item, visible, (*path, key)) for key, item in value.items()}
        case list():
            return [_mask_except(item, visible, path) for item in value]
    return value if ".".join(path) in visible else MASK


def _mask_setting(value: Any, key: str, *, in_visible_section: bool = True) -> Any:
    match value:
        case dict():
            is_visible = in_visible_section and key in _VISIBLE_SECTIONS and value.get("enabled") is not False
            return {name: _mask_setting(item, name, in_visible_section=is_visible) for name, item in value.items()}
        case list():
            return [_mask_setting(item, key, in_visible_section=in_visible_section) for item in value]
    return value if isinstance(value, bool) or (in_visible_section and key in _VISIBLE_KEYS) else MASK


def without_foreign_details(text: str, caller: Caller) -> str:
    """For a caller who is no admin, hide the service's folder, and any suggested bucket outside their prefix."""
    if caller.is_admin:
        return text
    text = text.replace(str(tailrace_home()), "$TAILRACE_HOME")
    return _BUCKET_HINT.sub(lambda hint: hint[0] if caller.sees(hint[1]) else "", text)


class Secrets:
    """The secret values of a bucket's settings, which are masked in the messages of its scripts and connectors."""

    def __init__(self, bucket: Bucket) -> None:
        settings = bucket.settings
        values = {bucket.as_json, *named_secrets(settings.stream.params if settings.stream else {})}
        for script in bucket.scripts:
            values.update(
                named_secrets(script.settings.args), script.sandbox.variables.values() if script.sandbox else ()
            )
        for connector in (*settings.inputs, *settings.outputs, *settings.on_failure):
            values.update(connector.secrets())
        spellings = {
            spelling
            for value in values
            for spelling in (value, json.dumps(value)[1:-1], quote(value, safe="", errors="replace"))
            if len(value) >= _MIN_SECRET_LENGTH
        }
        self._values = sorted(spellings, key=len, reverse=True)

    def hide(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return _URL_PASSWORD.sub(rf"\1{MASK}", text)
