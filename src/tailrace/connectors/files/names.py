"""What rotation makes of a file's name."""

import re

_COMPRESSED = re.compile(r"\.(?:gz|zst|bz2|xz)$", re.IGNORECASE)
_NUMBER = re.compile(r"\.\d{1,3}(?=\.|$)")
_AT_THE_END = re.compile(r"(.+?)[._-]\d[\dTZ._:-]*")
_BEFORE_THE_SUFFIX = re.compile(r"(.+?)(?:\.\d+|[._-]\d{4}-?\d\d-?\d\d[\dTZ._:-]*)(\.[A-Za-z]\w*)")


def uncompressed(name: str) -> str:
    return _COMPRESSED.sub("", name)


def unrotated(name: str) -> str:
    """`app.log` for `app.log.1`, `app.log-20260131.gz`, `app.1.log` and `app-2026-01-31.log`."""
    name = uncompressed(name)
    rotated = _AT_THE_END.fullmatch(name) or _BEFORE_THE_SUFFIX.fullmatch(name)
    return "".join(rotated.groups()) if rotated else name


def may_come_from(name: str, origin: str) -> bool:
    """Whether rotation could give this name to a copy of `origin`. It may change a number, but never a date."""
    is_renumbered = _NUMBER.sub("", uncompressed(name)) == _NUMBER.sub("", origin)
    return name.startswith(origin) or unrotated(name) == origin or is_renumbered
