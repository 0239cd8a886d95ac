"""Aleph2's v1 source: the wrapper around a bucket, and the `scripting` block that holds its scripts."""

import re
from dataclasses import replace
from typing import Any

from tailrace.config.document import MAX_BYTES, Document, Location
from tailrace.config.values import parse_regex
from tailrace.errors import InvalidInput

_WRAPPED: Location = ("processingPipeline", 0, "data_bucket")
_MARKERS = {"sub_prefix": "$$SCRIPT_", "sub_suffix": "$$"}
_EDITOR_KEYS = ("scripting", "test_params")
_DOT_OUTSIDE_CLASS = re.compile(r"(\\.|\[(?:\\.|[^]])*\])|\.", re.DOTALL)


def unwrap(document: Document) -> Document:
    """The bucket inside a v1 source. Any other document comes back as it is."""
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
    """Put each script where its marker stands, in keys as well as values."""
    block = document.data.get("scripting") or {}
    if not isinstance(block, dict):
        raise InvalidInput(document.problem(("scripting",), "scripting must be keys with values."))
    prefix, suffix = (block.get(key) or default for key, default in _MARKERS.items())
    data = {key: value for key, value in document.data.items() if key not in _EDITOR_KEYS}
    for name, entry in block.items():
        if isinstance(entry, dict):
            script = str(entry.get("script") or "")
            try:
                pieces = _split(script, entry.get("separator_regex"))
                scripts = {f"{prefix}{name}_{number}{suffix}": piece for number, piece in enumerate(pieces, 1)}
                data = _Substitution(scripts | {f"{prefix}{name}{suffix}": script}).apply(data)
            except ValueError as error:
                raise InvalidInput(document.problem(("scripting", name), f"scripting.{name}: {error}")) from None
    return replace(document, data=data)


def _split(script: str, separator: object) -> list[str]:
    """As Java splits: a dot stops at CR too, groups are not pieces, and empty pieces at the end are dropped."""
    if not separator:
        return [script]
    try:
        pattern = parse_regex(str(separator))
    except ValueError as error:
        raise ValueError(f"bad separator_regex: {error}") from None
    if not pattern.flags & re.DOTALL:
        pattern = re.compile(_DOT_OUTSIDE_CLASS.sub(lambda match: match[1] or r"[^\r\n]", pattern.pattern))
    pieces = pattern.split(script)[:: pattern.groups + 1]
    while len(pieces) > 1 and not pieces[-1]:
        pieces.pop()
    return pieces


class _Substitution:
    def __init__(self, scripts: dict[str, str]) -> None:
        self._scripts = scripts
        self._marker = re.compile("|".join(map(re.escape, scripts)))
        self._inserted = 0

    def apply(self, value: Any) -> Any:
        match value:
            case dict():
                return {self.apply(key): self.apply(item) for key, item in value.items()}
            case list():
                return [self.apply(item) for item in value]
            case str() if self._marker.search(value):
                return self._marker.sub(self._script_for, value)
        return value

    def _script_for(self, marker: re.Match[str]) -> str:
        self._inserted += len(self._scripts[marker[0]])
        if self._inserted > MAX_BYTES:
            raise ValueError(f"its markers expand to over the limit of {MAX_BYTES >> 20} MB.")
        return self._scripts[marker[0]]
