"""`${ENV.NAME}` in a setting. Only the text as it was written is ever shown."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote, unquote

from tailrace.config.settings import FromText

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler
    from pydantic_core import CoreSchema

_REFERENCE = re.compile(r"\$\{ENV\.([A-Za-z_]\w*)\}")
_MISSPELT_REFERENCE = re.compile(r"\$\{(?!ENV\.[A-Za-z_]\w*\})(?i:env[.:])?(\w*)")
_SECRET_NAME = re.compile(r"secret|token|pass|pwd|key|auth|credential|cookie|dsn|url|uri", re.IGNORECASE)
_WORD = re.compile(r"[\w.%+~-]{4,}")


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
        return _REFERENCE.sub(lambda reference: values[reference[0]], self.written)


def expand(text: str) -> Expanded:
    if misspelt := _MISSPELT_REFERENCE.search(text):
        raise ValueError(f"write an environment variable as ${{ENV.{misspelt[1] or 'NAME'}}}.")
    secrets = []
    for reference in _REFERENCE.finditer(text):
        # A secret that came from a file often has that file's last newline.
        if not (value := os.environ.get(reference[1], "").rstrip("\r\n")):
            raise ValueError(f"the environment variable {reference[1]} is not set, or is empty.")
        secrets.append((reference[0], value))
    return Expanded(text, tuple(secrets))


def hide(message: str, settings: Iterable[Expanded]) -> str:
    """Replace secrets in another program's message by their references. Parts count too, such as a URL's host."""
    references = {
        part: reference
        for setting in settings
        for reference, value in setting.secrets
        for spelling in (value, quote(value, safe=""), unquote(value))
        for part in (spelling, *_WORD.findall(spelling))
    }
    longest_first = "|".join(map(re.escape, sorted(references, key=len, reverse=True)))
    return re.sub(longest_first, lambda part: references[part[0]], message) if references else message


def named_secrets(value: Any, *, is_secret: bool = False) -> Iterator[str]:
    """Yield the texts in nested data that are under a key with a name like `password` or `token`."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from named_secrets(item, is_secret=is_secret or bool(_SECRET_NAME.search(name)))
    elif isinstance(value, list):
        for item in value:
            yield from named_secrets(item, is_secret=is_secret)
    elif is_secret and isinstance(value, str):
        yield value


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
