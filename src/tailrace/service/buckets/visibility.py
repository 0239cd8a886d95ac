"""What a caller may read of a bucket's messages and streams.

A stream script may be there to remove a secret. So a caller who may not see the script gets nothing from before it:
no raw input, no reject's text, and nothing that the script printed or threw, since that may quote a record.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tailrace.connectors.secrets import MASK
from tailrace.pipeline import processing
from tailrace.records.batch import Reject
from tailrace.service.access import Caller, Forbidden, NotFound
from tailrace.service.buckets.admission import BucketVersion
from tailrace.service.buckets.masking import without_folder, without_foreign_details
from tailrace.store.damage import split_notices
from tailrace.store.log import LogEntry, decode_entries
from tailrace.store.names import Address, Stream

_encode_lines = msgspec.json.Encoder().encode_lines
_decode_rejects = msgspec.json.Decoder(Reject).decode_lines

# In each of these patterns, the first group stays and the rest of the match is masked.
_AFTER_LOCATION = r"(?::[^\s:]+)?: (?!the script was stopped|the stream cannot go on)(?:\w{0,30}Error: )?).+"
_ANY_SCRIPTS_ERROR = r"((?:^|(?<=cause: ))(?:/[^:\n]{0,999}|[^\s:]{1,255}\.js)" + _AFTER_LOCATION
_THROWN_IN_CAUSE = re.compile(_ANY_SCRIPTS_ERROR, re.DOTALL)
_THROWN_IN_MESSAGE = re.compile(_ANY_SCRIPTS_ERROR.replace("^|", "", 1) + r"|(:\d+: \w{0,30}Error: ).+", re.DOTALL)
_UNREADABLE_TIME = re.compile(r"(the time ).{1,999}(?= is unreadable)", re.DOTALL)
_SHELL_QUOTES = re.compile(
    r"(: line \d+: (?:[^`\n]{0,80}(?=`))?)(?:`.*|.{1,999}?(?=: [^:]+$))"  # a line or a word that bash quotes
    r"|((?:^|message: )\++ ).+"  # a command that `set -x` traces
)


@dataclass(frozen=True)
class Visibility:
    """One caller's view of one version of a bucket. Without a version, nobody but an admin is trusted."""

    caller: Caller
    version: BucketVersion | None
    had_script: bool = False
    """Whether an earlier version had a stream script. The store still holds that version's input."""

    @property
    def is_open(self) -> bool:
        return self.version.is_open_to(self.caller) if self.version else self.caller.is_admin

    @property
    def hides_input(self) -> bool:
        return not self.is_open and (self.had_script or not self.version or bool(self.version.bucket.settings.stream))

    def check(self, address: Address) -> None:
        name = address.bucket
        if address.stream == "log" and not (self.version or self.is_open):
            raise NotFound(f"{name} has no document to say what its secrets are, so only admins can read its log.")
        if address.stream == "raw" and self.hides_input:
            raise Forbidden(
                f"the raw input of {name} may hold what its script removes, and this token cannot see that."
            )

    def message(self, text: str) -> str:
        """Mask a line of the log, or a text of the status."""
        if not self.is_open:
            for pattern in (_SHELL_QUOTES, _THROWN_IN_MESSAGE, _UNREADABLE_TIME, *self._thrown_by_own_script):
                text = pattern.sub(_masked_after_group, text)
            text = self.version.secrets.hide_document(text) if self.version else text
        return self._without_host_paths(text)

    def block(self, stream: Stream, block: bytes) -> bytes:
        """Mask some JSON lines of a stream."""
        if self.caller.is_admin or stream in ("records", "results"):
            return block
        if stream == "raw":
            return b"" if self.hides_input else block  # a script may be added while the caller follows
        lines, notices = split_notices(block)
        if stream == "log":
            return _encode_lines(map(self._log_entry, decode_entries(lines))) + notices
        return _encode_lines(map(self._reject, _decode_rejects(lines))) + notices

    def _log_entry(self, entry: LogEntry) -> LogEntry:
        is_printed_by_script = (entry.level, entry.subsystem) == ("INFO", processing.SUBSYSTEM)
        return replace(
            entry, message=MASK if is_printed_by_script and not self.is_open else self.message(entry.message)
        )

    def _reject(self, reject: Reject) -> Reject:
        cause, text = reject.cause, reject.text
        if self.hides_input:
            cause, text = _THROWN_IN_CAUSE.sub(_masked_after_group, cause), text and MASK
        elif self.version and not self.is_open:
            text = self.version.secrets.hide(text)
        return replace(reject, cause=self.message(cause), source=self._without_host_paths(reject.source), text=text)

    def _without_host_paths(self, text: str) -> str:
        text = without_foreign_details(text, self.caller)
        for folder in self._host_folders:
            text = without_folder(text, folder)
        return text

    @cached_property
    def _thrown_by_own_script(self) -> list[re.Pattern[str]]:
        if not (self.version and self.version.program and self.version.bucket.settings.stream):
            return []
        return [re.compile(f"({re.escape(self.version.program.script.name)}{_AFTER_LOCATION}", re.DOTALL)]

    @cached_property
    def _host_folders(self) -> list[Path]:
        if self.is_open or not self.version:
            return []
        version, bucket = self.version, self.version.bucket
        files = [
            *version.dependencies,
            *(script.source for script in bucket.scripts),
            None if version.author else bucket.path,
        ]
        folders = {file.parent for file in files if isinstance(file, Path) and file.is_absolute()}
        return sorted(folders, key=lambda folder: -len(folder.parts))


def _masked_after_group(match: re.Match[str]) -> str:
    return match[match.lastindex or 0] + MASK
