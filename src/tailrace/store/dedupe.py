"""Dropping records whose key was seen before. The keys are committed with the records."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from hashlib import blake2b
from typing import Annotated, Any

import msgspec

from tailrace.config.settings import OneOrMany, Settings
from tailrace.config.values import PositiveDuration
from tailrace.records.batch import Batch
from tailrace.records.builder import JSON_STRING
from tailrace.records.fields import field_texts, only
from tailrace.store.change import Change
from tailrace.store.reading import StoreView

_STRING = re.compile(JSON_STRING)
_BACKSLASH = ord("\\")


@dataclass(frozen=True, kw_only=True)
class Dedupe(Settings):
    key: Annotated[tuple[str, ...], OneOrMany]
    """The fields that tell one incoming record from another. One that lacks any is kept, and counted as `unkeyed`."""
    for_: PositiveDuration = timedelta(days=1)
    """How long a key is remembered after it last came."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"key": value} if isinstance(value, str) else value

    def forgotten_before_ms(self, now_ms: int) -> int:
        return now_ms - int(self.for_.total_seconds() * 1000)


def without_duplicates(
    batch: Batch, dedupe: Dedupe, view: StoreView, change: Change, redaction_traces: Collection[bytes] = ()
) -> Batch:
    """Drop the batch's duplicates. Their count, and the keys to remember, are added to `change`."""
    columns = [field_texts(batch, name) for name in dedupe.key]
    for trace in redaction_traces:  # different keys may have become equal, so a redacted key counts as missing
        columns = [[None if text and trace in text else text for text in column] for column in columns]
    keys = [None if None in texts else _digest(texts) for texts in zip(*columns, strict=True)]
    distinct = set(filter(None, keys))
    known = view.seen_since(distinct, dedupe.forgotten_before_ms(change.seen_at_ms)) | (distinct & change.seen)
    change.seen |= distinct
    if not known and len(distinct) == len(keys):
        return batch
    keep = []
    for key in keys:
        keep.append(key not in known)
        if key:
            known.add(key)
    change.counts["duplicates"] += keep.count(False)
    change.counts["unkeyed"] += keys.count(None)
    return batch if all(keep) else only(batch, keep)


def _digest(texts: tuple[bytes, ...]) -> bytes:
    key = b"\n".join(texts)
    if _BACKSLASH in key:
        key = _STRING.sub(_with_fewest_escapes, key)
    return blake2b(key, digest_size=16).digest()


def _with_fewest_escapes(string: re.Match[bytes]) -> bytes:
    """JSON has several spellings of one string. The plainest is also the one that stored keys were hashed from."""
    return msgspec.json.encode(msgspec.json.decode(string[0]))
