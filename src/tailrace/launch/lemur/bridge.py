"""Values on their way between Python and compiled Clojure."""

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
from tailrace.launch.lemur.reader import Symbol
from tailrace.launch.options import Options
from tailrace.launch.user_code import Uncatchable, blamed_on
from tailrace.launch.values import Keyword, Place, Setting, Table

MAX_ITEMS = 100_000

_PLACES = keyword.keyword("places", ns="tailrace")


def to_python(value: Any, place: Place) -> Any:
    """`place` stands in for the lines that compiled values have lost."""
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
            places = (getattr(value, "meta", None) or {}).get(_PLACES, {})
            pairs = [(_key(key, place), to_python(item, place)) for key, item in value.items()]
            return Table(Setting(key, item, places.get(key, place)) for key, item in pairs)
        case IPersistentSet():
            return frozenset(_key(item, place) for item in value)
        case ISequential() | ISeq():
            items = [to_python(item, place) for item, _ in zip(value, range(MAX_ITEMS + 1), strict=False)]
            if len(items) > MAX_ITEMS:
                raise InvalidInput(place.problem(f"this gives a sequence of more than {MAX_ITEMS:,} items."))
            return items
        case FunctionType():
            return getattr(value, "from_python", None) or _Function(value, place)
    return value


def _key(value: Any, place: Place) -> Any:
    return to_python(value, place) if isinstance(value, keyword.Keyword) else value


def to_clojure(value: Any, place: Callable[[], Place]) -> Any:
    match value:
        case Keyword():
            namespace, _, name = str(value).rpartition("/")
            return keyword.keyword(name, ns=namespace or None)
        case Symbol():
            return symbol.symbol(value.name)
        case Problem():
            return value.message
        case Options():
            return _LazyOptions(value, place)
        case dict():
            converted = persistent_map.map({to_clojure(k, place): to_clojure(item, place) for k, item in value.items()})
            return converted.with_meta(persistent_map.map({_PLACES: getattr(value, "places", {})}))
        case list():
            return vector.vector(to_clojure(item, place) for item in value)
        case frozenset():
            return persistent_set.set(to_clojure(item, place) for item in value)
        case _Function():
            return value.compiled
    return _callable_from_clojure(value, place) if callable(value) and not _is_from_basilisp(value) else value


def _is_from_basilisp(value: Any) -> bool:
    return type(value).__module__.startswith("basilisp.")


def _callable_from_clojure(function: Callable[..., Any], place: Callable[[], Place]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        try:
            return to_clojure(function(*(to_python(argument, place()) for argument in arguments)), place)
        except (JobEnded, MissingProgram, ValidationFailed) as ending:
            raise Uncatchable(ending) from None

    call.from_python = function  # type: ignore[attr-defined]
    return call


class _Function:
    """A compiled function, for Python to call."""

    def __init__(self, compiled: Any, place: Place) -> None:
        self.compiled = compiled
        self.place = place
        self.default_doc = (getattr(compiled, "meta", None) or {}).get(keyword.keyword("default-doc"))
        declared = set(getattr(compiled, "arities", ()))
        fixed = {arity for arity in declared if isinstance(arity, int)}
        # One that takes any number of arguments, as `comp` and `constantly` make them, is a function of the options.
        self.arities = frozenset(fixed if fixed and fixed == declared else {1})

    def __call__(self, *arguments: Any) -> Any:
        with blamed_on(self.place):
            result = self.compiled(*(to_clojure(argument, lambda: self.place) for argument in arguments))
            return to_python(result, self.place)


class _LazyOptions(IPersistentMap):  # type: ignore[misc]
    """The options as a Clojure map, Lemur's `eopts`. A value is worked out only if the code asks for it."""

    def __init__(self, options: Options, place: Callable[[], Place]) -> None:
        self.options = options
        self._place = place

    def val_at(self, key: Any, default: Any = None) -> Any:
        value = self.options.get(str(key)[1:]) if isinstance(key, keyword.Keyword) else None
        return default if value is None else to_clojure(value, self._place)

    __call__ = val_at

    def __getitem__(self, key: Any) -> Any:
        if not self.contains(key):
            raise KeyError(key)
        return self.val_at(key)

    def __iter__(self) -> Iterator[Any]:
        return (to_clojure(Keyword(key), self._place) for key in self.options)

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
        """Without the values that cannot be worked out now, such as that of the function that is asking."""
        values = {}
        for key in self:
            with suppress(InvalidInput):
                values[key] = self.val_at(key)
        return persistent_map.map(values)
