import re

import pytest

from docs.make_reference import PAGE, reference
from tests.doc_pages import PAGES
from tests.support import ROOT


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


def test_every_example_file_passes_the_check(tailrace):
    files = [path for suffix in ("yaml", "json", "js") for path in ROOT.glob(f"examples/**/*.{suffix}")]
    assert tailrace("check", *files).stderr.count(": ok\n") == len(files) > 10
