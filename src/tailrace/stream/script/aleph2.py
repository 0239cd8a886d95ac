"""What the analysis must know about Aleph2 scripts. `runtime/aleph2/` implements these names."""

from tailrace.stream.settings import StreamSettings

FIRST_TOPOLOGY_FUNCTIONS = ("check", "splitIP")
STATE_MAP = "_map"
"""The global that holds every key's state as a HashMap."""
STATE_GLOBALS = {STATE_MAP, "mapValueJson"}
OUTPUT_GLOBALS = {STATE_MAP, "com"}
"""The globals through which a script can change state or emit."""
ENTRY_FIELDS = {"mapkey": "mapKey", "mapValueJson": "mapValue"}
"""The older names for the fields that `map` returns."""
MAP_CLASSES = ("HashMap",)


def is_first_topology(settings: StreamSettings) -> bool:
    """Whether the runtime supplies `map` and `update` itself, as Aleph2's `JavaScriptTopology` did."""
    return settings.topology == "JavaScriptTopology"


def late_globals(settings: StreamSettings) -> set[str]:
    """The globals that have a value only while the script's functions run."""
    return {*STATE_GLOBALS, "_ip"} if is_first_topology(settings) else STATE_GLOBALS
