import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.service.access import covers
from tests.service.server import Api, jar
from tests.support import eventually

pytestmark = pytest.mark.usefixtures("shared_service")

ROLES = ["viewer", "editor", "admin"]
DOCUMENT = '{"description": "x"}'

# Every route: the least role that it takes, and a request that succeeds with it.
ROUTES = {
    "GET /healthz": (None, "", None),
    "GET /metrics": ("viewer", "", None),
    "GET /api/me": ("viewer", "", None),
    "GET /api/buckets": ("viewer", "", None),
    "GET /api/libraries": ("viewer", "", None),
    "GET /api/grants": ("viewer", "", None),
    "GET /api/collections": ("viewer", "", None),
    "GET /api/changes": ("viewer", "", None),
    "GET /api/buckets/{name}": ("viewer", "", None),
    "GET /api/status/{name}": ("viewer", "", None),
    "GET /api/records/{name}": ("viewer", "", None),
    "GET /api/alerts/{name}": ("viewer", "", None),
    "GET /api/logs/{name}": ("viewer", "", None),
    "PUT /api/buckets/{name}": ("editor", "", DOCUMENT),
    "POST /api/records/{name}": ("editor", "", "a line"),
    "POST /api/suspend/{name}": ("editor", "", None),
    "POST /api/resume/{name}": ("editor", "", None),
    "POST /api/run/{name}": ("editor", "", None),
    "POST /api/reset/{name}": ("editor", "", None),
    "POST /api/trials/{name}": ("editor", "", DOCUMENT),
    "POST /api/playground/{name}": ("editor", "", "const enrich = (record) => record"),
    "PUT /api/libraries/{name}": ("editor", ".jar", jar(a="")),
    "DELETE /api/records/{name}": ("editor", "", None),
    "DELETE /api/buckets/{name}": ("editor", "", None),
    "POST /api/grants/{name}": ("admin", "?grant=network", None),
    "DELETE /api/grants/{name}": ("admin", "?grant=network", None),
    "POST /api/collections/{name}": ("admin", "", None),
}
NOTHING_TO_RUN = {"POST /api/collections/{name}": [404], "POST /api/run/{name}": [409]}


def test_every_route_has_a_row(admin):
    paths = admin("GET", "/openapi.json")["paths"]
    assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} == set(ROUTES)


@pytest.mark.slow
def test_each_route_admits_its_role_under_its_prefix_and_nobody_else(service, admin):
    callers = {role: service.caller(role, role, "/team") for role in ROLES[:2]} | {"admin": admin}
    outsiders = [Api(service, None), Api(service, "tr_wrong")]
    for route, (least, suffix, body) in ROUTES.items():
        method, path = route.split()
        for name in ["team/b", "teammate", "other/team"] if "{name}" in path else ["team/b"]:
            url = path.format(name=name) + suffix
            for outsider in outsiders:
                assert outsider.request(method, url, body).status == (401 if least else 200), url
            for role, caller in callers.items():
                admin.put(f"/{name}", DOCUMENT)
                may = ROLES.index(role) >= ROLES.index(least or "viewer") and (role == "admin" or name == "team/b")
                allowed = NOTHING_TO_RUN.get(route, [200, 201, 204])
                assert caller.request(method, url, body).status in (allowed if may else [403]), (route, name, role)


def test_only_the_health_check_and_the_page_answer_without_a_token(service):
    outsider = Api(service, None)
    for path in ["/openapi.json", "/docs", "/nothing", "/static/../client.py", "/static/%2e%2e/client.py", "/api"]:
        assert outsider.request("GET", path).status == 401
    page = outsider.request("GET", "/")
    assert page.status == 200 and "default-src 'self'" in page.headers["Content-Security-Policy"]


@pytest.mark.usefixtures("stopped")
def test_lists_hold_only_what_is_under_the_prefix(service, admin, viewer):
    service.write("broken.yaml", "full_name: /team/broken\nharvets: secret")
    for name in ["/team", "/team/a", "/teammate"]:
        admin.put(name, DOCUMENT)
        admin("PUT", f"/api/libraries{name}.x/a.jar", jar(a=""))
        admin("POST", f"/api/grants{name}?grant=network")
    eventually(lambda: admin.status("/broken"))
    assert [each["name"] for each in viewer("GET", "/api/buckets")] == ["/team", "/team/a"]
    assert [each["name"] for each in viewer("GET", "/api/libraries")] == ["/team/a.x/a.jar"]
    assert list(viewer("GET", "/api/grants")) == ["/team", "/team/a"]
    for path in ["/metrics", "/api/changes", "/api/buckets/team/mate"]:
        assert b"teammate" not in viewer.request("GET", path).data


@pytest.mark.parametrize("name", ["team/%2e%2e/other", "team/a/managed_bucket/raw", "team//other", "team/a%00"])
def test_a_name_cannot_lead_out_of_its_prefix(editor, name):
    for method, kind in [("GET", "records"), ("GET", "logs"), ("DELETE", "records"), ("PUT", "libraries")]:
        assert editor.request(method, f"/api/{kind}/{name}").status in (400, 403)


@given(st.lists(st.text("ab", min_size=1), min_size=1), st.lists(st.text("ab", min_size=1), min_size=1))
def test_a_prefix_covers_whole_parts_only(prefix, name):
    assert covers("/" + "/".join(prefix), "/" + "/".join(name)) == (name[: len(prefix)] == prefix)


def test_a_token_is_printed_once_stored_hashed_and_dead_when_revoked(service, tailrace, home):
    token = tailrace("token", "create", "ann", "--role", "editor", "--prefix", "/team/").stdout.removesuffix("\n")
    ann = Api(service, token)
    assert ann("GET", "/api/me") == {"name": "ann", "role": "editor", "prefix": "/team"}
    assert not any(token.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert "ann" in (listed := tailrace("token", "list").stdout) and token not in listed
    ann.put("/team/a", DOCUMENT)
    following = ann.request("GET", "/api/records/team/a?follow=true", preload_content=False)
    tailrace("token", "revoke", "ann")
    ann("GET", "/api/me", status=401)
    assert following.read() == b""
    changes = [(each["by"], each["action"], each["subject"]) for each in service.admin("GET", "/api/changes")]
    assert [change[1:] for change in changes] == [("create token", "ann"), ("add", "/team/a"), ("revoke token", "ann")]
    assert changes[1][0] == "ann"


def test_an_admin_cannot_be_given_a_prefix_that_would_not_hold(tailrace):
    assert "--role editor" in tailrace("token", "create", "a", "--role", "admin", "--prefix", "/t", status=2).stderr


def test_secrets_are_masked_for_all_but_admins(service, admin, editor, viewer):
    admin.put(
        "/team/a",
        harvest={"script": 'echo "using $API_TOKEN" >&2; exit 1 # hunter1', "args": {"API_TOKEN": "hunter2"}},
        stream={"script": "const enrich = (record) => record // hunter3", "params": {"key": "hunter4"}},
        outputs={"webhook": f"{service.url}/hunter5", "headers": {"X-Key": "hunter6"}},
    )
    eventually(lambda: admin.runs("/team/a"))
    admin.post("/team/a", {"a": 1})
    assert all(f"hunter{n}".encode() in admin.request("GET", "/api/buckets/team/a").data for n in range(1, 7))
    for caller in (editor, viewer):
        assert b"using ****" in caller.request("GET", "/api/logs/team/a").data
        for path in ["buckets", "buckets/team/a", "status/team/a", "logs/team/a", "records/team/a:log"]:
            answer = caller.request("GET", f"/api/{path}", headers={"Accept": "application/yaml"})
            assert answer.status == 200 and b"hunter" not in answer.data, path
    editor("POST", "/api/playground/team/a", "const enrich = () => ({params})", status=403)
    admin("DELETE", "/api/buckets/team/a")
    viewer("GET", "/api/logs/team/a", status=404)


def test_a_missing_input_suggests_no_bucket_beyond_the_prefix(admin, editor):
    admin.put("/teammate/merger", DOCUMENT)
    editor.put("/team/a", inputs={"bucket": "/team/merger"})
    eventually(lambda: b"/team/merger" in admin.request("GET", "/api/logs/team/a").data)
    assert all(b"teammate" not in editor.request("GET", f"/api/{kind}/team/a").data for kind in ["logs", "status"])


def test_a_secret_stays_masked_in_the_log_after_the_document_has_dropped_it(admin, viewer):
    args = {"API_TOKEN": 'hunter"1', "DATABASE": "postgres://u:hunter2@db/x"}
    admin.put("/team/a", harvest={"script": 'echo "$API_TOKEN $DATABASE $A2_BUCKET_STR" >&2; exit 1', "args": args})
    eventually(lambda: admin.runs("/team/a"))
    admin.put(
        "/team/a", templates={"name": "hunter3"}, harvest_configs=[{"enabled": False, "config": {"key": "hunter4"}}]
    )
    assert b"postgres://u:****" in viewer.request("GET", "/api/logs/team/a").data
    assert all(
        b"hunter" not in viewer.request("GET", f"/api/{kind}/team/a").data for kind in ["logs", "status", "buckets"]
    )


def test_only_admins_learn_where_the_service_keeps_its_data(admin, viewer, home):
    admin.put("/team/a", inputs={"bucket": "/team/missing"})
    eventually(lambda: str(home) in admin.request("GET", "/api/logs/team/a").data.decode())
    log = viewer.request("GET", "/api/logs/team/a").data.decode()
    assert "$TAILRACE_HOME" in log and str(home) not in log
