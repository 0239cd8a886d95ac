"""What earlier versions stored is resumed with no line lost or repeated. `keep_state.py` wrote the archive."""

import json
import tarfile

import msgspec
import pytest

from tailrace.records.tracking.cursor import Cursor
from tailrace.records.tracking.fingerprint import FileStat
from tests.records.tracking.keep_state import KEPT, append, compress, numbered, read_logs
from tests.support import needs_program


@needs_program("bwrap")
@pytest.mark.parametrize("is_rotated_again", [False, True])
def test_a_format_1_state_resumes_each_file_where_it_was(tmp_path, is_rotated_again):
    with tarfile.open(KEPT / "format-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    logs = tmp_path / "logs"
    append(logs / "half.log", "f\n")
    append(logs / "large.log", "f\n")
    append(logs / "table.csv", 'lines"\n')
    append(logs / "renamed.log.1", numbered("renamed", 102, 103))
    append(logs / "truncated.log", numbered("truncated", 202, 203))
    (tmp_path / "away/away.log.1").rename(logs / "away.log.1")
    if is_rotated_again:
        compress(logs / "renamed.log.1", "renamed.log.2.gz")
        compress(logs / "large.log", "large.log.1.gz")
        (logs / "compressed.log.1.gz").rename(logs / "compressed.log.2.gz")
        (logs / "table.csv").rename(logs / "table.csv.1")

    lines = numbered("away", 100, 102) + "half\nlarge half\n" + numbered("renamed", 102, 103)
    assert read_logs(tmp_path) == [
        *({"message": line} for line in lines.splitlines()),
        {"name": "bob", "note": "two\nlines"},
        {"message": numbered("truncated", 202, 203).strip()},
    ]
    assert json.loads((tmp_path / "state/manifest.json").read_text())["format"] == 2
    assert read_logs(tmp_path) == []


def test_a_buckets_version_1_cursor_still_finds_its_file_and_is_stored_without_its_text(tmp_path):
    content = numbered("secret", 0, 100).encode()
    (path := tmp_path / "app.log").write_bytes(content + b"more\n")
    paths = dict.fromkeys(["name", "origin", "path"], bytes(path))
    trace = {"offset": len(content), "head": content[:1024], "tail": content[-1024:]}
    stored = {"version": 1, "id": "a", "source": "app.log", "inode": path.stat().st_ino, "trace": trace, **paths}

    cursor = Cursor.decode(msgspec.msgpack.encode(stored))

    assert (cursor.offset, b"secret" in cursor.encode()) == (len(content), False)
    assert cursor.is_same_file(FileStat.at(path))
    path.write_bytes(content[:-2] + b"x\n")
    assert not cursor.is_same_file(FileStat.at(path))


def test_a_damaged_cursor_is_reported_with_its_file_and_the_remedy(tailrace):
    tailrace.write("state/manifest.json", '{"format": 2, "progress": {"cursors": {"a": "AAAA"}}}')
    files = tailrace.write("same.js", "function enrich() {}"), tailrace.write("log", "a\n")
    said = tailrace("stream", *files, "--state", "state", status=2).stderr
    assert "manifest.json: the file is damaged" in said
    assert "--reset-state" in said
