"""Masking the secrets in a bucket's document and in its log."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tailrace.bucket.aleph2 import keys as aleph2
from tailrace.bucket.load import Bucket
from tailrace.config.home import tailrace_home
from tailrace.connectors.secrets import MASK, header_parts, named_secrets, spellings, url_parts
from tailrace.connectors.table import SECTIONS, ConnectorGroup
from tailrace.service.access import Caller

_VISIBLE_KEYS = aleph2.VISIBLE_KEYS | {
    *("full_name", "description", "name", "enabled", "suspended", "poll_frequency", "timezone", "time_field"),
    *("retention", "archive", "node_list_rules", "key", "for", "format", "encoding", "source_field", "start"),
    *("timeout", "max_runtime_s", "max_silence_s", "watchdog_enabled", "stdout", "resource_name"),
    *("library_ids_or_names", "local_script_url", "required_assets", "working_dir", "script_file", "window", "size"),
    *("slide", "lateness", "cooldown", "resolve", "silence", "tick", "workers", "max_keys", "ttl", "cpu_limit"),
    "memory_limit",
    "field",
}
"""The keys outside connectors whose values a viewer may see. Each connector declares its own."""
_VISIBLE_SECTIONS = aleph2.VISIBLE_SECTIONS | {"harvest", "dedupe", "stream", "multiline", "window", "alerts", "redact"}
_URL_PASSWORD = re.compile(r"(?<=://)([^\s:/@]{0,200}:)[^\s/@]{1,500}(?=@)")
_PLAIN_WORD = re.compile(r"/?[a-z]{0,9}|[\d.:]{0,5}|(?:localhost|[\d.]+):\d+")
_SCHEME_AND_CREDENTIAL = re.compile(r"\w+ \S+")
_LONG_WORD = re.compile(r"[\w+-]{8,}")
_MAX_SCRIPT_BYTES = 256 << 10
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
    """For a caller who is no admin, hide the service's folders, and any suggested bucket outside their prefix."""
    if caller.is_admin:
        return text
    text = without_folder(text.replace(str(tailrace_home()), "$TAILRACE_HOME"), Path(sys.prefix))
    return _BUCKET_HINT.sub(lambda hint: hint[0] if caller.sees(hint[1]) else "", text)


def without_folder(text: str, folder: Path) -> str:
    """Shorten the paths under a folder of the host to `…/NAME`."""
    name = str(folder)
    return re.sub(rf"(?<![\w/]){re.escape(name)}(?![\w-]|\.\w)", "…", text) if name in text and folder.name else text


class Secrets:
    """The secret values of a bucket's settings, which are masked in the messages of its scripts and connectors."""

    def __init__(self, bucket: Bucket) -> None:
        settings = bucket.settings
        user_values: list[Any] = [settings.stream.params if settings.stream else {}]
        user_values += (script.settings.args for script in bucket.scripts)
        certain = {bucket.as_json, *named_secrets(user_values)}
        for script in bucket.scripts:
            certain.update(script.sandbox.variables.values() if script.sandbox else ())
        for connector in (*settings.inputs, *settings.outputs, *settings.on_failure):
            certain.update(connector.secrets())
        self._certain = _longest_first(certain)
        lines = set(_script_lines(bucket))
        self._possible = _longest_first({*named_secrets(user_values, is_secret=True), *lines, *_key_like_words(lines)})

    def hide(self, text: str) -> str:
        """Mask what is known to be secret. This applies to the log as it is written, so to every reader."""
        return _URL_PASSWORD.sub(rf"\1{MASK}", _without(self._certain, text))

    def hide_document(self, text: str) -> str:
        """Also mask the other values that a masked document does not show: `args`, `params` and the scripts' lines."""
        return _without(self._possible, self.hide(text))


def _longest_first(values: set[str]) -> list[str]:
    """Each value and its parts, in every spelling. A part that is a short, plain word would mask ordinary text."""
    parts = {part for value in values for part in (*url_parts(value), *_credential(value))}
    texts = values | {part for part in parts if not _PLAIN_WORD.fullmatch(part)}
    return sorted({spelling for text in texts for spelling in spellings(text)}, key=len, reverse=True)


def _credential(value: str) -> list[str]:
    return header_parts(value) if _SCHEME_AND_CREDENTIAL.fullmatch(value) else []


def _script_lines(bucket: Bucket) -> Iterator[str]:
    for script in bucket.scripts:
        source = script.source
        if isinstance(source, Path):
            try:
                with source.open("rb") as file:
                    source = file.read(_MAX_SCRIPT_BYTES)
            except OSError:
                continue  # the run will say so
        lines = map(str.strip, source.decode(errors="replace").splitlines() if b"\0" not in source else ())
        yield from (line for line in lines if not _PLAIN_WORD.fullmatch(line))


def _key_like_words(lines: set[str]) -> Iterator[str]:
    """Long words of letters and digits. A program that a script calls may quote such an argument without its line."""
    words = (word for line in lines for word in _LONG_WORD.findall(line))
    return (word for word in words if any(map(str.isdigit, word)) and any(map(str.isalpha, word)))


def _without(values: list[str], text: str) -> str:
    for value in values:
        text = text.replace(value, MASK)
    return text
