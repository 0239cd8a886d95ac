"""A folder with inputs, a collection file and the tables that come of them."""

import csv
import io
import json

from tailrace.api.collect import CollectionFailed, run_collection
from tests.support import json_lines

DAY = "2017-04-12"


def lines(*records):
    return "".join((record if isinstance(record, str) else json.dumps(record)) + "\n" for record in records)


class Site:
    def __init__(self, tailrace):
        self.tailrace = tailrace
        self.write = tailrace.write
        self.folder = tailrace.folder
        self.spec = self.folder / "collection.yaml"

    def declare(self, streams, **sections):
        self.write(self.spec.name, json.dumps({"streams": streams} | sections, ensure_ascii=False, indent=1))

    def run(self, streams=None, catalogues=None, **options):
        """Each stream's result by its name, whether or not it failed."""
        if streams:
            self.declare(streams, catalogues=catalogues)
        options = {"spec": self.spec, "fout": self.folder / "out", "date": DAY, "workers": 1} | options
        try:
            results = run_collection(**options)
        except CollectionFailed as failure:
            results = failure.results
        return {result.stream: result for result in results}

    def command(self, *flags, **options):
        return self.tailrace("collect", self.spec.name, "--date", DAY, "--fout", "out", *flags, **options)

    def day(self, stream, day=DAY):
        return self.folder / "out" / stream / day.replace("-", "/")

    def parts(self, stream, day=DAY):
        assert (self.day(stream, day) / "_SUCCESS").exists()
        return sorted(self.day(stream, day).glob("part-*"))

    def text(self, stream, day=DAY):
        return "".join(part.read_bytes().decode() for part in self.parts(stream, day))

    def rows(self, stream, day=DAY):
        """The rows of a day that was written as JSON or as CSV."""
        rows = []
        for part in self.parts(stream, day):
            text = part.read_bytes().decode()
            rows += json_lines(text) if part.suffix == ".jsonl" else csv.DictReader(io.StringIO(text, newline=""))
        return rows

    def values(self, stream, column):
        return [row[column] for row in self.rows(stream)]

    def rejects(self, stream):
        path = self.day(stream) / "_rejects.ndjson"
        return json_lines(path.read_text()) if path.exists() else []

    def manifest(self, stream, day=DAY):
        return json.loads((self.day(stream, day) / "_manifest.json").read_text())

    def account(self, stream):
        """The manifest's counts that are not zero."""
        manifest = self.manifest(stream)
        names = ("read", "written", "duplicates", "unmatched", "filtered", "rejected")
        return {name: manifest[name] for name in names if manifest[name]}

    def snapshot(self, stream):
        return {path.name: path.read_bytes() for path in self.day(stream).iterdir()}
