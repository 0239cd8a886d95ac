"""A document or a log without its secrets."""

import re
from typing import Any

from tailrace.bucket.settings import BucketSettings
from tailrace.service.access import Caller

MASK = "********"

_SECRET_SECTIONS = {
    *("args", "params", "headers", "options", "webhook", "notify", "misc_properties"),
    *("script", "userScript", "globalScript", "scriptlets", "harvest"),
}
_SECRET_NAME = re.compile(r"secret|token|pass|pwd|key|auth|credential|cookie|dsn|url|uri", re.IGNORECASE)
_SHORTEST_SECRET = 4
_BUCKET_HINT = re.compile(r' Did you mean "(/\S*)"\??')


def masked(value: Any, *, is_secret: bool = False) -> Any:
    """The document's shape, with every value masked that could hold a secret. Scripts can, so they are."""
    match value:
        case dict():
            return {key: masked(item, is_secret=is_secret or _holds_secrets(key, item)) for key, item in value.items()}
        case list():
            return [masked(item, is_secret=is_secret) for item in value]
    return MASK if is_secret else value


def _holds_secrets(key: str, value: Any) -> bool:
    if key == "harvest":  # a script, if it is written short
        return not all(isinstance(entry, dict) for entry in (value if isinstance(value, list) else [value]))
    return key in _SECRET_SECTIONS


def without_foreign_hints(text: str, caller: Caller) -> str:
    """An input that finds no bucket suggests the closest name of all, which may be beyond the caller's prefix."""
    return _BUCKET_HINT.sub(lambda hint: hint[0] if caller.sees(hint[1]) else "", text)


class Secrets:
    """The secret values of a bucket's settings, to take out of what its scripts and connectors say."""

    def __init__(self, settings: BucketSettings) -> None:
        named = [pair for entry in settings.harvest for pair in entry.args.items()]
        named += settings.stream.params.items() if settings.stream else ()
        values = {value for name, value in named if isinstance(value, str) and _SECRET_NAME.search(name)}
        for output in (*settings.outputs, *settings.on_failure):
            values |= {text.value for text in (output.webhook, output.notify, *output.headers.values()) if text}
        self._values = sorted((value for value in values if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)

    def hide(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return text
