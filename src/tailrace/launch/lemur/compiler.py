"""Compile and run, with Basilisp, the forms of a job definition that are code."""

import importlib
import re
import sys
from collections.abc import Iterable
from typing import Any

from tailrace.errors import InvalidInput, did_you_mean
from tailrace.launch.job.user_code import errors_reported_at
from tailrace.launch.job.values import UNKNOWN_LOCATION, SourceLocation
from tailrace.launch.lemur.namespaces import LEMUR, Namespace, NamespaceImport
from tailrace.launch.lemur.startup import MACROS, cached_imports, start_basilisp

start_basilisp()

from basilisp.lang import compiler, reader, runtime  # noqa: E402
from basilisp.lang.symbol import symbol  # noqa: E402

from tailrace.launch.lemur.convert import to_clojure, to_python  # noqa: E402
from tailrace.launch.lemur.patches import patch_library  # noqa: E402

_RENAMED = {"clojure.java.io": "basilisp.io"}
# A definition may redefine a name, and compiled code must then see the new value.
_OPTIONS = compiler.compiler_opts(use_var_indirection=True, inline_functions=False, generate_auto_inlines=False)


class ClojureCompiler:
    def __init__(self, namespaces: Iterable[Namespace]) -> None:
        """Start with the namespaces that the loader has built so far."""
        patch_library(runtime.CORE_NS)
        self._location = UNKNOWN_LOCATION
        self._namespaces: dict[str, Any] = {}
        self._defined_values: dict[Any, Any] = {}
        _core().find(symbol("*out*")).bind_root(sys.stdout)
        _core().find(symbol("*err*")).bind_root(sys.stderr)
        namespaces = list(namespaces)
        for namespace in namespaces:
            self._namespace(namespace.name)
            for name, value in namespace.values.items():
                self.define(namespace.name, name, value)
        self._add_lemur_macros()
        for namespace in namespaces:
            for imported in namespace.imports:
                self.add_import(namespace.name, imported)

    def define(self, namespace: str, name: str, value: Any) -> None:
        var = runtime.Var.intern(self._namespace(namespace), symbol(name), to_clojure(value, lambda: self._location))
        self._defined_values[var] = var.value

    def has_defined(self, namespace: str, name: str) -> bool:
        """Whether a name has a value that did not come through `define`."""
        prefix, _, bare = name.rpartition("/")
        var = runtime.resolve_var(symbol(bare, ns=prefix or None), self._namespace(namespace))
        return var is not None and (var not in self._defined_values or self._defined_values[var] is not var.value)

    def add_import(self, namespace: str, imported: NamespaceImport) -> None:
        clojure_ns = self._namespace(namespace)
        target = self._namespaces.get(imported.target) or _standard_library(imported.target, self._location)
        clojure_ns.add_alias(target, *(symbol(name) for name in (imported.target, imported.alias) if name))
        for name, var in target.interns.items():
            if imported.refers(name.name) and not var.is_private:
                clojure_ns.add_refer(name, var)

    def evaluate(self, namespace: str, source: str, location: SourceLocation) -> Any:
        outer, self._location = self._location, location
        clojure_ns = self._namespace(namespace)
        for name in set(re.findall(r"\bclojure\.(?:core|set|walk|pprint|edn)(?=/)", source)):
            self.add_import(namespace, NamespaceImport(name))
        try:
            with errors_reported_at(location), runtime.ns_bindings(clojure_ns.name):
                try:
                    [form] = reader.read_str(source, runtime.resolve_alias, init_line=location.line)
                    result = compiler.compile_and_exec_form(
                        form, compiler.CompilerContext(location.file, _OPTIONS), clojure_ns
                    )
                except compiler.CompilerException as error:
                    raise _compile_error(error, clojure_ns, location) from error
                return to_python(result, location)
        finally:
            self._location = outer

    def _namespace(self, name: str) -> Any:
        if name not in self._namespaces:
            runtime.Namespace.remove(symbol(name))  # left by an earlier job in this process
            self._namespaces[name] = runtime.Namespace.get_or_create(symbol(name))
            self._namespaces[name].refer_all(_core())
        return self._namespaces[name]

    def _add_lemur_macros(self) -> None:
        lemur = self._namespace(LEMUR)
        for name, macro in runtime.Namespace.get(symbol(MACROS)).interns.items():
            runtime.Var.intern(lemur, name, macro.value, meta=macro.meta)


def _core() -> Any:
    return runtime.Namespace.get(runtime.CORE_NS_SYM)


def _standard_library(name: str, location: SourceLocation) -> Any:
    module = _RENAMED.get(name) or name.replace("clojure.", "basilisp.", 1)
    try:
        if module not in sys.modules:
            with cached_imports(), runtime.ns_bindings(runtime.CORE_NS):
                importlib.import_module(module)
    except ImportError:
        raise InvalidInput(location.problem(f"{name} is not among the Clojure libraries that Tailrace has.")) from None
    patch_library(module)
    return runtime.Namespace.get(symbol(module))


def _compile_error(error: Any, clojure_ns: Any, location: SourceLocation) -> InvalidInput:
    while isinstance(error.__cause__, compiler.CompilerException):  # each macro around it has added a layer
        error = error.__cause__
    line = (getattr(error.form, "meta", None) or {}).get(reader.READER_LINE_KW)
    location = SourceLocation(location.file, line) if line and line >= (location.line or 0) else location
    if "unable to resolve symbol" not in error.msg:
        cause = f": {error.__cause__}" if error.__cause__ else ""
        return InvalidInput(location.problem(f"{error.msg}{cause}."))
    known = [str(name) for name in (*clojure_ns.interns, *clojure_ns.refers)]
    known += [f"{alias}/{name}" for alias, other in clojure_ns.aliases.items() for name in other.interns]
    name = str(error.form).replace("clojure.java.io/", "io/")
    return InvalidInput(location.problem(f'unknown name "{name}".{did_you_mean(name, known)}'))
