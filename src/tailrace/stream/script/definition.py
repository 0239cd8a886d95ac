"""A script with its settings, lookup tables and traits, in a form that can be sent to a worker."""

import re

import msgspec

from tailrace.stream.script import aleph2
from tailrace.stream.settings import StreamSettings

FUNCTIONS = ("enrich", "map", "update", "checkEmit", "merge", "fold", *aleph2.FIRST_TOPOLOGY_FUNCTIONS)
"""The functions that Tailrace calls if a script defines them."""

# A field name that is safe to project. JavaScript reorders names of digits, and inherits others from Object.
PLAIN_NAME = re.compile(
    r"(?!(?:\d+|__\w+__|to(?:Locale)?String|toJSON|valueOf|constructor|hasOwnProperty|isPrototypeOf"
    r'|propertyIsEnumerable)$)[^"\\\x00-\x1f]+'
)


class Fields(msgspec.Struct, frozen=True):
    """The only fields of a record that a script can touch."""

    reads: tuple[str, ...] = ()
    adds: tuple[str, ...] = ()
    """The fields that the script sets. It may read them too."""


class Traits(msgspec.Struct, frozen=True):
    """The findings of the static analysis. The defaults are the safe assumptions for an unknown script."""

    has_enrich: bool = False
    has_map: bool = False
    has_check_emit: bool = False
    single_worker_reason: str | None = "it has not been analysed"
    """Why records must pass through the script one by one in one process, or `None` if it can run in parallel."""
    changes_globals: bool = True
    reads_clock: bool = True
    """Whether the script may read the clock or random numbers, and so is not deterministic."""
    is_repeatable: bool = False
    """Whether `update` depends only on its arguments, so that replaying a key's values rebuilds its state."""
    provided: frozenset[str] = frozenset()
    """The Tailrace globals that the script uses, such as `emit`."""
    fields: Fields | None = None
    """The projection for the fast path, or `None` if the script needs whole records."""

    @property
    def keeps_state(self) -> bool:
        return self.has_map or not self.provided.isdisjoint({"store", aleph2.STATE_MAP})


class Script(msgspec.Struct, frozen=True):
    source: str
    name: str
    first_line: int
    """The line on which the source starts in the file called `name`."""
    settings: StreamSettings
    tables: dict[str, bytes]
    """Each table as lines of JSON: an array of its keys, and then the row for each."""
    traits: Traits = Traits()
    key_groups: int | None = None
    """If set, `map` partitions its entries by key among this many kernels (see `runtime/shuffle.js`)."""


class DayPartitioning(msgspec.Struct, frozen=True):
    """Makes a kernel return both records and results, grouped by UTC day.

    Without partitioning, a script with `map` returns only results, and any other script only records.
    """

    time_field: str | None = None
    """The field, possibly dotted, that gives a record's day. The default is the day of arrival."""
