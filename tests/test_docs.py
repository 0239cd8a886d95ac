import re
import subprocess
import sys

import pytest

from docs.make_reference import PAGE, reference
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_reference_is_what_the_code_says():
    assert PAGE.read_text() == reference(), "run docs/make_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)(?:#([^)]+))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_readmes_bucket_raises_its_alert(tailrace):
    line = '192.0.2.1 - - [14/Mar/2026:09:00:{:02} +0000] "POST /login HTTP/1.1" 401 12\n'
    log = tailrace.write("access.log", "".join(map(line.format, range(20))))
    bucket = block("README.md", "yaml").replace("/var/log/nginx/access.log", str(log))
    tailrace("run", tailrace.write("access.yaml", bucket))
    firing = tailrace.records("cat", "/web/access:results")[0]
    assert (firing["status"], firing["details"]) == ("firing", {"ip": "192.0.2.1", "failures": 20})


def test_the_python_pages_example_holds(tmp_path):
    subprocess.run([sys.executable, "-c", block("docs/python.md", "python")], cwd=tmp_path, check=True)


def test_every_example_file_passes_the_check(tailrace):
    files = [path for suffix in ("yaml", "json", "js") for path in ROOT.glob(f"examples/**/*.{suffix}")]
    assert tailrace("check", *files).stderr.count(": ok\n") == len(files) > 10
