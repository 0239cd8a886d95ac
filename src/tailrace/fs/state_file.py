"""JSON state with a format version, so that no release misreads what a newer one wrote."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from tailrace.errors import TailraceError
from tailrace.fs.path import AnyPath, writing

T = TypeVar("T")


@dataclass(frozen=True)
class StateFormat(Generic[T]):
    """How one kind of state is stored. Declare it once, beside the struct that holds the state.

    The struct has a field for its version. A document that lacks the field counts as version 1.
    """

    struct: type[T]
    version: int = 1
    """The newest version that this release reads."""
    version_key: str = "format"
    remedy: str = "Restore or remove it."
    """What the user can do about a damaged document."""
    error: type[TailraceError] = TailraceError
    """Raised for a document that is damaged or too new."""

    def decode(self, data: bytes, location: object) -> T:
        """`location` names the document in error messages."""
        try:
            # The version is checked first, because a newer document may not fit the struct.
            fields = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
            version = msgspec.json.decode(fields.get(self.version_key, b"1"), type=int)
            if version > self.version:
                raise self.error(f"{location}: its format version is {version}. Upgrade Tailrace to open it.")
            return msgspec.json.decode(data, type=self.struct)
        except (msgspec.DecodeError, UnicodeDecodeError) as cause:
            raise self.damaged(location, cause) from None

    def read(self, path: AnyPath) -> T | None:
        """Return `None` if the file does not exist."""
        try:
            return self.decode(path.read_bytes(), path)
        except FileNotFoundError:
            return None

    def write(self, path: AnyPath, state: T) -> None:
        """Replace the file durably and atomically."""
        with writing(path) as file:
            file.write(msgspec.json.encode(state))

    def damaged(self, location: object, cause: object) -> TailraceError:
        return self.error(f"{location}: the file is damaged ({cause}). {self.remedy}")
