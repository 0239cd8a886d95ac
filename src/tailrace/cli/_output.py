"""What the commands share in printing: data goes to stdout, and everything else to stderr."""

import os
import sys
from collections.abc import Iterable
from contextlib import nullcontext, suppress


def say(message: object) -> None:
    """A terminal that has gone away must not take a running bucket with it."""
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def write_blocks(blocks: Iterable[bytes], *, is_endless: bool = False) -> None:
    """Each block goes out as it comes. Ctrl-C is how endless output ends, and then no error."""
    ending = suppress(KeyboardInterrupt) if is_endless else nullcontext()
    with ending, os.fdopen(sys.stdout.fileno(), "wb", closefd=False) as stdout:
        for block in blocks:
            stdout.write(block)
            stdout.flush()
