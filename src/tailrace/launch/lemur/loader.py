"""Evaluating a Clojure job definition and its bases, form by form."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from tailrace.errors import InvalidInput, Problems, TailraceError, needs_extra
from tailrace.launch.bases import Source, find_base
from tailrace.launch.definition import Definition
from tailrace.launch.launcher import Audience
from tailrace.launch.lemur.emr_words import emr_words
from tailrace.launch.lemur.interop import java_interop
from tailrace.launch.lemur.libraries import LIBRARIES
from tailrace.launch.lemur.namespaces import EMR, LEMUR, PARTS_OF_LEMUR, STANDARD_LINKS, Link, Namespace, read_links
from tailrace.launch.lemur.reader import Form, Symbol, portable_text, read_forms
from tailrace.launch.lemur.vocabulary import Vocabulary
from tailrace.launch.mistakes import close_name
from tailrace.launch.values import NOWHERE, Setting, Table

if TYPE_CHECKING:
    from tailrace.launch.lemur.compiler import Compiler

_MAIN_FORMS = (
    "defcluster",
    "defstep",
    "catch-args",
    "use-base",
    "fire!",
    "add-profiles",
    "add-validators",
    "add-hooks",
)
_UNKNOWN = object()


class Loader:
    def __init__(self, definition: Definition, audience: Audience) -> None:
        self.place = NOWHERE
        """The call that is being evaluated."""
        self._definition = definition
        self._vocabulary = Vocabulary(definition, audience, lambda: self.place, self._require)
        provided = LIBRARIES | {LEMUR: self._vocabulary.words(), EMR: emr_words(definition, audience)}
        self._namespaces = {name: Namespace(name, dict(values)) for name, values in provided.items()}
        self._current = self._namespaces[LEMUR]
        self._source = ""
        self._defined: set[str] = set()
        self._compiler: Compiler | None = None

    def load(self, source: Source, namespace: str) -> None:
        text = source.text
        forms = read_forms(text, str(source.path))
        Problems(java_interop(forms, text)).raise_any()
        self._defined.update(form.value[1].value for top in forms for form in top.walk() if _is_definition(form))
        # Which names exist is known once the bases are in.
        opening = max((number for number, form in enumerate(forms, 1) if _loads_bases(form)), default=0)
        outer = self._current, self._source, self.place
        self._current, self._source = Namespace(namespace), text
        self._namespaces[namespace] = self._current
        for link in STANDARD_LINKS:
            self._link(link)
        try:
            for form in forms[:opening]:
                self._run(form)
            _misspelled_forms(forms[opening:], self._defined).raise_any()
            for form in forms[opening:]:
                self._run(form)
        finally:
            self._current, self._source, self.place = outer

    def _run(self, form: Form) -> None:
        self.place = form.place
        match form.head, [inner.kind for inner in form.value[1:]] if form.head else []:
            case "comment" | "import", _:
                pass
            case "ns", _:
                self._declare_namespace(form)
            case "defcluster" | "defstep", ["symbol", *_]:
                name, declare = form.value[1].value, self._vocabulary.declarations[str(form.head)]
                self._define(name, declare(name, self._settings(form.value[2:]), form.place))
            case "defcluster" | "defstep", _:
                raise InvalidInput(form.place.problem(f"{form.head} needs a name first: ({form.head} my-name ...)."))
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
            return Table(self._settings(form.value))
        if form.kind == "symbol" and (value := self._look_up(form.value)) is not _UNKNOWN:
            return value
        if function := self._provided_function(form):
            return self._call(function, form)
        return self._compile(form)

    def _call(self, function: Callable[..., Any], form: Form) -> Any:
        arguments = [self._evaluate(inner) for inner in form.value[1:]]
        self.place = form.place
        if form.head != "fire!":
            self._note_mentions(form)
        try:
            return function(*arguments)
        except (TailraceError, OSError):
            raise
        except (TypeError, ValueError, AttributeError) as error:
            raise InvalidInput(form.place.problem(f"{form.head} cannot take these arguments: {error}.")) from error

    def _settings(self, forms: list[Form]) -> list[Setting]:
        if len(forms) % 2:
            # Keys are keywords, so the first place that lacks one shows where the pairs slipped.
            keys = forms[::2]
            slip = next((index - 1 for index, key in enumerate(keys) if self._text(key)[0] != ":"), -1)
            raise InvalidInput(keys[slip].place.problem(f"{self._text(keys[slip])} has no value, or has two."))
        pairs = list(zip(forms[::2], forms[1::2], strict=True))
        if odd := next((key for key, _ in pairs if key.kind in ("[", "{")), None):
            raise InvalidInput(odd.place.problem(f"{self._text(odd)} cannot be a key."))
        return [Setting(self._evaluate(key), self._evaluate(value), key.place) for key, value in pairs]

    def _is_plain(self, form: Form) -> bool:
        """Whether a form is data that Python holds just as Clojure would."""
        return all(inner.kind in ("literal", "[", "{") for inner in form.walk())

    def _text(self, form: Form) -> str:
        return self._source[form.start : form.end][:60]

    def _provided_function(self, form: Form) -> Callable[..., Any] | None:
        function = self._look_up(form.head) if form.kind == "(" and form.head else None
        return function if callable(function) else None

    def _look_up(self, symbol: str) -> Any:
        """What a name stands for, unless compiled code has defined it: then only the compiler knows."""
        if self._compiler and self._compiler.has_defined(self._current.name, symbol):
            return _UNKNOWN
        prefix, _, name = symbol.rpartition("/")
        if prefix:
            homes = [link.target for link in self._current.links if prefix in (link.alias, link.target)]
        else:
            homes = [self._current.name, *(link.target for link in reversed(self._current.links) if link.refers(name))]
        found = (self._namespaces[home].values for home in homes if home in self._namespaces)
        return next((values[name] for values in found if name in values), _UNKNOWN)

    def _define(self, name: str, value: Any) -> None:
        self._current.values[name] = value
        if self._compiler:
            self._compiler.define(self._current.name, name, value)

    def _require(self, specs: Iterable[Any], refer: bool) -> None:
        for link in read_links(specs, refer, self.place):
            name = link.target
            if name not in self._namespaces and name not in PARTS_OF_LEMUR and not name.startswith("clojure."):
                self.load(find_base(name, [".clj"], self._definition.path.parent, self.place), name)
            self._link(link._replace(target=LEMUR, alias=link.alias or name) if name in PARTS_OF_LEMUR else link)

    def _link(self, link: Link) -> None:
        self._current.links.append(link)
        if self._compiler:
            self._compiler.link(self._current.name, link)

    def _note_mentions(self, form: Form) -> None:
        if form.head in ("update-base", "catch-args"):
            return  # they set keys, and read none
        names = (inner.value for inner in form.walk() if isinstance(inner.value, str))
        self._definition.mentions.update(
            names, ["test"] * any(inner.head == "when-local-test" for inner in form.walk())
        )

    def _compile(self, form: Form) -> Any:
        if self._compiler is None:
            with needs_extra("clojure", f"{form.place}: {self._text(form)} is code, and running it"):
                from tailrace.launch.lemur.compiler import Compiler
            self._compiler = Compiler(self._namespaces.values())
        self._note_mentions(form)
        self.place = form.place
        return self._compiler.evaluate(self._current.name, portable_text(form, self._source), form.place)


def _loads_bases(form: Form) -> bool:
    return any(inner.head in ("ns", "use-base", "use", "require") for inner in form.walk())


def _misspelled_forms(forms: list[Form], defined: set[str]) -> Problems:
    """Found before the compiler starts, and also where they follow `fire!`."""
    return Problems(
        form.place.problem(f'unknown form "{form.head}". Did you mean "{meant}"?')
        for form in forms
        if form.head and form.head not in (*_MAIN_FORMS, *defined) and (meant := close_name(form.head, _MAIN_FORMS))
    )


def _is_definition(form: Form) -> bool:
    return bool(form.head and form.head.startswith("def") and len(form.value) > 1 and form.value[1].kind == "symbol")


def _quoted(form: Form) -> Any:
    if form.kind == "symbol":
        return Symbol(form.value)
    if form.kind == "{":
        if odd := next((key for key in form.value[::2] if isinstance(key.value, list)), None):
            raise InvalidInput(odd.place.problem("a key here must be a name, text or a number."))
        return dict(zip(map(_quoted, form.value[::2]), map(_quoted, form.value[1::2]), strict=True))
    return [_quoted(inner) for inner in form.value] if isinstance(form.value, list) else form.value
