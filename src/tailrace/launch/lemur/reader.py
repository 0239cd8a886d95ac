"""Clojure's syntax, read into forms that know their line.

Basilisp's reader would do, but it is an optional extra, keeps no line for a keyword, and reads `1e10` as an integer.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from tailrace.config.tree import MAX_DEPTH, MAX_VALUES
from tailrace.errors import InvalidInput
from tailrace.launch.job.values import Keyword, SourceLocation

_TOKEN = re.compile(
    r"""(?P<blank>(?:[\s,]+|(?:;|\#!)[^\n]*)++)
      | (?P<regex>\#"(?:[^"\\]|\\.)*+")
      | (?P<string>"(?:[^"\\]|\\.)*+")
      | (?P<character>\\.\w*)
      | (?P<open>\#?[({]|\[)
      | (?P<close>[)}\]])
      | (?P<prefix>~@|\#\?@?|\#[_'^]|['`~@^])
      | (?P<word>[^\s,;"()\[\]{}\\`~@^]+)
      | (?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[0-7]{1,3}|.)", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", '"': '"', "\\": "\\"}
_CONSTANTS = {"nil": None, "true": True, "false": False}
_NUMBER_START = re.compile(r"[-+]?\d")
_CLASSES_TO_CATCH = {
    **dict.fromkeys(["Throwable", "RuntimeException"], "python/Exception"),
    **dict.fromkeys(["ExceptionInfo", "clojure.lang.ExceptionInfo"], "basilisp.lang.exception/ExceptionInfo"),
}


class Symbol(NamedTuple):
    name: str


class Form(NamedTuple):
    kind: str
    """`literal`, `symbol`, a type `hint`, `other`, or the token that opens it, such as `(`, `#{` or `'`."""
    value: Any
    """A literal's value, a symbol's name, or the forms inside."""
    location: SourceLocation
    start: int
    end: int

    @property
    def head(self) -> str | None:
        """The name that a call starts with."""
        is_call = self.kind in ("(", "#(") and self.value and self.value[0].kind == "symbol"
        return self.value[0].value if is_call else None

    def walk(self) -> Iterator["Form"]:
        if self.head == "comment":
            return
        yield self
        for inner in self.value if isinstance(self.value, list) else ():
            yield from inner.walk()


def read_forms(source: str, file: str) -> list[Form]:
    return _FormReader(source, file).until(None, 0)[0]


class _FormReader:
    def __init__(self, source: str, file: str) -> None:
        self._tokens = _TOKEN.finditer(source)
        self._file = file
        self._line = 1
        self._forms = 0

    def until(self, opener: Form | None, depth: int) -> tuple[list[Form], int]:
        """The forms up to the bracket that closes `opener`, and where that ends."""
        forms = []
        while (form := self._next(depth)) and form.kind != "close":
            forms.append(form)
        if opener is None and form:
            raise _syntax_error(form.location, f"{form.value} closes nothing.")
        if opener and form is None:
            raise _syntax_error(opener.location, f"this {opener.kind} is never closed.")
        if opener and form and form.value != _CLOSERS[opener.kind[-1]]:
            raise _syntax_error(
                form.location, f"{form.value} cannot close the {opener.kind} on line {opener.location.line}."
            )
        return forms, form.end if form else 0

    def _next(self, depth: int) -> Form | None:
        for token in self._tokens:
            form = Form(token[0], token[0], SourceLocation(self._file, self._line), *token.span())
            self._line += token[0].count("\n")
            if depth > MAX_DEPTH:
                raise _syntax_error(form.location, f"nested more than {MAX_DEPTH} levels deep.")
            self._forms += token.lastgroup not in ("blank", "close")
            if self._forms > MAX_VALUES:
                raise _syntax_error(form.location, f"the file holds more than {MAX_VALUES:,} forms.")
            if token[0] == "#_":
                self._operand(form, depth)
            elif token.lastgroup != "blank":
                return self._complete(form, token.lastgroup, depth)
        return None

    def _complete(self, form: Form, token_kind: str | None, depth: int) -> Form:
        match token_kind:
            case "open":
                forms, end = self.until(form, depth + 1)
                if form.kind == "{" and len(forms) % 2:
                    raise _syntax_error(form.location, "this map has a key without a value.")
                return form._replace(value=forms, end=end)
            case "prefix":
                forms = [self._operand(form, depth) for _ in range(2 if form.kind.endswith("^") else 1)]
                if len(forms) == 2 and forms[0].kind == "symbol":
                    form, forms = form._replace(kind="hint"), forms[1:]
                return form._replace(value=forms, end=forms[-1].end)
            case "close":
                return form._replace(kind="close")
            case "stray":
                raise _syntax_error(form.location, f"this {form.value} is never closed.")
            case "string":
                return form._replace(kind="literal", value=_string(form.value, form.location))
            case "word" if not form.value.startswith(("#", "::")):
                return _word(form)
        return form._replace(kind="other")

    def _operand(self, prefix: Form, depth: int) -> Form:
        form = self._next(depth + 1)
        if form is None or form.kind == "close":
            raise _syntax_error(prefix.location, f"{prefix.kind} must be followed by a form.")
        return form


def _word(form: Form) -> Form:
    word = form.value
    if word in _CONSTANTS:
        return form._replace(kind="literal", value=_CONSTANTS[word])
    if word.startswith(":"):
        return form._replace(kind="literal", value=Keyword(word[1:]))
    if not _NUMBER_START.match(word):
        return form._replace(kind="symbol")
    try:
        return form._replace(kind="literal", value=_number(word))
    except (ValueError, ArithmeticError):
        raise _syntax_error(form.location, f"{word} is not a number. If it is text, put it in double quotes.") from None


def _number(word: str) -> int | float | Fraction | Decimal:
    sign, digits = -1 if word[0] == "-" else 1, word.lstrip("+-")
    if "_" in word:
        raise ValueError(word)
    if radix := re.fullmatch(r"(\d+)[rR](\w+)", digits):
        return sign * int(radix[2], int(radix[1]))
    if whole := re.fullmatch(r"(0[xX][0-9a-fA-F]+|\d+)N?", digits):
        return sign * int(whole[1], 8 if re.match(r"0\d", digits) else 0)
    if "/" in word:
        ratio = Fraction(word)
        return ratio.numerator if ratio.denominator == 1 else ratio
    return Decimal(word[:-1]) if word.endswith("M") else float(word)


def _string(token: str, location: SourceLocation) -> str:
    def unescape(match: re.Match[str]) -> str:
        code = match[1]
        if code in _ESCAPES:
            return _ESCAPES[code]
        if code[0] in "01234567" or len(code) > 1:
            return chr(int(code[1:], 16) if code[0] == "u" else int(code, 8))
        raise _syntax_error(location, f"\\{code} is not an escape. For a backslash, write \\\\.")

    # Java writes a character beyond U+FFFF as two escapes.
    return _ESCAPE.sub(unescape, token[1:-1]).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def portable_text(form: Form, source: str) -> str:
    """A form's text, without type hints, and with numbers, escapes and names as Basilisp spells them."""
    parts, position = [], form.start
    for inner in form.walk():
        written = source[inner.start : inner.end] if inner.kind == "literal" else ""
        end = inner.end
        if inner.kind == "hint":
            replacement, end = " ", inner.value[0].start
        elif inner.kind == "symbol" and inner.value in _CLASSES_TO_CATCH:
            replacement = _CLASSES_TO_CATCH[inner.value]
        elif inner.kind == "symbol" and inner.value.startswith("io/"):  # to Basilisp that is Python's io module
            replacement = f"clojure.java.{inner.value}"
        elif isinstance(inner.value, float):
            plain = f"{Decimal(repr(inner.value)):f}"
            replacement = plain if "." in plain else f"{plain}.0"
        elif written.startswith('"') and re.search(r"\\[u0-7]", written):
            replacement = '"' + inner.value.replace("\\", "\\\\").replace('"', '\\"') + '"'
        else:
            continue
        parts += [source[position : inner.start], replacement]
        position = end
    return "".join([*parts, source[position : form.end]])


def _syntax_error(location: SourceLocation, message: str) -> InvalidInput:
    return InvalidInput(location.problem(message))
