"""Basilisp, for the forms of a job definition that are code."""

import importlib
import re
import sys
from collections.abc import Iterable
from typing import Any

from tailrace.errors import InvalidInput, did_you_mean
from tailrace.launch.lemur.namespaces import LEMUR, Link, Namespace
from tailrace.launch.lemur.startup import MACROS, cached_imports, start_basilisp
from tailrace.launch.user_code import blamed_on
from tailrace.launch.values import NOWHERE, Place

start_basilisp()

from basilisp.lang import compiler, reader, runtime  # noqa: E402
from basilisp.lang.symbol import symbol  # noqa: E402

from tailrace.launch.lemur.bridge import to_clojure, to_python  # noqa: E402
from tailrace.launch.lemur.corrections import correct  # noqa: E402

_RENAMED = {"clojure.java.io": "basilisp.io"}
# A definition may give a name a second value, and code must then see that one.
_OPTIONS = compiler.compiler_opts(use_var_indirection=True, inline_functions=False, generate_auto_inlines=False)


class Compiler:
    def __init__(self, namespaces: Iterable[Namespace]) -> None:
        """Takes over the namespaces that were built without it."""
        correct(runtime.CORE_NS)
        self._place = NOWHERE
        self._spaces: dict[str, Any] = {}
        self._handed_over: dict[Any, Any] = {}
        _core().find(symbol("*out*")).bind_root(sys.stdout)
        _core().find(symbol("*err*")).bind_root(sys.stderr)
        namespaces = list(namespaces)
        for namespace in namespaces:
            self._space(namespace.name)
            for name, value in namespace.values.items():
                self.define(namespace.name, name, value)
        self._complete_lemur()
        for namespace in namespaces:
            for link in namespace.links:
                self.link(namespace.name, link)

    def define(self, namespace: str, name: str, value: Any) -> None:
        var = runtime.Var.intern(self._space(namespace), symbol(name), to_clojure(value, lambda: self._place))
        self._handed_over[var] = var.value

    def has_defined(self, namespace: str, name: str) -> bool:
        """Whether a name has a value that did not come through `define`."""
        prefix, _, bare = name.rpartition("/")
        var = runtime.resolve_var(symbol(bare, ns=prefix or None), self._space(namespace))
        return var is not None and (var not in self._handed_over or self._handed_over[var] is not var.value)

    def link(self, namespace: str, link: Link) -> None:
        space = self._space(namespace)
        target = self._spaces.get(link.target) or _standard_library(link.target, self._place)
        space.add_alias(target, *(symbol(name) for name in (link.target, link.alias) if name))
        for name, var in target.interns.items():
            if link.refers(name.name) and not var.is_private:
                space.add_refer(name, var)

    def evaluate(self, namespace: str, source: str, place: Place) -> Any:
        outer, self._place = self._place, place
        space = self._space(namespace)
        for name in set(re.findall(r"\bclojure\.(?:core|set|walk|pprint|edn)(?=/)", source)):
            self.link(namespace, Link(name))
        try:
            with blamed_on(place), runtime.ns_bindings(space.name):
                try:
                    [form] = reader.read_str(source, runtime.resolve_alias, init_line=place.line)
                    result = compiler.compile_and_exec_form(form, compiler.CompilerContext(place.file, _OPTIONS), space)
                except compiler.CompilerException as error:
                    raise _refusal(error, space, place) from error
                return to_python(result, place)
        finally:
            self._place = outer

    def _space(self, name: str) -> Any:
        if name not in self._spaces:
            runtime.Namespace.remove(symbol(name))  # what an earlier job left, in the same process
            self._spaces[name] = runtime.Namespace.get_or_create(symbol(name))
            self._spaces[name].refer_all(_core())
        return self._spaces[name]

    def _complete_lemur(self) -> None:
        lemur = self._space(LEMUR)
        for name, macro in runtime.Namespace.get(symbol(MACROS)).interns.items():
            runtime.Var.intern(lemur, name, macro.value, meta=macro.meta)


def _core() -> Any:
    return runtime.Namespace.get(runtime.CORE_NS_SYM)


def _standard_library(name: str, place: Place) -> Any:
    module = _RENAMED.get(name) or name.replace("clojure.", "basilisp.", 1)
    try:
        if module not in sys.modules:
            with cached_imports(), runtime.ns_bindings(runtime.CORE_NS):
                importlib.import_module(module)
    except ImportError:
        raise InvalidInput(place.problem(f"{name} is not among the Clojure libraries that Tailrace has.")) from None
    correct(module)
    return runtime.Namespace.get(symbol(module))


def _refusal(error: Any, space: Any, place: Place) -> InvalidInput:
    while isinstance(error.__cause__, compiler.CompilerException):  # each macro around it has added a layer
        error = error.__cause__
    line = (getattr(error.form, "meta", None) or {}).get(reader.READER_LINE_KW)
    place = Place(place.file, line) if line and line >= (place.line or 0) else place
    if "unable to resolve symbol" not in error.msg:
        cause = f": {error.__cause__}" if error.__cause__ else ""
        return InvalidInput(place.problem(f"{error.msg}{cause}."))
    known = [str(name) for name in (*space.interns, *space.refers)]
    known += [f"{alias}/{name}" for alias, other in space.aliases.items() for name in other.interns]
    name = str(error.form).replace("clojure.java.io/", "io/")
    return InvalidInput(place.problem(f'unknown name "{name}".{did_you_mean(name, known)}'))
