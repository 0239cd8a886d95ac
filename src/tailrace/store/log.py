"""An entry in a bucket's log, which is stored like any other stream."""

import re
from typing import Literal

import msgspec

Level = Literal["INFO", "WARN", "ERROR"]

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")


class LogEntry(msgspec.Struct, frozen=True, gc=False):
    time: str
    level: Level
    subsystem: str
    message: str

    def describe(self, bucket: str = "") -> str:
        """The entry as one line. Messages quote records, so control characters that could fake an entry are escaped."""
        message = self.message if self.message.isprintable() else _CONTROL.sub(_escaped, self.message)
        return f"{self.time} {self.level.ljust(5)} {bucket and f'{bucket} '}{self.subsystem}: {message}"


def _escaped(control: re.Match[str]) -> str:
    return repr(control[0])[1:-1]


decode_entries = msgspec.json.Decoder(LogEntry).decode_lines
