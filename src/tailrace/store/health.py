"""How any part of a running bucket says that it is not doing its job. `pipeline.health` keeps what the parts say."""

from collections.abc import Mapping


class PartHealth:
    """The failures of one part of a bucket, such as a script or an output. This base class forgets them.

    Call the methods on the event loop. They never raise or wait, so they also work while the disk is full.
    A `name` tells apart the failures of one part that begin and end separately.
    """

    @property
    def failures(self) -> Mapping[str, str]:
        """The cause of each open failure by its name, including those from before a restart."""
        return {}

    def fail(self, cause: str, name: str = "", *, is_logged: bool = False) -> None:
        """Make the bucket `failing` until `clear`, and tell `on_failure`. A new cause is logged, unless `is_logged`."""

    def clear(self, name: str = "") -> None:
        """Call this on every success, because the failure may date from before a restart."""


NO_HEALTH = PartHealth()
"""For work that belongs to no running bucket."""
