"""`${ENV.NAME}` in a setting. Only the text as it was written is ever shown."""

import json
import os
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote, unquote, unquote_plus

from tailrace.config.environment import REFERENCE, referenced_values
from tailrace.config.settings import FromText

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler
    from pydantic_core import CoreSchema

MASK = "********"
MIN_SECRET_LENGTH = 4

_URL = re.compile(r"([\w+.-]+)://(?:([^/?#]*)@)?([^/?#]*)([^?#]*)[?#]?(.*)", re.DOTALL)
_SECRET_NAME = re.compile(r"secret|token|pass|pwd|key|auth|credential|cookie|dsn|url|uri", re.IGNORECASE)
_WORD = re.compile(r"[\w.%+~-]{4,}")
_HTML_SAFE_JSON = {ord(character): rf"\u{ord(character):04x}" for character in "&<>"}  # as Go writes JSON


@dataclass(frozen=True)
class Expanded:
    """A setting that may refer to environment variables. `str()` gives it as written, and `value` fills them in."""

    written: str
    secrets: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """Each reference, with the value that it had when the file was read."""

    def __str__(self) -> str:
        return self.written

    @property
    def value(self) -> str:
        values = dict(self.secrets)
        return REFERENCE.sub(lambda reference: values[reference[0]], self.written)


def expand(text: str) -> Expanded:
    return Expanded(text, tuple(referenced_values(text).items()))


def hide(message: str, settings: Sequence[Expanded], also: Iterable[str] = ()) -> str:
    """Mask the secrets in another program's message: variables, the parts of URLs, and the texts in `also`.

    A variable's value is replaced by its reference. Parts of it count too, such as a URL's host.
    """
    literals = [*also, *(part for setting in settings for part in url_parts(setting.value))]
    masks = {spelling: MASK for text in literals for spelling in spellings(text)} | {
        part: reference
        for setting in settings
        for reference, value in setting.secrets
        for spelling in (value, *spellings(value))
        for part in (spelling, *_WORD.findall(spelling))
    }
    longest_first = "|".join(map(re.escape, sorted(masks, key=len, reverse=True)))
    return re.sub(longest_first, lambda part: masks[part[0]], message) if masks else message


def spellings(secret: str) -> set[str]:
    """The ways in which a program may echo a secret. One that is very short has none, as it would match anywhere.

    Each line counts by itself, because the log stores a key of several lines as several entries.
    """
    forms = {secret, unquote(secret), unquote_plus(secret)}
    forms.update([line.strip() for form in forms for line in form.splitlines()])
    return {spelling for form in forms if len(form) >= MIN_SECRET_LENGTH for spelling in _escaped_forms(form)}


def _escaped_forms(text: str) -> Iterator[str]:
    import html

    yield from (text, html.escape(text), repr(text)[1:-1])
    for in_url in {quote(text, safe=safe, errors="replace") for safe in ("", "/")}:
        yield from (in_url, in_url.replace("%20", "+"))
    for in_json in {json.dumps(text, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False)}:
        yield from (in_json, in_json.replace("/", r"\/"), in_json.translate(_HTML_SAFE_JSON))


def url_parts(text: str) -> Iterator[str]:
    """Yield each part of a URL that may be a secret by itself. Only a web URL's host is surely not one."""
    if not (url := _URL.fullmatch(text)):
        return
    scheme, login, host, path, query = url.groups(default="")
    if login:
        yield from (login, *login.split(":", 1))
        yield b64encode(unquote(login if ":" in login else f"{login}:").encode(errors="replace")).decode()
    if scheme not in ("http", "https"):
        yield host
    yield from (path, *re.split(r"[/:;=]", path), query)
    yield from (pair.split("=", 1)[-1] for pair in re.split(r"[&#]", query))


def header_parts(value: str) -> list[str]:
    """A header's value, and the secrets in it, as in `Bearer SECRET` or `a=SECRET; b=SECRET`."""
    return [value, *value.split()[-1:], *re.findall(r'="?([^\s;,"]+)', value)]


def named_secrets(value: Any, *, is_secret: bool = False) -> Iterator[str]:
    """Yield the texts in nested data that are under a key with a name like `password` or `token`."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from named_secrets(item, is_secret=is_secret or bool(_SECRET_NAME.search(name)))
    elif isinstance(value, list):
        for item in value:
            yield from named_secrets(item, is_secret=is_secret)
    elif is_secret and isinstance(value, str | int | float) and not isinstance(value, bool):
        yield str(value)


@dataclass(frozen=True)
class ExpandedPath:
    """A path or a glob, which starts at the settings file's folder unless it is absolute."""

    folder: Path
    text: Expanded

    def __str__(self) -> str:
        return self.text.written

    @property
    def value(self) -> Path:
        return Path(self.text.value).expanduser()

    def shown(self, path: str) -> str:
        """Put the `${ENV.NAME}` references back into a matched path, for use in a message or a record."""
        for reference, value in self.text.secrets:
            path = path.replace(value.rstrip("/") or value, reference, 1)
        return os.fsencode(path).decode(errors="replace")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic_core import core_schema

        return core_schema.with_info_after_validator_function(
            lambda text, info: cls(info.context["folder"], expand(str(text))), core_schema.str_schema(min_length=1)
        )


Text = Annotated[Expanded, FromText(expand)]
