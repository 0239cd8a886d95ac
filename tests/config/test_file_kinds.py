from pathlib import Path

import pytest

from tailrace.config.document import Document
from tailrace.config.file_kinds import file_kind


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ("description", "bucket"),
        ("harvest schedule", "bucket"),
        ("outputs streams", "bucket"),
        ("harvest script", "bucket"),
        ("script window", "stream"),
        ("streams", "collection"),
        ("strems schedule fout", "collection"),
        ("streams schedule fout retention", "collection"),
        ("cluster steps", "job"),
        ("use-base", "job"),
    ],
)
def test_one_wrong_key_does_not_change_a_files_kind(keys, kind):
    assert file_kind(Document(Path("a.yaml"), dict.fromkeys(keys.split()))) == kind
