"""What the analysis must know about Aleph2 scripts. `runtime/aleph2/` implements these names."""

from tailrace.stream.settings import StreamSettings

FIRST_TOPOLOGY_FUNCTIONS = ("check", "splitIP")
STATE_MAP = "_map"
"""The global that holds every key's state as a HashMap."""
STATE_GLOBALS = {STATE_MAP, "mapValueJson"}
MAP_CLASSES = ("HashMap",)


def is_first_topology(settings: StreamSettings) -> bool:
    """Whether the runtime supplies `map` and `update` itself, as Aleph2's `JavaScriptTopology` did."""
    return settings.topology == "JavaScriptTopology"
