"""The commands and calls that take no log, and so have only one size."""

import sys
import zipfile
from collections.abc import Iterator

from benchmarks.harness import TAILRACE, Bench, Contender, timed
from benchmarks.survey.site import Site, python, tailrace
from benchmarks.survey.stream_cases import ENRICH


def compare_starts(bench: Bench, site: Site) -> None:
    imports = Contender("import duckdb, polars", [sys.executable, "-c", "import duckdb, polars"], target=0.5)
    stream = [TAILRACE, "stream", site.write("script.js", ENRICH), *site.log().files]
    bench.compare("survey: --help", Contender("tailrace", [TAILRACE, "--help"]), imports)
    bench.compare("survey: stream on ten records", Contender("tailrace", stream), imports)


def time_commands(site: Site) -> Iterator[tuple[str, float]]:
    site.bucket(harvest=f"cat {site.log().files[0]}", stream={"script": ENRICH})
    site.write("job.yaml", "{cluster: {bucket: b}, steps: [{command: 'true'}]}")
    zipfile.ZipFile("empty.jar", "w").close()
    for words in [
        *["demo demo", "check b.json", "test b.json", "launch dry-run job.yaml", "launch local job.yaml"],
        *["schema bucket", "completion bash", "token create ops --role viewer", "token list"],
    ]:
        yield words, timed(Contender(words, tailrace(*words.split())))
    for call in [
        "check('b.json')",
        "try_bucket('b.json')",
        "plan_job('job.yaml')",
        "run_job('job.yaml', command='local')",
    ]:
        yield call, timed(Contender(call, python(f"tailrace.{call}")))

    port, token = site.serve()
    env = {"TAILRACE_TOKEN": token, "TAILRACE_SERVER": f"http://127.0.0.1:{port}"}
    for words in ["bucket add b.json", "bucket list", "bucket suspend /b", "library add empty.jar"]:
        yield words, timed(Contender(words, tailrace(*words.split()), env=env))
