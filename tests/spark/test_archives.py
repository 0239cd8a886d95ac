from tailrace.spark.archives import archives_for


def test_an_archive_is_built_once_and_includes_dependencies(home):
    first = {path: path.stat().st_mtime_ns for path in archives_for(["xopen"])[1:]}
    assert {path: path.stat().st_mtime_ns for path in archives_for(["xopen"])[1:]} == first
    assert any(path.name.startswith("zlib-ng") for path in first)
