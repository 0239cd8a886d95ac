"""The pages of the manual, and the shell commands that make what a page assumes its reader to have."""

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

TAKEN_FOR_GRANTED = {
    "README.md": """seq -f '192.0.2.1 - - [14/Mar/2026:09:00:%g +0000] "POST / HTTP/1.1" 401 9' 10 29 > access.log""",
    "buckets.md": "echo 'function enrich() {}' > parse.js",
    "collect.md": "cp -r examples/collect-web/* .",
    "launch.md": "touch job.jar; mkdir bin; ln -s $(which true) bin/hadoop; PATH=$PWD/bin:$PATH",
    "stream.md": """echo '{"status":500,"ip":"a","ts":0}' | tee access.jsonl | gzip > access-1.jsonl.gz""",
}
