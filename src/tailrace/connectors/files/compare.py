"""What the content of files says about them. Any of them may be changing, or be gone, meanwhile."""

from collections.abc import Callable
from pathlib import Path

from tailrace.connectors.files.cursor import TRACE_BYTES, Content, Cursor, Found, Replaced, Trace, open_content
from tailrace.fs.local import DamagedFile

_COMPARED_BYTES = 64 << 10


def is_file_of(cursor: Cursor, found: Found, *, if_unreadable: bool = False) -> bool:
    """Whether this is the very file that the cursor has read, and has not been truncated since."""
    return found.inode == cursor.inode and _ask(found, lambda content: content.continues(cursor), if_unreadable)


def has_lines_of(cursor: Cursor, found: Found) -> bool:
    """Whether a file has what the cursor has read, as a copy would."""
    return _ask(found, lambda content: content.has(cursor.trace), if_unreadable=False)


def has_all_of(original: Found, found: Found) -> bool:
    """Whether a file has all that a plain one has, judged by both ends of that."""
    try:
        with original.path.open("rb") as file:
            head = file.read(TRACE_BYTES)
            file.seek(max(original.size - TRACE_BYTES, 0))
            whole = Trace(original.size, head, file.read(TRACE_BYTES))
    except OSError:
        return False
    return bool(head) and _ask(found, lambda content: content.has(whole), if_unreadable=False)


def trace_if_start_of(whole: Trace, found: Found) -> Trace | None:
    """The trace of a file to its end, if it starts as another did but is shorter."""
    trace = Trace()
    try:
        with open_content(found.path) as content:
            for _, trace in content.after(Trace()):
                if trace.offset >= whole.offset or not whole.head.startswith(trace.head):
                    return None
    except (OSError, DamagedFile, Replaced):
        return None
    return trace if trace.offset else None


def may_be_copy(new: Path, original: Path, cursor: Cursor | None) -> bool:
    """Whether a file starts like another, or that cannot be told yet because either is changing."""
    try:
        with open_content(new) as content:
            start = content.stream.read(_COMPARED_BYTES)
        with open_content(original) as content:
            return content.stream.read(len(start)) == start or bool(cursor and not content.continues(cursor))
    except (FileNotFoundError, DamagedFile):
        return True
    except OSError:
        return False


def _ask(found: Found, question: Callable[[Content], bool], if_unreadable: bool) -> bool:
    try:
        with open_content(found.path) as content:
            return content.found.inode == found.inode and question(content)
    except FileNotFoundError:
        return False
    except (OSError, DamagedFile):
        return if_unreadable
