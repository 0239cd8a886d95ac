"""Bucket names, and the addresses of what a bucket stores."""

import re
from pathlib import Path
from typing import Literal, NamedTuple, cast

from tailrace.config.home import tailrace_home
from tailrace.errors import InvalidInput, did_you_mean

MANAGED = "managed_bucket"
PRIVATE = 0o700
_MAX_SEGMENT_BYTES = 255
_MAX_NAME_BYTES = 700

Stream = Literal["raw", "records", "results", "rejects", "log"]
STREAMS: tuple[Stream, ...] = ("raw", "records", "results", "rejects", "log")


class Address(NamedTuple):
    bucket: str
    stream: Stream = "records"

    def __str__(self) -> str:
        return self.bucket if self.stream == "records" else f"{self.bucket}:{self.stream}"


def parse_bucket_name(name: str) -> str:
    """Raises `ValueError` with the rule that a name breaks."""
    segments = name.split("/")[1:]
    rules = [
        (not name.startswith("/"), f'it must start with a slash, as in "/{name}"'),
        ("" in segments, "it has a trailing or doubled slash"),
        (any(not segment.strip(".") for segment in segments), "a part of it is only dots"),
        (MANAGED in map(str.lower, segments), f"{MANAGED} is Tailrace's own folder"),
        (re.search(r"[\s,:;\x00-\x1f]", name), "it has whitespace, a comma, a colon or a semicolon"),
        (re.search(r"[\ud800-\udfff]", name), "it is not UTF-8"),
        (
            len(name.encode(errors="replace")) > _MAX_NAME_BYTES
            or any(len(segment.encode(errors="replace")) > _MAX_SEGMENT_BYTES for segment in segments),
            "it is too long for a folder's name",
        ),
    ]
    for is_broken, rule in rules:
        if is_broken:
            raise ValueError(f'"{name}" is not a bucket name: {rule}.')
    return name


def parse_address(text: str) -> Address:
    """`/web/access` is a bucket's records; `:raw`, `:results`, `:rejects` and `:log` name its other streams."""
    name, colon, stream = text.partition(":")
    if colon and stream not in STREAMS:
        hint = did_you_mean(stream, STREAMS) or f" The streams are {', '.join(STREAMS)}."
        raise InvalidInput(f'a bucket has no stream "{stream}".{hint}')
    try:
        return Address(parse_bucket_name(name), cast(Stream, stream or "records"))
    except ValueError as error:
        raise InvalidInput(str(error)) from None


def bucket_folder(name: str, home: Path | None = None) -> Path:
    return (home or tailrace_home()) / "data" / name.removeprefix("/")


def signature(name: str) -> str:
    """Aleph2's short, unique form of a name, which its scripts use for Kafka topics and index names."""
    from hashlib import md5

    parts = name.removeprefix("/").removesuffix("/").split("/")
    kept = parts if len(parts) <= 3 else [parts[0], *parts[-2:]]
    readable = re.sub(r"[^a-z0-9]+", "_", "_".join(part[:16] for part in kept).lower()).removesuffix("_")
    return f"{readable}__{md5(name.encode(), usedforsecurity=False).hexdigest()[-12:]}"
