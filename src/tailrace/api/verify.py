"""Checking and repairing a bucket's store."""

from tailrace.store import repair as repairing
from tailrace.store import verification
from tailrace.store.damage import count_of, remedy
from tailrace.store.names import parse_address
from tailrace.store.reading import stored_folder
from tailrace.store.verification import Verification

__all__ = ["Verification", "count_of", "remedy", "verify_bucket"]


def verify_bucket(name: str, *, repair: bool = False) -> Verification:
    """Check every file of a bucket's store, and return the damage that was found.

    With `repair`, also set the damage aside and rebuild what can be rebuilt. That deletes nothing, and needs the bucket
    to be stopped.
    """
    bucket = parse_address(name).bucket
    return (repairing.repair if repair else verification.verify)(bucket, stored_folder(bucket))
