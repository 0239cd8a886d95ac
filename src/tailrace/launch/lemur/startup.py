"""Start Basilisp quickly. It compiles its core library on first use, which is slow, so the bytecode is cached."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from tailrace.fs.local import write_atomically

MACROS = "tailrace.launch.lemur.macros"


@contextmanager
def cached_imports() -> Iterator[None]:
    """Keep bytecode in the user's cache folder, because the packages' own folders may be read-only."""
    before = sys.pycache_prefix, sys.dont_write_bytecode, gc.isenabled()
    sys.pycache_prefix, sys.dont_write_bytecode = str(user_cache_path("tailrace") / "bytecode"), False
    gc.disable()  # loading makes a great many objects and no garbage
    try:
        yield
    finally:
        sys.pycache_prefix, sys.dont_write_bytecode, was_collecting = before
        if was_collecting:
            gc.enable()


@cache
def start_basilisp() -> None:
    with cached_imports():
        from basilisp import importer, main

        class Importer(importer.BasilispImporter):  # type: ignore[misc]
            def get_data(self, path: str) -> bytes:
                if Path(path).match("basilisp/core.*") and not Path(path).exists():
                    print("Compiling Clojure's core library. This happens once.", file=sys.stderr)
                return Path(path).read_bytes()

            def set_data(self, path: str, data: bytes) -> None:
                """Write atomically, since another run may be reading. A failure to cache costs only time."""
                try:
                    Path(path).parent.mkdir(parents=True, exist_ok=True)
                    write_atomically(Path(path), data)
                except OSError as error:
                    print(f"{path} cannot be kept ({error.strerror}). Set XDG_CACHE_HOME.", file=sys.stderr)

        sys.meta_path.insert(0, Importer())
        main.init()
        importlib.import_module(MACROS)
