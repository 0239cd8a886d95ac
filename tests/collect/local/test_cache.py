import os
import stat

import pytest

from tailrace.collect.local import cache
from tests.collect.site import lines

pytestmark = pytest.mark.usefixtures("shared_worker")

STREAMS = {"S": {"path": "in.json", "columns": {"k": "k"}, "join": {"catalogue": "c", "key": "k"}}}


def catalogue(**rules):
    return {"c": {"path": "c/*.csv", "key": "k", "columns": {"v": rules}}}


def write_catalogue(site, value):
    return site.write("c/a.csv", lines("k,v", "broken", *(f"key{n:010},{value}" for n in range(80_000))))


def run(site, *catalogues, **options):
    """The joined value, and whether it came from the cache."""
    stages = []
    site.run(STREAMS, *catalogues, on_progress=stages.append, **options)
    assert site.manifest("S")["catalogues"][0]["rejected"] == 1
    return site.values("S", "v")[0], any("(cached)" in (stage.summary or "") for stage in stages)


@pytest.fixture
def catalogue_file(site, monkeypatch):
    monkeypatch.setattr(cache, "_MIN_FILE_AGE_NS", 0)
    site.write("in.json", lines({"k": "key0000000007"}))
    return write_catalogue(site, "old")


def test_the_cache_never_serves_a_changed_file_or_definition(site, catalogue_file, home):
    assert [run(site, catalogue()) for _ in range(2)] == [("old", False), ("old", True)]
    assert stat.S_IMODE((home / "collect").stat().st_mode) == 0o700
    assert run(site, catalogue(extract="l.")) == ("ld", False)
    before = catalogue_file.stat()
    write_catalogue(site, "new")
    os.utime(catalogue_file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(site, catalogue()) == ("new", False)
    assert run(site, catalogue()) == ("new", True)
    assert len(list((home / "collect/cache").iterdir())) == 2  # one for each definition


def test_a_damaged_entry_is_read_afresh_and_the_cache_keeps_to_its_size(site, catalogue_file, home):
    run(site, catalogue())
    for path in home.glob("collect/cache/*/*.arrow"):
        path.write_bytes(path.read_bytes().replace(b"old", b"bad"))
    assert [run(site, catalogue()) for _ in range(2)] == [("old", False), ("old", True)]
    run(site, catalogue(extract="l."), cache_size="4MB")
    assert 0 < sum(path.stat().st_size for path in home.glob("collect/cache/*/*")) <= 4 << 20
    run(site, catalogue(), cache_size=0)
    assert list(home.glob("collect/cache/*")) == []


def test_a_catalogue_that_has_only_just_changed_is_not_cached(site, catalogue_file, home, monkeypatch):
    monkeypatch.setattr(cache, "_MIN_FILE_AGE_NS", 86_400 * 10**9)
    assert run(site, catalogue()) == ("old", False)
    assert list(home.glob("collect/cache/*")) == []
