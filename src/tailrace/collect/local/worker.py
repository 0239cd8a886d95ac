"""A worker process: it runs the calls that its pool sends, and ends when its parent does."""

import gc
import pickle
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

from tailrace.errors import TailraceError
from tailrace.processes.child import end_with_parent


def main() -> None:
    end_with_parent()
    gc.disable()  # loading makes many objects and no garbage
    for name in ("tailrace.collect.operators.passes", "tailrace.collect.operators.intake", "pyarrow"):
        import_module(name)  # while the parent is still reading the collection file
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()
    with suppress(EOFError, OSError), socket.socket(fileno=int(sys.argv[1])).makefile("rwb") as stream:
        while True:
            pickle.dump(_answer(pickle.load(stream)), stream, pickle.HIGHEST_PROTOCOL)
            stream.flush()


def _answer(call: Callable[[], object]) -> tuple[bool, object]:
    try:
        return True, call()
    except (TailraceError, OSError) as error:
        return False, error
    except BaseException:  # Polars's panics are no Exception
        return False, RuntimeError(f"in a worker:\n{traceback.format_exc()}")


if __name__ == "__main__":
    main()
