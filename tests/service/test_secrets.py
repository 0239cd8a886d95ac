"""One test plants a marker in every secret setting and input, makes each part fail, and reads all that a viewer can."""

import gzip
import json
import os
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from urllib.parse import parse_qsl, urlsplit

import pytest

from tailrace.connectors.secrets import MASK, hide
from tailrace.store.names import STREAMS
from tests.support import eventually, free_port

MARKER = "zq7marker"
SCRIPT = """function enrich(record) {
  console.log(JSON.stringify(record), params.plain);
  if (record.fail === "param") throw new Error(params.api_key + params.plain);
  if (record.fail === "string") throw `bad ${record.password}`;
  if (record.fail === "parse") JSON.parse(record.password);
  delete record.password;
}"""


class EchoingHandler(BaseHTTPRequestHandler):
    """Refuses each request with the status that its path starts with, and quotes each part of it alone."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        url = urlsplit(self.path)
        headers = [self.headers.get(name, "-").split()[-1] for name in ("Authorization", "X-Key")]
        parts = [*url.path.split("/"), *dict(parse_qsl(url.query)).values(), *headers]
        body = " ".join([*parts, self.path, "x" * 20, *parts]).encode()
        self.send_response(int(parts[1]))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def echoing():
    with ThreadingHTTPServer(("127.0.0.1", 0), EchoingHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def secret(name):
    return f"{MARKER}-{name}"


def failing_bucket(echoing):
    def webhook(status):
        url = f"http://ann:{secret('login')}@{echoing}/{status}/{secret('path')}?key={secret('query')}%2B1"
        return {"webhook": url, "headers": {"X-Key": f"Bearer {secret('header')}"}}

    scripts = [
        f"curl -u ann:{secret('line')} (",
        f"{secret('command')} --now",
        f"set -x\nkey={secret('traced')}\nfalse",
        f"#!/usr/bin/env python3\nopen('/no/file', {secret('source')!r}[:0])",
        'echo "$PLAIN $API_TOKEN $A2_BUCKET_STR" >&2; exit 1',
        f"#!/usr/bin/env python3\nint({secret('literal')!r})",
        'echo "$PEM_KEY" >&2; exit 1',
    ]
    args = {"PLAIN": secret("arg"), "API_TOKEN": secret("token"), "PEM_KEY": f"{secret(1)}\n{secret(2)}\n"}
    options = {"sasl.password": secret("kafka")}
    return {
        "harvest": [{"script": script, "args": args, "watchdog_enabled": False} for script in scripts],
        "redact": {"pattern": f"{secret('pattern')}x", "with": secret("with")},
        "inputs": [{"file": "${ENV.LOGS}/*.gz"}],
        "stream": {"script": f"{SCRIPT} // {secret('js')}", "params": {"api_key": secret("key"), "plain": secret("p")}},
        "outputs": [
            webhook(404),
            webhook(400),
            {"webhook": f"http://{echoing}/403/${{ENV.HOOK}}"},
            {"notify": f"json://{echoing}/400/{secret('notify')}"},
            {"kafka": {"topic": "t", "brokers": f"127.0.0.1:{free_port()}", "options": options}, "timeout": "1s"},
        ],
        "on_failure": webhook(500),
    }


def replies_to(caller, admin, names):
    """Call every route of the app with every method, for every stream of every name."""
    addresses = [f"{name}{stream}" for name, stream in product(names, ["", *(f":{each}" for each in STREAMS)])]
    for template, methods in admin("GET", "/openapi.json")["paths"].items():
        paths = {template.replace("{name}", address) for address in addresses}
        for path, method, accepted in product(paths, methods, ["application/json", "application/yaml"]):
            if method == "get" or caller.role == "viewer" or "playground" in path:
                body = None if method == "get" else "const enrich = (record) => ({record, params})"
                answer = caller.request(method.upper(), f"{path}?samples=9", body, {"Accept": accepted})
                yield f"{method} {path}", f"{answer.headers} {answer.data.decode()}"


@pytest.mark.slow
def test_no_reply_to_a_viewer_holds_a_secret_or_a_host_path(stopped, echoing, home, tailrace):
    logs = tailrace.write(f"{secret('folder')}/a.gz", gzip.compress(b"cut short")[:-5]).parent
    document = failing_bucket(echoing)
    stopped.write("script.js", document["stream"]["script"])
    stream = {"script_file": "script.js", "params": document["stream"]["params"]}
    stopped.write("file.json", document | {"stream": stream})
    stopped.write("edited.json", {"description": "good"})
    stopped.write("broken.yaml", f"retention: {secret('broken')}")
    stopped.write("in/day.ndjson", f'{{"n": "{secret("row")}"\n')
    streams = {
        "Hits": {"path": "in/day.ndjson", "columns": {"n": "int"}},
        "Lost": {"path": secret("glob"), "columns": {"n": "int"}},
    }
    hook = document["on_failure"]
    stopped.write("daily.json", {"schedule": "1h", "fout": secret("out"), "on_failure": hook, "streams": streams})
    admin = stopped.start(env=os.environ | {"LOGS": str(logs), "HOOK": secret("variable")}).admin
    stopped.write("edited.json", {"retention": secret("edit")})
    admin.put("/sent", document)
    for name in ("/dropped", "/deleted"):
        admin.put(name, stream=document["stream"])

    records = [{"password": secret("input"), "fail": fail} for fail in [None, *["string"] * 9, "param", "parse"]]
    for name in ("/file", "/sent", "/dropped", "/deleted"):
        body = "".join(json.dumps(record) + "\n" for record in records) + f'{{"password": "{secret("half")}'
        admin("POST", f"/api/records{name}", body)
    for name in ("/file", "/sent", "/dropped", "/deleted"):
        eventually(lambda name=name: "commonest cause" in str(admin.records(f"{name}:log")))
    for name, sign in product(("/file", "/sent"), ["404 Not Found", "403 Forbidden", "syntax error", "kafka", "a.gz"]):
        eventually(lambda name=name, sign=sign: sign in str(admin.records(f"{name}:log")))
    eventually(lambda: len(admin.runs("/file")) == len(admin.runs("/sent")) == len(document["harvest"]))
    eventually(lambda: admin.status("/edited")["problem"])
    eventually(lambda: any(day["error"] for each in admin("GET", "/api/collections") for day in each["days"]))
    admin.put("/dropped", description="Its script is gone, but its raw input is still stored.")
    admin("DELETE", "/api/buckets/deleted")

    names = ["file", "sent", "dropped", "deleted", "edited", "broken", "daily"]
    admin.role = "admin"
    seen_by_admin = " ".join(text for route, text in replies_to(admin, admin, names) if "/buckets/" not in route)
    for planted in ["input", "half", "line", "command", "traced", "source", "arg", "key", "edit", "broken", "glob"]:
        assert secret(planted) in seen_by_admin
    forbidden = [MARKER, b64encode(f"ann:{secret('login')}".encode()).decode()[:16], str(home), str(tailrace.folder)]
    for role in ("viewer", "editor"):  # an admin wrote these buckets, so an editor is no more trusted with them
        caller = stopped.caller(role, role)
        caller.role = role
        replies = list(replies_to(caller, admin, names))
        leaks = {
            (route, text[max(at - 80, 0) : at + 40])
            for (route, text), word in product(replies, forbidden)
            if (at := text.find(word)) >= 0
        }
        assert sorted(leaks) == []
        assert caller.records("/file") == [{"fail": None}]
        assert "…/script.js:3: Error: ********" in [reject["cause"] for reject in caller.records("/file:rejects")]
    assert "admins only" in caller.refusal("/copy", inputs={"bucket": "/file:raw"})


def test_without_a_script_a_viewer_reads_raw_input_and_rejects(admin, editor, viewer):
    admin.put("/team/plain", description="No script")
    admin("POST", "/api/records/team/plain", '{"a": 1}\n{"b"')
    assert viewer.records("/team/plain:raw") == [{"a": 1}]
    assert [reject["text"] for reject in viewer.records("/team/plain:rejects")] == ['{"b"']


@pytest.mark.slow
def test_posts_are_redacted_and_editors_read_their_own_raw_input(editor):
    editor.put(
        "/team/a", redact=[{"pattern": r"(a+)+=\S+"}, {"field": "card"}], stream={"script": "function enrich() {}"}
    )
    editor.post("/team/a", {"m": "aa=1 b", "card": 4111})
    assert editor.records("/team/a:raw") == [{"m": "*** b", "card": "***"}]
    editor.put("/team/b", inputs={"bucket": "/team/a:raw"})


@pytest.mark.parametrize(
    "echo",
    [r"ab\/c+d&\u00e9 f", r"ab\/c+d&é f", r"ab/c+d\u0026é f", "ab/c%2Bd%26%C3%A9%20f", "ab%2Fc%2Bd%26%C3%A9+f"],
)
def test_a_secret_is_masked_however_a_server_escapes_it(echo):
    assert hide(f"bad key {echo}.", [], ["ab/c+d&é f"]) == f"bad key {MASK}."


@pytest.mark.slow
def test_a_rule_that_changes_part_of_a_secret_does_not_reveal_the_rest(admin, viewer):
    harvest = {"script": 'echo "$API_TOKEN" >&2; exit 1', "args": {"API_TOKEN": f"{MARKER}-4111"}}
    admin.put("/team/a", harvest=harvest, redact={"pattern": r"\d{4}$"})
    failures = eventually(lambda: viewer.status("/team/a")["failures"])
    assert failures[0]["cause"].endswith(f"Its last message: {MASK}")
