"""A day and a cache that an earlier release stored stay usable. `keep_day.py` wrote the archives."""

import json
import tarfile
from datetime import date

import pytest

from tailrace.collect.publishing import DayFolder
from tests.collect.keep_day import KEPT, collect
from tests.support import json_lines, needs_program

DAY = "out/Web/2017/04/12"

pytestmark = needs_program("bwrap")


@pytest.fixture(params=sorted(path.name for path in KEPT.iterdir()))
def folder(request, tmp_path):
    with tarfile.open(KEPT / request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_a_published_day_opens_and_is_collected_once_more_to_the_same_rows(folder):
    manifest = DayFolder(folder / "out", "Web", date(2017, 4, 12), "days").manifest()
    assert (manifest.read, manifest.written, manifest.rejected) == (3, 2, 1)
    rows = (folder / DAY / "part-00000.csv").read_text()
    outcomes = [collect(folder).stdout.splitlines()[1].split()[2:] for _ in range(2)]
    assert outcomes == [["3", "2", "0", "0", "0", "1", outcome] for outcome in (DAY, "unchanged")]
    assert (folder / DAY / "part-00000.csv").read_text() == rows


def test_a_changed_input_is_collected_again_beside_an_old_cache_entry(folder):
    with (folder / "logs/2017-04-12.json").open("a") as log:
        log.write('{"ip": "8.1", "bytes": 1}\n')
    collect(folder)
    assert (folder / DAY / "part-00000.csv").read_text() == "owner,bytes\nowner7,11\nowner8,1\n"
    [catalogue] = json.loads((folder / DAY / "_manifest.json").read_text())["catalogues"]
    assert (catalogue["read"], catalogue["rejected"]) == (41, 1)
    assert [reject["text"] for reject in json_lines((folder / DAY / "_catalogue_rejects.ndjson").read_text())] == [
        "broken"
    ]
