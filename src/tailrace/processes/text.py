"""Text for a child process."""

import os


def os_text(text: str) -> str:
    """Return the argument or variable that gives a child `text` in UTF-8, whatever this process's locale is."""
    return os.fsdecode(text.encode(errors="surrogateescape"))
