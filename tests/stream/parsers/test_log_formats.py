"""The parsers on the lines of real programs. write_samples.py made samples/, and the other lines are variations."""

import json
import random

import pytest

from tests.stream.parsers.write_samples import AGENT, MESSAGE, REFERRER, SAMPLES, TARGET, USER
from tests.stream.rig import arrived


@pytest.fixture
def parse(rig):
    def call(helper, lines):
        store = rig(
            f"const enrich = (r) => ({{got: parse.{helper}(r.line)}})", [arrived(*({"line": x} for x in lines))]
        )
        assert store.causes == []
        return [record["got"] for record in store.records]

    return call


def sample(*names):
    return [line for name in names for line in (SAMPLES / f"{name}.log").read_text().splitlines()]


def fields(entry, *names):
    return entry and tuple(entry.get(name) for name in names)


def test_every_stock_access_log_gives_the_request(parse):
    entries = parse("accessLog", sample("apache-access", "nginx-access"))
    assert {fields(entry, "ip", "user", "path", "status") for entry in entries} == {("127.0.0.1", USER, TARGET, 401)}
    browser = (REFERRER, AGENT)
    assert [fields(entry, "referrer", "agent", "host", "port", "forwardedFor") for entry in entries] == [
        (*browser, None, None, None),
        (*browser, "www.example.com", 80, None),
        (*browser, None, None, None),
        (None, None, None, None, None),
        (*browser, None, None, None),
        (*browser, None, None, "192.0.2.7"),
    ]


def test_what_stands_before_the_time_gives_the_right_client_or_null(parse):
    clients = {
        "192.0.2.7, 198.51.100.2, 127.0.0.1 - -": ("192.0.2.7", None),
        "192.0.2.7,2001:db8::1 - ann": ("192.0.2.7", "ann"),
        "2001:db8::1 - -": ("2001:db8::1", None),
        "192.0.2.7:51000 - -": ("192.0.2.7", None),
        'crawler.example.com ident ""': ("crawler.example.com", None),
        "example.com 192.0.2.7 - -": ("192.0.2.7", None),
        "example.com:443 ::1 - ann": ("::1", "ann"),
        r"192.0.2.7 - a [b] \"c": ("192.0.2.7", 'a [b] "c'),
        "- - -": (None, None),
        "unix: - -": ("unix:", None),
        "192.0.2.7 198.51.100.2 - -": None,
        "192.0.2.7 - - -": None,
        "Dec 14 13:10:13 web1 nginx: 192.0.2.7 - -": None,
        "web_1 | 192.0.2.7 - -": None,
        "access.log:192.0.2.7 - -": None,
    }
    entries = parse(
        "accessLog", [f'{prefix} [14/Dec/2026:12:16:27 +0200] "GET / HTTP/1.1" 200 9' for prefix in clients]
    )
    assert dict(zip(clients, (fields(entry, "ip", "user") for entry in entries), strict=True)) == clients


def test_the_ssl_request_log_has_no_status(parse):
    [entry] = parse("accessLog", ['[14/Dec/2026:12:16:27 +0200] 192.0.2.7 TLSv1.3 TLS_AES_256 "GET /a HTTP/1.1" 45'])
    assert fields(entry, "ip", "path", "status", "bytes", "tlsVersion") == ("192.0.2.7", "/a", None, 45, "TLSv1.3")


def test_error_logs_give_their_level_and_client(parse):
    others = [
        "[Wed Oct 11 14:32:52 2000] [error] [client 2001:db8::1] denied",
        "[Wed Oct 11 14:32:52.1 2000] [core:crit] [pid 7] (13)Permission denied: [client ::1:5100] AH00529: no",
        '2026/12/14 10:00:00 [warn] 7#7: *1 "/, client: 192.0.2.9, server: " failed, client: ::1, server: a',
        "2026/12/14 10:00:00 [main] 7#7: up",
    ]
    entries = parse("errorLog", [*sample("apache-error", "nginx-error"), *others])
    assert [fields(entry, "level", "module", "ip") for entry in entries] == [
        ("error", "auth_basic", "127.0.0.1"),
        ("error", None, "127.0.0.1"),
        ("error", None, "2001:db8::1"),
        ("crit", "core", "::1"),
        ("warn", None, None),
        None,
    ]
    assert fields(entries[3], "time", "pid", "message") == (
        "2000-10-11T14:32:52.100Z",
        7,
        "(13)Permission denied: AH00529: no",
    )


def test_every_format_of_rsyslog_and_journalctl_gives_the_same_entry(parse):
    entries = parse("syslog", sample("rsyslog", "journald"))
    expected = ("2023-11-01T10:00:00.000Z", "mail1", "postfix/smtpd", 411, MESSAGE)
    assert [fields(entry, "time", "host", "program", "pid", "message") for entry in entries] == [expected] * 12


SYSLOG = {
    "<30>Nov  1 10:00:00 dhcpd: up": (None, "dhcpd", None, "up"),
    "Nov  1 10:00:00 ntpd[411]: up": (None, "ntpd", 411, "up"),
    "<13>Nov  1 10:00:00 2023 fw1 app[9]: up": ("fw1", "app", 9, "up"),
    "<13>Nov 01 2023 10:00:00 fw1 %ASA-6-302013: up": ("fw1", "%ASA-6-302013", None, "up"),
    "<13>Nov  1 10:00:00 UTC 2023 fw1 app: up": ("fw1", "app", None, "up"),
    "Nov  1 10:00:00 WEST app: up": ("WEST", "app", None, "up"),
    "Nov  1 10:00:00 2001:db8::1 (systemd): up": ("2001:db8::1", "(systemd)", None, "up"),
    "Nov  1 10:00:00 gw kernel: [12.3] up: yes": ("gw", "kernel", None, "[12.3] up: yes"),
    "Nov  1 10:00:00 gw last message repeated 2 times": ("gw", None, None, "last message repeated 2 times"),
    "Nov  1 10:00:00 gw http://example.com is down": ("gw", None, None, "http://example.com is down"),
    "2023-11-01 10:00:00 gw app[1]: up": ("gw", "app", 1, "up"),
    '<13>1 2023-11-01T10:00:00Z gw app - - [a b="]"] up': ("gw", "app", None, "up"),
    "Nov  1 10:00:00 mac Google Chrome Helper[12]: up": ("mac", "Google Chrome Helper", 12, "up"),
    "Nov  1 10:00:00 mac launchd[1] (com.apple.x[7]): up": ("mac", "launchd", 1, "(com.apple.x[7]): up"),
    "Nov  1 10:00:00 mac syslogd[1] <Notice>: up": ("mac", "syslogd", 1, "up"),
    "Nov  1 10:00:00 --- last message repeated 1 time ---": (None, None, None, "--- last message repeated 1 time ---"),
    "2023-11-01 03:00:00-07 mac installd[5]: up": ("mac", "installd", 5, "up"),
    "2023-11-01 03:00:00.000000-0700  localhost kernel[0]: (Sandbox) up": ("localhost", "kernel", 0, "(Sandbox) up"),
    "2023-11-01 03:00:00.000000-0700 0x1a2b  Default  0x0  131  0  powerd: up": (
        None,
        "powerd",
        131,
        "up",
    ),
    "2023-11-01 10:00:00.000 Df powerd[131:1a2b] up": (None, "powerd", 131, "up"),
    "2023-11-01 10:00:00,123 INFO main: up": None,
    "2023-11-01 10:00:00 status installed curl": None,
    "2023-11-01T10:00:00Z ERROR: down": None,
    "2023-11-01T10:00:00Z [main] up": None,
    "Wed 2023-11-01 11:00:00 CET gw app[1]: up": None,
    "<999>Nov  1 10:00:00 gw app: up": None,
    "-- Boot 1111 --": None,
}


def test_syslog_gives_the_right_fields_or_null(parse):
    entries = parse("syslog", SYSLOG)
    assert dict(zip(SYSLOG, (fields(e, "host", "program", "pid", "message") for e in entries), strict=True)) == SYSLOG
    assert {entry["time"] for entry in entries if entry} == {"2023-11-01T10:00:00.000Z"}


def test_logfmt_is_read_as_gos_slog_wrote_it(parse):
    line = (
        r'level=INFO ctl="\a\b\f\n\r\t\v\x00\x1b\\" bad="\xff" uni="Zoë\u2028\U000e0001" "a key"=1 comma=x, semi=y; '
        r"""paren=f(x) smile=:) empty="" path=C:\new q=it's g.k="[1 2]" """
    )
    assert list(*map(dict.items, parse("keyValues", [line]))) == [
        *[("level", "INFO"), ("ctl", "\a\b\f\n\r\t\v\x00\x1b\\"), ("bad", r"\xff"), ("uni", "Zoë\u2028\U000e0001")],
        *[("a key", "1"), ("comma", "x,"), ("semi", "y;"), ("paren", "f(x)"), ("smile", ":)"), ("empty", "")],
        *[("path", r"C:\new"), ("q", "it's"), ("g.k", "[1 2]")],
    ]


def test_pairs_in_a_sentence_leave_its_punctuation_out(parse):
    pairs = {
        "(uid=0) [pid=12]": {"uid": "0", "pid": "12"},
        "opened for root(uid=0) by (f=g(x) n=1).": {"uid": "0", "f": "g(x)", "n": "1"},
        "ids[0]=7 names[0].first=kim": {"ids[0]": "7", "names[0].first": "kim"},
        "to=<a@example.com>, relay=mx[192.0.2.7]:25, n=1": {
            "to": "<a@example.com>",
            "relay": "mx[192.0.2.7]:25",
            "n": "1",
        },
        "{a=1, b=2}": {"a": "1", "b": "2"},
        "a=1,b=2;c=x,y dn=cn=a,dc=b": {"a": "1", "b": "2", "c": "x,y", "dn": "cn=a,dc=b"},
        r'dir="C:\Windows\new" msg=' + "'op=PAM res=ok'": {"dir": r"C:\Windows\new", "msg": "op=PAM res=ok"},
        'a=1 msg="cut off b=2': {"a": "1", "msg": None},
    }
    assert dict(zip(pairs, parse("keyValues", pairs), strict=True)) == pairs


def test_any_quoted_value_comes_back(parse):
    rng, characters = random.Random(1), "a =\"'\\,;([)]\n\x00é😀"
    records = [{key: "".join(rng.choices(characters, k=rng.randrange(6))) for key in "abc"} for _ in range(300)]
    lines = [" ".join(f"{key}={json.dumps(value)}" for key, value in record.items()) for record in records]
    assert parse("keyValues", lines) == records
