"""Aleph2's v1 source: the wrapper around a bucket, and the `scripting` block that holds its scripts."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tailrace.config.document import Document, Location
from tailrace.config.patterns import limited_split, parse_regex, too_slow
from tailrace.config.tree import MAX_BYTES
from tailrace.errors import InvalidInput

MAX_SCRIPTS = 100

_WRAPPED: Location = ("processingPipeline", 0, "data_bucket")
_MARKERS = {"sub_prefix": "$$SCRIPT_", "sub_suffix": "$$"}
_EDITOR_KEYS = ("scripting", "test_params")
_DOT_OUTSIDE_CLASS = re.compile(r"(\\.|\[(?:\\.|[^]])*+\])|\.", re.DOTALL)


def unwrap(document: Document) -> Document:
    """Return the bucket inside a v1 source. Return any other document unchanged."""
    if _WRAPPED[0] not in document.data:
        return document
    match document.data:
        case {"processingPipeline": [{"data_bucket": dict(bucket)}, *_]}:
            if str(document.data.get("searchCycle_secs")).startswith("-"):
                bucket = bucket | {"suspended": True}
        case _:
            message = "a v1 source has its bucket in processingPipeline[0].data_bucket, and this one has none."
            raise InvalidInput(document.problem(_WRAPPED, message))
    depth = len(_WRAPPED)
    lines = {location[depth:]: line for location, line in document.lines.items() if location[:depth] == _WRAPPED}
    return Document(document.path, bucket, lines)


def with_scripts(document: Document) -> Document:
    """Replace each marker, such as `$$SCRIPT_js$$`, by its script from the `scripting` block. Keys count too."""
    block = document.data.get("scripting") or {}
    if not isinstance(block, dict):
        raise InvalidInput(document.problem(("scripting",), "scripting must be keys with values."))
    if len(block.keys() - _MARKERS) > MAX_SCRIPTS:
        raise InvalidInput(document.problem(("scripting",), f"scripting has more than {MAX_SCRIPTS} scripts."))
    markers = _Markers(*(str(block.get(key) or default) for key, default in _MARKERS.items()))
    data = {key: value for key, value in document.data.items() if key not in _EDITOR_KEYS}
    for name, entry in block.items():
        if isinstance(entry, dict):
            script = str(entry.get("script") or "")
            try:
                data = markers.fill_in(data, name, [script, *_split(script, entry.get("separator_regex"))])
            except ValueError as error:
                raise InvalidInput(document.problem(("scripting", name), f"scripting.{name}: {error}")) from None
    return replace(document, data=data)


def separator_patterns(data: Any) -> Iterator[tuple[Location, str]]:
    """Yield the regular expressions that `with_scripts` would run, with their locations."""
    match data:
        case {"scripting": dict(block)}:
            for name, entry in block.items():
                if isinstance(entry, dict) and entry.get("separator_regex"):
                    yield ("scripting", name, "separator_regex"), str(entry["separator_regex"])


def _split(script: str, separator: object) -> list[str]:
    """Split as Java does: a dot does not match CR, groups are not returned, and trailing empty parts are dropped."""
    if not separator:
        return [script]
    try:
        pattern = parse_regex(str(separator))
    except ValueError as error:
        raise ValueError(f"bad separator_regex: {error}") from None
    text = pattern.pattern
    if not pattern.flags & re.DOTALL:
        text = _DOT_OUTSIDE_CLASS.sub(lambda match: match[1] or r"[^\r\n]", text)
    try:
        parts = limited_split(text, script)
    except TimeoutError:
        raise ValueError(f"separator_regex {too_slow(pattern.pattern)}") from None
    while len(parts) > 1 and not parts[-1]:
        parts.pop()
    return parts


class _Markers:
    """Replaces markers. A script may contain the markers of the next, so the limit is on the total size inserted."""

    def __init__(self, prefix: str, suffix: str) -> None:
        self._prefix, self._suffix = prefix, suffix
        self._inserted = 0

    def fill_in(self, data: Any, name: str, texts: list[str]) -> Any:
        """Replace one script's markers. `texts[0]` is the whole script, and `texts[n]` is its part number n."""
        marker = re.compile(rf"{re.escape(self._prefix + name)}(?:_([1-9][0-9]{{0,8}}))?{re.escape(self._suffix)}")

        def text_for(match: re.Match[str]) -> str:
            number = int(match[1] or 0)
            text = texts[number] if number < len(texts) else match[0]
            self._inserted += len(text) + 1
            if self._inserted > MAX_BYTES:
                raise ValueError(f"its markers expand to over the limit of {MAX_BYTES >> 20} MB.")
            return text

        def filled(value: Any) -> Any:
            match value:
                case dict():
                    return {filled(key): filled(item) for key, item in value.items()}
                case list():
                    return [filled(item) for item in value]
                case str() if marker.search(value):
                    return marker.sub(text_for, value)
            return value

        return filled(data)
