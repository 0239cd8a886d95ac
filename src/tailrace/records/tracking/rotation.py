"""What rotation does to a log: the names that it gives, and the copies that it makes.

Any file may change or disappear while it is being compared.
"""

import re
from pathlib import Path

from tailrace.fs.local import DamagedFile
from tailrace.records.formats import ROTATION_STAMP_AT_END, uncompressed
from tailrace.records.tracking.cursor import Cursor, check_content
from tailrace.records.tracking.fingerprint import FileReplaced, FileStat, Fingerprint, open_content

MTIME_SLACK_NS = 1_000_000_000  # some tools keep only the whole seconds of a file's time

_NUMBER = re.compile(r"\.\d{1,3}(?=\.|$)")
_STAMP_BEFORE_SUFFIX = re.compile(r"(.+?)(?:\.\d+|[._-]\d{4}-?\d\d-?\d\d[\dTZ._:-]*)(\.[A-Za-z]\w*)")
_ANY_STAMP_BEFORE_SUFFIX = re.compile(r"[._-]\d[\dTZ._:-]*(?=\.[A-Za-z]\w*$)")
_COMPARED_BYTES = 64 << 10


def unrotated(name: str) -> str:
    """Return `app.log` for `app.log.1`, `app.log-20260131.gz`, `app.1.log` and `app-2026-01-31.log`."""
    name = uncompressed(name)
    rotated = ROTATION_STAMP_AT_END.fullmatch(name) or _STAMP_BEFORE_SUFFIX.fullmatch(name)
    return "".join(rotated.groups()) if rotated else name


def is_rotated(path: Path) -> bool:
    return unrotated(path.name) != path.name


def may_come_from(name: str, origin: str) -> bool:
    """Whether rotation could give `name` to a copy of the file `origin`. It may change a number, but never a date.

    This accepts more than `unrotated` does, such as `app-0102.log`, so the caller must compare the content too.
    """
    plain = uncompressed(name)
    is_renumbered = _NUMBER.sub("", plain) == _NUMBER.sub("", uncompressed(origin))
    return (
        name.startswith(origin) or is_renumbered or origin in (unrotated(name), _ANY_STAMP_BEFORE_SUFFIX.sub("", plain))
    )


def may_be_copy(file: Path, original: Path, cursor: Cursor | None = None, *, if_unsure: bool = True) -> bool:
    """Whether a file starts like another. The answer is `if_unsure` while either is missing or half compressed.

    `cursor` is the original's. If the original has just been truncated, the file may be a copy of what it held.
    """
    try:
        start = read_start(file)
        if read_start(original).startswith(start):
            return True
        with open_content(original) as content:
            return bool(cursor and not cursor.seek_in(content))
    except (FileNotFoundError, FileReplaced, DamagedFile):
        return if_unsure
    except OSError:
        return False


def read_start(path: Path) -> bytes:
    """Return the part of a file by which `may_be_copy` judges it."""
    with open_content(path) as content:
        return b"".join(content.blocks(_COMPARED_BYTES))


def is_full_copy(file: FileStat, original: FileStat) -> bool:
    """Whether a file has all of a plain file's content, judged by both ends of that content."""
    try:
        with open_content(original.path) as content:
            if content.is_compressed or not original.size:
                return False
            content.seek(original.size)
            whole = content.fingerprint()
    except (OSError, DamagedFile):
        return False
    return check_content(file, lambda content: content.seek_to(whole))


def end_of_shorter_copy(file: FileStat, cursor: Cursor) -> Fingerprint | None:
    """If a file is an earlier copy of the cursor's, and ends by its offset, return the fingerprint of that end."""
    if file.mtime_ns > cursor.mtime_ns + MTIME_SLACK_NS:
        return None
    try:
        with open_content(file.path) as content:
            for _ in content.blocks():
                if content.offset > cursor.offset or not content.fingerprint().starts_like(cursor.fingerprint):
                    return None
            return content.fingerprint() if content.offset else None
    except (OSError, DamagedFile, FileReplaced):
        return None
