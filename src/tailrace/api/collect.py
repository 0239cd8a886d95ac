"""Collecting days of logs into tables."""

from pathlib import Path

from tailrace.collect.job import CMS_COLLECTION, check_collection, run_collection
from tailrace.collect.results import COUNTS, CollectedStream, CollectionFailed, CollectProgress
from tailrace.config.document import read_text

__all__ = [
    "CMS_COLLECTION",
    "COUNTS",
    "CollectProgress",
    "CollectedStream",
    "CollectionFailed",
    "check_collection",
    "collection_text",
    "run_collection",
]


def collection_text(spec: Path | None = None) -> str:
    """The text of a collection file. Without `spec`, the text of the built-in CMS collection."""
    return read_text(spec or CMS_COLLECTION)
