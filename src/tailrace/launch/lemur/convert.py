"""Convert values between Python and compiled Clojure."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any

from basilisp.lang import keyword, symbol, vector
from basilisp.lang import map as persistent_map
from basilisp.lang import set as persistent_set
from basilisp.lang.interfaces import IPersistentMap, IPersistentSet, IRecord, ISeq, ISequential

from tailrace.errors import InvalidInput, Problem
from tailrace.launch.exits import JobEnded, MissingProgram, ValidationFailed
from tailrace.launch.job.user_code import Uncatchable, errors_reported_at
from tailrace.launch.job.values import Keyword, Setting, SettingsMap, SourceLocation
from tailrace.launch.lemur.reader import Symbol
from tailrace.launch.planner.options import Options

MAX_ITEMS = 100_000

_LOCATIONS = keyword.keyword("locations", ns="tailrace")


def to_python(value: Any, location: SourceLocation) -> Any:
    """Convert a Clojure value. Compiled values have no line numbers, so they get `location`."""
    match value:
        case str() | int() | None:
            return value
        case keyword.Keyword():
            return Keyword(str(value)[1:])
        case symbol.Symbol():
            return Symbol(str(value))
        case _LazyOptions():
            return value.options
        case Mapping() if not isinstance(value, IRecord):
            locations = (getattr(value, "meta", None) or {}).get(_LOCATIONS, {})
            pairs = [(_key(key, location), to_python(item, location)) for key, item in value.items()]
            return SettingsMap(Setting(key, item, locations.get(key, location)) for key, item in pairs)
        case IPersistentSet():
            return frozenset(_key(item, location) for item in value)
        case ISequential() | ISeq():
            items = [to_python(item, location) for item, _ in zip(value, range(MAX_ITEMS + 1), strict=False)]
            if len(items) > MAX_ITEMS:
                raise InvalidInput(location.problem(f"this gives a sequence of more than {MAX_ITEMS:,} items."))
            return items
        case FunctionType():
            return getattr(value, "from_python", None) or _Function(value, location)
    return value


def _key(value: Any, location: SourceLocation) -> Any:
    return to_python(value, location) if isinstance(value, keyword.Keyword) else value


def to_clojure(value: Any, location: Callable[[], SourceLocation]) -> Any:
    match value:
        case Keyword():
            namespace, _, name = str(value).rpartition("/")
            return keyword.keyword(name, ns=namespace or None)
        case Symbol():
            return symbol.symbol(value.name)
        case Problem():
            return value.message
        case Options():
            return _LazyOptions(value, location)
        case dict():
            converted = persistent_map.map(
                {to_clojure(k, location): to_clojure(item, location) for k, item in value.items()}
            )
            return converted.with_meta(persistent_map.map({_LOCATIONS: getattr(value, "locations", {})}))
        case list():
            return vector.vector(to_clojure(item, location) for item in value)
        case frozenset():
            return persistent_set.set(to_clojure(item, location) for item in value)
        case _Function():
            return value.compiled
    return _callable_from_clojure(value, location) if callable(value) and not _is_from_basilisp(value) else value


def _is_from_basilisp(value: Any) -> bool:
    return type(value).__module__.startswith("basilisp.")


def _callable_from_clojure(function: Callable[..., Any], location: Callable[[], SourceLocation]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        try:
            return to_clojure(function(*(to_python(argument, location()) for argument in arguments)), location)
        except (JobEnded, MissingProgram, ValidationFailed) as ending:
            raise Uncatchable(ending) from None

    call.from_python = function  # type: ignore[attr-defined]
    return call


class _Function:
    """A compiled function, for Python to call."""

    def __init__(self, compiled: Any, location: SourceLocation) -> None:
        self.compiled = compiled
        self.location = location
        self.default_doc = (getattr(compiled, "meta", None) or {}).get(keyword.keyword("default-doc"))
        declared = set(getattr(compiled, "arities", ()))
        fixed = {arity for arity in declared if isinstance(arity, int)}
        # A variadic function, such as `comp` and `constantly` make, is called with the options.
        self.arities = frozenset(fixed if fixed and fixed == declared else {1})

    def __call__(self, *arguments: Any) -> Any:
        with errors_reported_at(self.location):
            result = self.compiled(*(to_clojure(argument, lambda: self.location) for argument in arguments))
            return to_python(result, self.location)


class _LazyOptions(IPersistentMap):  # type: ignore[misc]
    """The options as a Clojure map, Lemur's `eopts`. A value is evaluated only when the code reads it."""

    def __init__(self, options: Options, location: Callable[[], SourceLocation]) -> None:
        self.options = options
        self._location = location

    def val_at(self, key: Any, default: Any = None) -> Any:
        value = self.options.get(str(key)[1:]) if isinstance(key, keyword.Keyword) else None
        return default if value is None else to_clojure(value, self._location)

    __call__ = val_at

    def __getitem__(self, key: Any) -> Any:
        if not self.contains(key):
            raise KeyError(key)
        return self.val_at(key)

    def __iter__(self) -> Iterator[Any]:
        return (to_clojure(Keyword(key), self._location) for key in self.options)

    def __len__(self) -> int:
        return len(self.options)

    def contains(self, key: Any) -> bool:
        return isinstance(key, keyword.Keyword) and str(key)[1:] in self.options

    def entry(self, key: Any) -> Any:
        return vector.MapEntry.of(key, self.val_at(key)) if self.contains(key) else None

    def seq(self) -> Any:
        return self._realized().seq()

    def assoc(self, *pairs: Any) -> Any:
        return self._realized().assoc(*pairs)

    def dissoc(self, *keys: Any) -> Any:
        return self._realized().dissoc(*keys)

    def cons(self, *entries: Any) -> Any:
        return self._realized().cons(*entries)

    def empty(self) -> Any:
        return persistent_map.EMPTY

    def _realized(self) -> Any:
        """A real map of the options, without those that cannot be evaluated now, such as the caller's own."""
        values = {}
        for key in self:
            with suppress(InvalidInput):
                values[key] = self.val_at(key)
        return persistent_map.map(values)
