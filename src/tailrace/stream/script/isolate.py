"""A V8 context that holds the runtime and one script, and nothing else."""

import ctypes
import mmap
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
    "--min-semi-space-size=16",  # room for a batch and its output, which then die young
    "--heap-growing-percent=30",  # or garbage alone could reach the memory limit
)
_MAP_FIXED = 0x10  # on Linux and macOS alike
_IMPORT = re.compile(r'^import [^;]+ from "\./(.+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?:const|class|function\*?) (\w+)", re.MULTILINE)
_BUILT_INS = "Array, Date, Error, Map, Math, Number, Object, RegExp, Set, String"
_V8_ERROR = re.compile(r"[^:]*:(\d+): (.*)")


def load_v8() -> None:
    init_mini_racer(flags=_V8_FLAGS, ignore_duplicate_init=True)


class Isolate:
    """`gauge_file`, if given, is a file in whose first word the runtime shows the step that it is on.

    Records are steps 0, 1, 2 …; checks of a key are -2, -3 …; and -1 is the runtime's own work. Some failures abort
    V8 on the spot, so only a word that outlives the process can tell which record was at fault.
    """

    def __init__(self, gauge_file: int | None = None) -> None:
        load_v8()
        self._context = MiniRacer()
        self._dispatch = cast(JSFunction, self._context.eval(_runtime()))
        self._page: int | None = None
        self.gauge = self._make_gauge(gauge_file)

    def _make_gauge(self, gauge_file: int | None) -> JSObject:
        """An object whose `word` is an Int32Array over the start of the file."""
        make = cast(JSFunction, self._context.eval("(size) => ({ buffer: new ArrayBuffer(size), offset: 0 })"))
        gauge = cast(JSFunction, make(2 * mmap.PAGESIZE))
        if gauge_file is not None:
            address = ctypes.addressof(ctypes.c_char.from_buffer(cast(memoryview, gauge["buffer"])))
            gauge["offset"] = offset = -address % mmap.PAGESIZE
            self._page = address + offset
            _map_page(self._page, mmap.MAP_SHARED, gauge_file)
        return gauge

    def call(self, request: str, text: bytes, *arguments: JSObject) -> bytes:
        """Call the runtime's `dispatch`."""
        # Each argument is a trip to V8's thread.
        reply = self._dispatch(request, _Utf8(text), *arguments) if text or arguments else self._dispatch(request)
        return cast(str, reply).encode()

    def load(self, script: Script) -> None:
        try:
            # The last line keeps the script's own last value in V8, and gives its stack frames a name.
            self._context.eval(f"{script.source}\n;void 0\n//# sourceURL=tailrace-script")
        except JSEvalException as error:
            raise InvalidInput(_problem(str(error), script)) from None

    def globals_named(self, names: list[str]) -> JSObject:
        """`const` and `let` make no property of the global object, so only code can fetch them."""
        members = "".join(f'{name}: typeof {name} === "undefined" ? undefined : {name},' for name in names)
        return cast(JSObject, self._context.eval(f"({{{members}}})"))

    def close(self) -> None:
        if self._page is not None:
            _map_page(self._page, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        self._context.close()


class _Utf8(str):
    """mini-racer takes only `str`, and encodes it at once. This spares a batch being decoded for that alone."""

    __slots__ = ("data",)

    def __init__(self, data: bytes) -> None:
        self.data = data

    def __new__(cls, _data: bytes) -> Self:
        return super().__new__(cls)

    def encode(self, *_: object, **__: object) -> bytes:
        return self.data


def _map_page(address: int, flags: int, descriptor: int) -> None:
    """Python's own `mmap` cannot choose the address."""
    system_mmap = ctypes.CDLL(None, use_errno=True).mmap
    system_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    system_mmap.restype = ctypes.c_void_p
    if (
        system_mmap(address, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE, flags | _MAP_FIXED, descriptor, 0)
        != address
    ):
        raise OSError(ctypes.get_errno(), "the sandbox's gauge cannot be mapped")


def _problem(report: str, script: Script) -> Problem:
    found = _V8_ERROR.match(report)
    line, cause = (int(found[1]), found[2]) if found else (1, report.partition("\n")[0])
    if frame := re.search(r"\btailrace-script:(\d+):", report):
        line = int(frame[1])
    last_line = script.source.rstrip().count("\n") + 1
    if line > last_line:
        line, cause = last_line, "SyntaxError: the script ends too soon. Is a bracket or a quote left open?"
    return Problem(cause, script.name, script.first_line + line - 1)


@cache
def _runtime() -> str:
    """The runtime's modules as one expression, since mini-racer loads no modules."""
    modules: dict[str, str] = {}

    def add(name: str) -> None:
        source = (Path(__file__).parent.with_name("runtime") / name).read_text("utf-8")
        for needed in _IMPORT.findall(source):
            if needed not in modules:
                add(needed)
        exports, body = ", ".join(_EXPORT.findall(source)), _IMPORT.sub("", source).replace("\nexport ", "\n")
        modules[name] = f"const {{{exports}}} = (() => {{{body}return {{{exports}}};}})();"

    add("kernel.js")
    # The runtime keeps its own hold on the built-ins, whose names a script may reuse.
    return f'(({_BUILT_INS}) => {{"use strict";{"".join(modules.values())}return dispatch;}})({_BUILT_INS})'
