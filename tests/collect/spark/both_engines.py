"""A site that runs each collection on both engines, and asserts that the results are equal."""

import io
import json
from collections import Counter

import polars as pl

from tests.collect.site import Site


class BothEngines(Site):
    """After `run`, the site's methods read Spark's output."""

    def __init__(self, tailrace, session):
        super().__init__(tailrace)
        self.session = session
        self.is_spread = False

    def spread(self, megabytes):
        """Make a little data take several tasks. Only the order of rows and their parts may then differ."""
        self.session.conf.set("spark.tailrace.partMegabytes", str(megabytes))
        self.is_spread = True

    def run(self, streams=None, catalogues=None, on_progress=lambda progress: None, **options):
        expected = {}
        found = {}

        def keep_in(results):
            return lambda result: results.update({(result.stream, result.day): result})

        super().run(streams, catalogues, **options | {"fout": self.folder / "local", "on_result": keep_in(expected)})
        on_spark = {"master": self.session, "workers": None, "on_result": keep_in(found), "on_progress": on_progress}
        results = super().run(**options | on_spark)
        assert {key: self._described(result) for key, result in found.items()} == {
            key: self._described(result) for key, result in expected.items()
        }
        return results

    def _described(self, result):
        files = files_in(result.folder) if result.status == "published" else {}
        return result.status, result.error, result.warnings, ignoring_parts(files) if self.is_spread else files


def files_in(folder):
    paths = [entry.path for entry in folder.entries()] if hasattr(folder, "entries") else sorted(folder.iterdir())
    return {path.name: path.read_bytes() for path in paths}


def ignoring_parts(files):
    if not files:
        return {}
    manifest = json.loads(files.pop("_manifest.json"))
    rows, headers = Counter(), set()
    for part in manifest.pop("parts"):
        data = files.pop(part["name"])
        lines = pl.read_parquet(io.BytesIO(data)).rows() if manifest["format"] == "parquet" else data.splitlines()
        if manifest["format"] == "csv":
            headers.add(lines.pop(0))
        rows.update(lines)
    for join in manifest["joins"]:
        join["unmatched_samples"] = len(join["unmatched_samples"])
    return manifest, headers, rows, files
