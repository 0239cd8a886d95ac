"""A script with all that it needs, in a form that can be sent to a worker."""

import re

import msgspec

from tailrace.stream.settings import StreamSettings

FUNCTIONS = ("enrich", "map", "update", "checkEmit", "merge", "fold", "check", "splitIP")
"""What Tailrace calls, if a script defines it. The last two belong to Aleph2's first topology."""

# JavaScript moves digits-only names to the front of an object, and gives some others a meaning of their own.
PLAIN_NAME = re.compile(
    r"(?!(?:\d+|__\w+__|to(?:Locale)?String|toJSON|valueOf|constructor|hasOwnProperty|isPrototypeOf"
    r'|propertyIsEnumerable)$)[^"\\\x00-\x1f]+'
)


class Fields(msgspec.Struct, frozen=True):
    """The only fields of a record that a script can touch."""

    reads: tuple[str, ...] = ()
    adds: tuple[str, ...] = ()
    """Those that it sets. It may read them too."""


class Traits(msgspec.Struct, frozen=True):
    """What is known of a script before it sees a record. The defaults assume nothing."""

    has_enrich: bool = False
    has_map: bool = False
    one_worker_because: str | None = "it has not been examined"
    """Why records must pass through the script one by one, in one process."""
    changes_globals: bool = True
    reads_clock: bool = True
    """Whether it may give another answer to the same question, through the time or chance."""
    is_repeatable: bool = False
    """Whether `update` depends on its arguments alone, so that a state can be made again from its values."""
    provided: frozenset[str] = frozenset()
    """Which of Tailrace's globals it uses."""
    fields: Fields | None = None

    @property
    def single_worker_reason(self) -> str | None:  # TRANSITIONAL: one_worker_because -> single_worker_reason
        return self.one_worker_because

    @property
    def keeps_state(self) -> bool:
        return self.has_map or not self.provided.isdisjoint({"store", "_map"})


class Script(msgspec.Struct, frozen=True):
    source: str
    name: str
    first_line: int
    """Where the source starts in the file called `name`."""
    settings: StreamSettings
    tables: dict[str, bytes]
    """Each table as lines of JSON: an array of its keys, and then the row for each."""
    traits: Traits = Traits()
    key_groups: int | None = None
    """If set, `map` shares its entries among this many kernels, which label their results (`runtime/groups.js`)."""


class DayPartitioning(msgspec.Struct, frozen=True):
    """Asks for both records and results, split by UTC day. Without it, a script gives only one of them, unsplit."""

    time_field: str | None = None
    """The field, which may be dotted, whose day a record is filed under. The default is the day of arrival."""
