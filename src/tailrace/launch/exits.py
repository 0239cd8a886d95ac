"""The errors that keep Lemur's exit codes."""

from tailrace.errors import InvalidInput, TailraceError


class ValidationFailed(InvalidInput):
    exit_code = 3


class MissingProgram(InvalidInput):
    exit_code = 12


class UnlistedArgument(InvalidInput):
    exit_code = 20


class ProfileIsNoMap(InvalidInput):
    exit_code = 21


class JobEnded(TailraceError):
    """A step, a signal or the definition itself ended the job, and chose the exit code."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code
