import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tailrace.config.values import parse_day
from tests.support import ROOT, eventually, needs_program

pytestmark = [needs_program("chromium"), pytest.mark.slow]

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def page(browser, stopped):
    """Fails on any error in the page, and on any request for something that the service does not serve."""
    with browser.new_context() as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error.message))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.on("request", lambda request: request.url.startswith(stopped.url) or problems.append(request.url))
        yield page
    assert problems == []


def sign_in(page, caller):
    page.goto(caller.service.url)
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type(caller.token)
    page.keyboard.press("Enter")


def open_tab(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def test_markup_shows_as_text_wherever_it_stands(page, admin):
    script = "const map = (json) => ({mapKey: JSON.parse(json).text}); const checkEmit = (key) => ({key})"
    admin.put(
        "/<b>a",
        description=MARKUP,
        harvest={"name": MARKUP, "script": f"echo '{MARKUP}' >&2"},
        stream={"script": f"{script} // {MARKUP}", "alerts": {"cooldown": "1h"}, "tick": "200ms"},
    )
    admin("POST", "/api/records/<b>a", f'{{"text": "{MARKUP}", "id": 12345678901234567890}}\n{{"{MARKUP}\n')
    sign_in(page, admin)
    expect(page.get_by_role("table")).to_contain_text(MARKUP)
    open_tab(page, "/<b>a")
    for tab, regions in {
        "Activity": ["Open alerts", "Runs", "Live log"],
        "Records": ["Latest records"],
        "Results": ["Latest results"],
        "Rejects": ["Latest rejects"],
        "Document": ["Document"],
        "Playground": ["Input", "Output"],
    }.items():
        open_tab(page, tab)
        if tab == "Playground":
            expect(page.get_by_role("textbox", name="Script")).to_have_value(f"{script} // {MARKUP}")
            page.get_by_role("button", name="Run").click()
        for region in regions:
            expect(page.get_by_role("region", name=region, exact=True)).to_contain_text(MARKUP)
        assert page.locator("main img, main b").count() == 0
    expect(page.get_by_role("region", name="Input")).to_contain_text("12345678901234567890")


def test_an_editor_finds_suspends_resumes_and_plays_with_the_keyboard(page, admin, editor):
    for name in ["/team/access", "/team/orders", "/teammate"]:
        admin.put(name, description="x")
    sign_in(page, editor)
    expect(page.locator("tbody tr")).to_have_count(2)
    page.keyboard.type("/ord")
    expect(page.locator("tbody tr")).to_have_count(1)
    editor.post("/team/orders", {"n": 20})
    page.keyboard.press("Tab")
    expect(page.get_by_role("cell", name="1", exact=True)).to_be_visible()  # the focus outlasts a refresh
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Suspend")).to_be_visible()
    page.keyboard.press("Tab")
    for label, state in [("Resume", "suspended"), ("Suspend", "running")]:
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name=label)).to_be_enabled()
        assert editor.status("/team/orders")["state"] == state
    page.get_by_role("link", name="Playground").press("Enter")
    for script, region, text in [
        ("const enrich = (", page.get_by_role("alert"), "script:1"),
        ("const enrich = (r) => ({twice: r.n * 2})", page.get_by_role("region", name="Output"), '{"twice":40}'),
    ]:
        page.get_by_role("textbox", name="Script").fill(script)
        expect(page.get_by_role("button", name="Run")).to_be_enabled()
        page.keyboard.press("Control+Enter")
        expect(region).to_contain_text(text)
    open_tab(page, "Changes")
    expect(page.get_by_role("row").nth(1)).to_contain_text("everesume/team/orders")


def test_a_failing_bucket_shows_its_cause_until_a_run_from_the_page_succeeds(page, admin, tailrace):
    script = f"test -e {tailrace.folder}/up || {{ echo '{MARKUP}' >&2; exit 3; }}"
    admin.put("/a", poll_frequency="1h", harvest=script)
    sign_in(page, admin)
    expect(page.get_by_role("table")).to_contain_text(MARKUP)
    open_tab(page, "/a")
    expect(page.get_by_text("Failing since")).to_contain_text(MARKUP)
    tailrace.write("up", "")
    page.get_by_role("button", name="Harvest now").click()
    expect(page.get_by_text("running", exact=True)).to_be_visible()
    expect(page.get_by_text("Failing since")).to_have_count(0)


def test_a_viewer_only_looks_and_is_signed_out_when_revoked(page, admin, viewer, tailrace):
    admin.put("/team/a", description="x")
    sign_in(page, viewer)
    open_tab(page, "/team/a")
    expect(page.get_by_role("region", name="Live log")).to_be_visible()
    expect(page.get_by_text("running", exact=True)).to_be_visible()
    assert (
        page.get_by_role("button", name="Suspend").count() == page.get_by_role("link", name="Playground").count() == 0
    )
    tailrace("token", "revoke", "vic")
    expect(page.get_by_role("alert")).to_contain_text("revoked")
    expect(page.get_by_label("Token")).to_be_visible()


def test_the_page_follows_the_theme_and_says_when_the_service_is_gone(page, service, admin):
    sign_in(page, admin)
    expect(page.get_by_text("No buckets yet")).to_be_visible()
    colours = set()
    for scheme in ["light", "dark"]:
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2
    service.stop()
    expect(page.get_by_role("status")).to_contain_text("does not answer")


def test_the_example_raises_its_alert_and_a_collection_shows_each_days_report(page, stopped):
    shutil.copytree(ROOT / "examples/service/buckets", stopped.folder, dirs_exist_ok=True)
    stopped.write(f"{parse_day('yesterday')}.ndjson", '{"n": 1}\n' * 1234)
    streams = "streams: {Hits: {path: '{yyyy}-{mm}-{dd}.ndjson', columns: {n: n}}}"
    stopped.write("hits.yaml", f"schedule: 3am\nfout: out\n{streams}")
    admin = stopped.start().admin
    admin.post("/shop/orders", {"order_id": 1}, {"order_id": 1})
    assert eventually(lambda: admin.records("/shop/orders")) == [{"order_id": 1}]
    sign_in(page, admin)
    expect(page.get_by_text("1 open alert")).to_be_visible()
    open_tab(page, "/web/access")
    expect(page.get_by_role("region", name="Open alerts")).to_contain_text("/checkout")
    open_tab(page, "Collections")
    expect(page.get_by_role("region", name="/hits")).to_contain_text("Hitspublished1,2341,234")
