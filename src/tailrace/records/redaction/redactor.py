"""The entries under `redact`, and applying them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

from msgspec.structs import replace

from tailrace.config.document import Location
from tailrace.config.settings import FromText, Settings
from tailrace.records.batch import MAX_REJECT_TEXT, Batch, Reject
from tailrace.records.redaction.fields import FieldRule
from tailrace.records.redaction.patterns import PatternRule, compile_pattern, parse_replacement
from tailrace.records.redaction.unescaped import escape

MASK = "***"

_CUT_MARGIN = 8 << 10
"""A long reject was cut. Its end may be the start of a secret that no pattern matches any more, so that goes too."""
_STARTS_WITH_KEY = re.compile(r'[\s[]*+\{\s*+"')


def _parse_pattern(text: str) -> str:
    if compile_pattern(text).fullmatch(b""):
        raise ValueError("the pattern matches empty text. Make it need a character, as with + in place of *.")
    return text


@dataclass(frozen=True, kw_only=True)
class RedactSettings(Settings):
    pattern: Annotated[str, FromText(_parse_pattern)] | None = None
    """A regular expression in RE2's syntax. Each match in a string, a key or a number is replaced."""
    field: str | None = None
    """A field, such as `user.card`, whose whole value is replaced."""
    with_: str = MASK
    r"""The replacement. After a pattern, `\1` stands for the text of its first group."""

    def conflicts(self) -> Iterator[tuple[Location, str]]:
        if bool(self.pattern) == bool(self.field):
            yield (), 'a rule of redact has either a pattern or a field. Start each rule with its own "-".'
        elif self.field and "" in self.field.split("."):
            yield ("field",), f'"{self.field}" is not the path of a field. Write it like user.card.'
        elif self.pattern:
            groups, wanted = compile_pattern(self.pattern).groups, parse_replacement(self.with_)[1]
            if 0 in wanted:
                yield ("with",), r"\0 would put the whole match back."
            elif max(wanted, default=0) > groups:
                yield ("with",), f"the pattern has no group {max(wanted)}."

    @property
    def trace(self) -> bytes:
        """JSON text that every value which this rule has changed contains."""
        return escape(max(parse_replacement(self.with_)[0], key=len))

    def covers(self, field: str) -> bool:
        return bool(self.field) and f"{field}.".startswith(f"{self.field}.")


class Redactor:
    """Applies a bucket's rules in their order. The bucket's journal holds it, and every door passes through there."""

    def __init__(self, entries: Sequence[RedactSettings]) -> None:
        self._rules = [
            PatternRule(entry.pattern, entry.with_) if entry.pattern else FieldRule(entry.field or "", entry.with_)
            for entry in entries
        ]
        self.fields = [entry.field for entry in entries if entry.field]
        self.traces = {entry.trace for entry in entries}

    def batch(self, batch: Batch) -> Batch:
        data = batch.data
        for rule in self._rules:
            data = rule.in_records(data)
        return replace(batch, data=data, rejects=list(map(self._reject, batch.rejects)))

    def text(self, text: str) -> str:
        data = text.encode(errors="replace")
        for rule in self._rules:
            data = rule.in_text(data)
        return data.decode(errors="replace")

    def _reject(self, reject: Reject) -> Reject:
        """Only JSON names its fields. In other text, such as a broken row of a table, any part may be the field."""
        is_opaque = self.fields and reject.text and not _STARTS_WITH_KEY.match(reject.text)
        text = MASK if is_opaque else self.text(reject.text)
        if len(reject.text.encode(errors="replace")) >= MAX_REJECT_TEXT:
            text = text[:-_CUT_MARGIN] or MASK
        return replace(reject, cause=self.text(reject.cause), text=text)
