"""A document or a log without its secrets."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from tailrace.bucket.load import Bucket
from tailrace.config.home import tailrace_home
from tailrace.service.access import Caller

MASK = "********"

_SHOWN_KEYS = {
    *("full_name", "description", "display_name", "name", "enabled", "suspended", "poll_frequency", "timezone"),
    *("time_field", "retention", "node_list_rules", "key", "for", "format", "encoding", "source_field", "start"),
    *("timeout", "max_runtime_s", "max_silence_s", "watchdog_enabled", "stdout", "resource_name", "entry_point"),
    *("library_ids_or_names", "library_names_or_ids", "local_script_url", "required_assets", "working_dir", "file"),
    *("bucket", "topic", "body", "batch", "script_file", "window", "size", "slide", "lateness", "cooldown", "resolve"),
    *("silence", "tick", "workers", "max_keys", "ttl", "cpu_limit", "memory_limit", "resource_name_or_id"),
    "archive",
}
_OPENED_SECTIONS = {
    *("harvest", "inputs", "outputs", "on_failure", "dedupe", "stream", "multiline", "kafka", "window", "alerts"),
    *("harvest_configs", "config", "streaming_enrichment_topology", "analytic_thread", "jobs"),
}
_URL_PASSWORD = re.compile(r"(?<=://)([^\s:/@]{0,200}:)[^\s/@]{1,500}(?=@)")
_SECRET_NAME = re.compile(r"secret|token|pass|pwd|key|auth|credential|cookie|dsn|url|uri", re.IGNORECASE)
_SHORTEST_SECRET = 4
_BUCKET_HINT = re.compile(r' Did you mean "(/\S*)"\??')


def masked(value: Any, key: str | None = None, *, is_opened: bool = True) -> Any:
    """The document's shape, with only the values that are known to hold no secret. Scripts may hold one."""
    match value:
        case dict():
            is_opened = is_opened and (key is None or key in _OPENED_SECTIONS) and value.get("enabled") is not False
            return {name: masked(item, name, is_opened=is_opened) for name, item in value.items()}
        case list():
            return [masked(item, key, is_opened=is_opened) for item in value]
    return value if isinstance(value, bool) or (is_opened and key in _SHOWN_KEYS) else MASK


def without_foreign_details(text: str, caller: Caller) -> str:
    """Messages name the service's folder, and suggest the closest name of all, which may be beyond the prefix."""
    if caller.is_admin:
        return text
    text = text.replace(str(tailrace_home()), "$TAILRACE_HOME")
    return _BUCKET_HINT.sub(lambda hint: hint[0] if caller.sees(hint[1]) else "", text)


class Secrets:
    """The secret values of a bucket's settings, to take out of what its scripts and connectors say."""

    def __init__(self, bucket: Bucket) -> None:
        settings = bucket.settings
        values = {bucket.as_json, *_named_secrets(settings.stream.params if settings.stream else {})}
        for script in bucket.scripts:
            values.update(
                _named_secrets(script.settings.args), script.sandbox.variables.values() if script.sandbox else ()
            )
        for output in (*settings.outputs, *settings.on_failure):
            values |= {text.value for text in (output.webhook, output.notify, *output.headers.values()) if text}
        for kafka in filter(
            None, [entry.kafka for entry in settings.inputs] + [entry.kafka for entry in settings.outputs]
        ):
            values.update(_named_secrets({name: text.value for name, text in kafka.options.items()}))
        spellings = {
            spelling
            for value in values
            for spelling in (value, json.dumps(value)[1:-1], quote(value, safe="", errors="replace"))
            if len(value) >= _SHORTEST_SECRET
        }
        self._values = sorted(spellings, key=len, reverse=True)

    def hide(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return _URL_PASSWORD.sub(rf"\1{MASK}", text)


def _named_secrets(value: Any, *, is_secret: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _named_secrets(item, is_secret=is_secret or bool(_SECRET_NAME.search(name)))
    elif isinstance(value, list):
        for item in value:
            yield from _named_secrets(item, is_secret=is_secret)
    elif is_secret and isinstance(value, str):
        yield value
