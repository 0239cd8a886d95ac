"""The service's own log, and helpers for its background tasks, which must outlive any error."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tailrace.errors import TailraceError

log = logging.getLogger("tailrace")


def describe_error(error: Exception) -> str:
    """Return a message for the user. An unexpected error also gets its traceback logged."""
    if isinstance(error, TailraceError | OSError):
        return str(error)
    log.error("This is a fault in Tailrace:", exc_info=error)
    return f"Tailrace has failed with {error!r}. The service's log has the details."


@contextmanager
def logging_errors(*expected: type[Exception]) -> Iterator[None]:
    """Swallow every error in the block, and log those that are not `expected`."""
    try:
        yield
    except expected:
        pass
    except Exception as error:
        log.error("%s", describe_error(error))


async def wait_for_event(event: asyncio.Event, timeout_s: float) -> None:
    """Return when the event is set or the time is up, whichever comes first."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
