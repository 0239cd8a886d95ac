"""Whether a bucket runs on this node."""

from typing import Protocol

from tailrace.bucket.load import Bucket


class Placement(Protocol):
    async def claim(self, bucket: Bucket) -> str | None:
        """Asked before each start, and every few seconds while the answer is a reason not to run here."""

    async def release(self, name: str) -> None:
        """A bucket that was claimed has stopped, and nothing of its scripts is left."""


class SingleNode:
    """Whatever may run here does."""

    async def claim(self, bucket: Bucket) -> str | None:
        return bucket.refusal()

    async def release(self, name: str) -> None:
        pass
