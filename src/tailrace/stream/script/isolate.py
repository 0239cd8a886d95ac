"""A V8 context that holds the runtime and one script, and nothing else."""

import ctypes
import mmap
import os
import re
from functools import cache
from pathlib import Path
from typing import Self, cast

from py_mini_racer import JSEvalException, JSFunction, JSObject, MiniRacer, init_mini_racer

from tailrace.errors import InvalidInput, Problem
from tailrace.stream.script.definition import Script

_V8_FLAGS = (
    "--single-threaded",
    "--disallow-code-generation-from-strings",
    "--min-semi-space-size=16",  # a batch and its output fit in the young generation
    "--heap-growing-percent=30",  # otherwise garbage alone could reach the memory limit
)
_MAP_FIXED = 0x10  # on Linux and macOS alike
_IMPORT = re.compile(r'^import [^;]+ from "(\..+)";$', re.MULTILINE)
_JSON_IMPORT = re.compile(r'^import (\w+) from "(.+\.json)" with \{ type: "json" \};$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?:const|class|function\*?) (\w+)", re.MULTILINE)
_BUILT_INS = "Array, Date, Error, Map, Math, Number, Object, RegExp, Set, String"
_V8_ERROR = re.compile(r"[^:]*:(\d+): (.*)")


def load_v8() -> None:
    init_mini_racer(flags=_V8_FLAGS, ignore_duplicate_init=True)


class Isolate:
    """The sandbox. The runtime writes its current-record marker to the first word of `marker_file`.

    The marker holds the current step: 0, 1, 2 … for records, -2, -3 … for checks of a key, and -1 for the runtime's own
    work. Some failures abort V8 at once, so only shared memory can tell the supervisor which record caused the crash.
    """

    def __init__(self, marker_file: int) -> None:
        load_v8()
        self._context = MiniRacer()
        self._dispatch = cast(JSFunction, self._context.eval(_bundled_runtime()))
        make = cast(JSFunction, self._context.eval("(size) => ({ buffer: new ArrayBuffer(size), offset: 0 })"))
        self.marker = cast(JSFunction, make(2 * mmap.PAGESIZE))
        """`{buffer, offset}`: an ArrayBuffer in V8, with the file's first page mapped at that offset."""
        address = ctypes.addressof(ctypes.c_char.from_buffer(cast(memoryview, self.marker["buffer"])))
        self.marker["offset"] = offset = -address % mmap.PAGESIZE
        self._page = address + offset
        _map_page(self._page, mmap.MAP_SHARED, marker_file)

    def call(self, request: str, text: bytes, *arguments: JSObject) -> bytes:
        """Call the runtime's `dispatch`."""
        # Each argument costs a round trip to V8's thread, so an empty text is not passed.
        reply = self._dispatch(request, _Utf8(text), *arguments) if text or arguments else self._dispatch(request)
        return cast(str, reply).encode()

    def load(self, script: Script) -> None:
        try:
            # `void 0` stops the script's last value being converted to Python. `sourceURL` names its stack frames.
            self._context.eval(f"{script.source}\n;void 0\n//# sourceURL=tailrace-script")
        except JSEvalException as error:
            raise InvalidInput(_load_problem(str(error), script)) from None

    def globals_named(self, names: list[str]) -> JSObject:
        """An object with these globals. Only code can read them, as `const` and `let` are not on `globalThis`."""
        members = "".join(f'{name}: typeof {name} === "undefined" ? undefined : {name},' for name in names)
        return cast(JSObject, self._context.eval(f"({{{members}}})"))

    def heap_bytes(self) -> int:
        """The size of V8's objects, with the garbage among them."""
        return int(self._context.heap_stats()["used_heap_size"])

    def collect_garbage(self) -> None:
        self._context.low_memory_notification()

    def close(self) -> None:
        _map_page(self._page, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        self._context.close()


class _Utf8(str):
    """Bytes that pose as `str`. mini-racer accepts only `str` and encodes it at once, so decoding would be wasted."""

    __slots__ = ("data",)

    def __init__(self, data: bytes) -> None:
        self.data = data

    def __new__(cls, _data: bytes) -> Self:
        return super().__new__(cls)

    def encode(self, *_: object, **__: object) -> bytes:
        return self.data


def _map_page(address: int, flags: int, descriptor: int) -> None:
    """Map a page at a fixed address, which Python's own `mmap` cannot do."""
    system_mmap = ctypes.CDLL(None, use_errno=True).mmap
    system_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    system_mmap.restype = ctypes.c_void_p
    protection = mmap.PROT_READ | mmap.PROT_WRITE
    if system_mmap(address, mmap.PAGESIZE, protection, flags | _MAP_FIXED, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), "the sandbox's current-record marker cannot be mapped")


def _load_problem(report: str, script: Script) -> Problem:
    found = _V8_ERROR.match(report)
    line, cause = (int(found[1]), found[2]) if found else (1, report.partition("\n")[0])
    if frame := re.search(r"\btailrace-script:(\d+):", report):
        line = int(frame[1])
    last_line = script.source.rstrip().count("\n") + 1
    if line > last_line:
        line, cause = last_line, "SyntaxError: the script ends too soon. Is a bracket or a quote left open?"
    return Problem(cause, script.name, script.first_line + line - 1)


@cache
def _bundled_runtime() -> str:
    """Bundle the runtime's modules into one expression, because mini-racer cannot import modules."""
    modules: dict[Path, str] = {}

    def add(path: Path) -> None:
        source = path.read_text("utf-8")
        for statement in _JSON_IMPORT.finditer(source):
            value = (path.parent / statement[2]).read_text("utf-8")
            source = source.replace(statement[0], f"const {statement[1]} = {value};")
        for imported in _IMPORT.findall(source):
            if (dependency := Path(os.path.normpath(path.parent / imported))) not in modules:
                add(dependency)
        exports, body = ", ".join(_EXPORT.findall(source)), _IMPORT.sub("", source).replace("\nexport ", "\n")
        modules[path] = f"const {{{exports}}} = (() => {{{body}return {{{exports}}};}})();"

    add(Path(__file__).parent.with_name("runtime") / "kernel.js")
    # The built-ins are captured as arguments, because a script may reuse their names.
    return f'(({_BUILT_INS}) => {{"use strict";{"".join(modules.values())}return dispatch;}})({_BUILT_INS})'
