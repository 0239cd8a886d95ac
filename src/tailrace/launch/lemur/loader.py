"""Evaluate a Clojure job definition and its bases, form by form."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from tailrace.config.document import read_text
from tailrace.errors import InvalidInput, Problem, Problems, TailraceError, needs_extra
from tailrace.launch.job.bases import SourceFile, find_base
from tailrace.launch.job.definition import JobDefinition
from tailrace.launch.job.values import UNKNOWN_LOCATION, Setting, SettingsMap
from tailrace.launch.launcher import FireHandler
from tailrace.launch.lemur.checks import java_interop, misspelled_forms
from tailrace.launch.lemur.core import CoreFunctions
from tailrace.launch.lemur.libraries import LIBRARIES
from tailrace.launch.lemur.namespaces import (
    EMR,
    LEMUR,
    PARTS_OF_LEMUR,
    STANDARD_IMPORTS,
    Namespace,
    NamespaceImport,
    parse_imports,
)
from tailrace.launch.lemur.reader import Form, Symbol, portable_text, read_forms

if TYPE_CHECKING:
    from tailrace.launch.lemur.compiler import ClojureCompiler

_UNKNOWN = object()


def load_clojure(definition: JobDefinition, handler: FireHandler) -> None:
    ClojureLoader(definition, handler).load(SourceFile(definition.path, read_text(definition.path)), "jobdef")


def never_fires(definition: JobDefinition) -> InvalidInput:
    return InvalidInput(Problem("the job never fires. End it with (fire! cluster step).", str(definition.path)))


class ClojureLoader:
    """Interprets literals and calls to Lemur's functions itself, and starts Basilisp only for other code."""

    def __init__(self, definition: JobDefinition, handler: FireHandler) -> None:
        self.location = UNKNOWN_LOCATION
        """The call that is being evaluated."""
        self._definition = definition
        self._core = CoreFunctions(definition, handler, lambda: self.location, self._require)
        provided = LIBRARIES | {LEMUR: self._core.functions(), EMR: self._core.emr.functions()}
        self._namespaces = {name: Namespace(name, dict(values)) for name, values in provided.items()}
        self._current = self._namespaces[LEMUR]
        self._source = ""
        self._defined: set[str] = set()
        self._compiler: ClojureCompiler | None = None

    def load(self, source: SourceFile, namespace: str) -> None:
        text = source.text
        forms = read_forms(text, str(source.path))
        Problems(java_interop(forms, text)).raise_any()
        self._defined.update(form.value[1].value for top in forms for form in top.walk() if _is_definition(form))
        # Misspellings can be found only after the bases are loaded, since a base may define names.
        preamble = max((number for number, form in enumerate(forms, 1) if _loads_bases(form)), default=0)
        outer = self._current, self._source, self.location
        self._current, self._source = Namespace(namespace), text
        self._namespaces[namespace] = self._current
        for imported in STANDARD_IMPORTS:
            self._add_import(imported)
        try:
            for form in forms[:preamble]:
                self._run(form)
            misspelled_forms(forms[preamble:], self._defined).raise_any()
            for form in forms[preamble:]:
                self._run(form)
        finally:
            self._current, self._source, self.location = outer

    def _run(self, form: Form) -> None:
        self.location = form.location
        match form.head, [inner.kind for inner in form.value[1:]] if form.head else []:
            case "comment" | "import", _:
                pass
            case "ns", _:
                self._declare_namespace(form)
            case "defcluster" | "defstep", ["symbol", *_]:
                name, declare = form.value[1].value, self._core.declarations[str(form.head)]
                self._define(name, declare(name, self._settings(form.value[2:]), form.location))
            case "defcluster" | "defstep", _:
                raise InvalidInput(form.location.problem(f"{form.head} needs a name first: ({form.head} my-name ...)."))
            case "def", ["symbol", _] if self._is_plain(form.value[2]):
                self._define(form.value[1].value, self._evaluate(form.value[2]))
            case _:
                self._evaluate(form)

    def _declare_namespace(self, form: Form) -> None:
        for clause in form.value[2:]:
            if clause.kind in ("(", "[") and clause.value and clause.value[0].value in ("use", "require"):
                self._require(map(_quoted, clause.value[1:]), refer=clause.value[0].value == "use")

    def _evaluate(self, form: Form) -> Any:
        if form.kind == "literal":
            return form.value
        if form.kind == "'":
            return _quoted(form.value[0])
        if form.kind == "[":
            return [self._evaluate(inner) for inner in form.value]
        if form.kind == "{":
            return SettingsMap(self._settings(form.value))
        if form.kind == "symbol" and (value := self._look_up(form.value)) is not _UNKNOWN:
            return value
        if function := self._provided_function(form):
            return self._call(function, form)
        return self._compile(form)

    def _call(self, function: Callable[..., Any], form: Form) -> Any:
        arguments = [self._evaluate(inner) for inner in form.value[1:]]
        self.location = form.location
        if form.head != "fire!":
            self._note_mentions(form)
        try:
            return function(*arguments)
        except (TailraceError, OSError):
            raise
        except (TypeError, ValueError, AttributeError) as error:
            raise InvalidInput(form.location.problem(f"{form.head} cannot take these arguments: {error}.")) from error

    def _settings(self, forms: list[Form]) -> list[Setting]:
        if len(forms) % 2:
            # Keys are keywords, so the first key that is not one shows where a value is missing or extra.
            keys = forms[::2]
            unpaired = next((index - 1 for index, key in enumerate(keys) if self._text(key)[0] != ":"), -1)
            raise InvalidInput(
                keys[unpaired].location.problem(f"{self._text(keys[unpaired])} has no value, or has two.")
            )
        pairs = list(zip(forms[::2], forms[1::2], strict=True))
        if bad_key := next((key for key, _ in pairs if key.kind in ("[", "{")), None):
            raise InvalidInput(bad_key.location.problem(f"{self._text(bad_key)} cannot be a key."))
        return [Setting(self._evaluate(key), self._evaluate(value), key.location) for key, value in pairs]

    def _is_plain(self, form: Form) -> bool:
        """Whether a form is data that Python holds just as Clojure would."""
        return all(inner.kind in ("literal", "[", "{") for inner in form.walk())

    def _text(self, form: Form) -> str:
        return self._source[form.start : form.end][:60]

    def _provided_function(self, form: Form) -> Callable[..., Any] | None:
        function = self._look_up(form.head) if form.kind == "(" and form.head else None
        return function if callable(function) else None

    def _look_up(self, symbol: str) -> Any:
        """Resolve a name. Return `_UNKNOWN` if compiled code has defined it, since only the compiler has its value."""
        if self._compiler and self._compiler.has_defined(self._current.name, symbol):
            return _UNKNOWN
        prefix, _, name = symbol.rpartition("/")
        if prefix:
            candidates = [
                imported.target for imported in self._current.imports if prefix in (imported.alias, imported.target)
            ]
        else:
            candidates = [
                self._current.name,
                *(imported.target for imported in reversed(self._current.imports) if imported.refers(name)),
            ]
        found = (self._namespaces[candidate].values for candidate in candidates if candidate in self._namespaces)
        return next((values[name] for values in found if name in values), _UNKNOWN)

    def _define(self, name: str, value: Any) -> None:
        self._current.values[name] = value
        if self._compiler:
            self._compiler.define(self._current.name, name, value)

    def _require(self, specs: Iterable[Any], refer: bool) -> None:
        for imported in parse_imports(specs, refer, self.location):
            name = imported.target
            if name not in self._namespaces and name not in PARTS_OF_LEMUR and not name.startswith("clojure."):
                self.load(find_base(name, [".clj"], self._definition.path.parent, self.location), name)
            self._add_import(
                imported._replace(target=LEMUR, alias=imported.alias or name) if name in PARTS_OF_LEMUR else imported
            )

    def _add_import(self, imported: NamespaceImport) -> None:
        self._current.imports.append(imported)
        if self._compiler:
            self._compiler.add_import(self._current.name, imported)

    def _note_mentions(self, form: Form) -> None:
        if form.head in ("update-base", "catch-args"):
            return  # they set keys, and read none
        names = (inner.value for inner in form.walk() if isinstance(inner.value, str))
        self._definition.mentions.update(
            names, ["test"] * any(inner.head == "when-local-test" for inner in form.walk())
        )

    def _compile(self, form: Form) -> Any:
        if self._compiler is None:
            with needs_extra("clojure", f"{form.location}: {self._text(form)} is code, and running it"):
                from tailrace.launch.lemur.compiler import ClojureCompiler
            self._compiler = ClojureCompiler(self._namespaces.values())
        self._note_mentions(form)
        self.location = form.location
        return self._compiler.evaluate(self._current.name, portable_text(form, self._source), form.location)


def _loads_bases(form: Form) -> bool:
    return any(inner.head in ("ns", "use-base", "use", "require") for inner in form.walk())


def _is_definition(form: Form) -> bool:
    return bool(form.head and form.head.startswith("def") and len(form.value) > 1 and form.value[1].kind == "symbol")


def _quoted(form: Form) -> Any:
    if form.kind == "symbol":
        return Symbol(form.value)
    if form.kind == "{":
        if bad_key := next((key for key in form.value[::2] if isinstance(key.value, list)), None):
            raise InvalidInput(bad_key.location.problem("a key here must be a name, text or a number."))
        return dict(zip(map(_quoted, form.value[::2]), map(_quoted, form.value[1::2]), strict=True))
    return [_quoted(inner) for inner in form.value] if isinstance(form.value, list) else form.value
