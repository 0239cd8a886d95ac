"""The errors that users see. Each prints as a plain message, never as a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class TailraceError(Exception):
    """The work failed."""

    exit_code = 1


@dataclass(frozen=True, slots=True)
class Problem:
    """One thing that is wrong with a file or, without a file, with the command line."""

    message: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return f"{place}: {self.message}" if place else self.message


class InvalidInput(TailraceError):
    """A file or a flag is wrong, and nothing has started."""

    exit_code = 2

    def __init__(self, *problems: Problem | str) -> None:
        self.problems = [Problem(problem) if isinstance(problem, str) else problem for problem in problems]
        super().__init__(*self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Problems(list[Problem]):
    """Collects the problems that several checks find, so that users see them all at once."""

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Add the problems of an `InvalidInput` that the block raises, and go on."""
        try:
            yield
        except InvalidInput as error:
            self.extend(error.problems)

    def raise_any(self) -> None:
        if self:
            raise InvalidInput(*dict.fromkeys(self))


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, with its leading space; empty when nothing is close."""
    from difflib import get_close_matches

    spellings = {name.lower(): name for name in known}
    close = get_close_matches(word.lower(), spellings, n=1)
    return f' Did you mean "{spellings[close[0]]}"?' if close else ""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wraps the import of an optional library."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InvalidInput(f"{purpose} needs the {extra} extra: pip install 'tailrace[{extra}]'") from error
