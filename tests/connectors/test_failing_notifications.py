"""A notification that alone keeps failing is rejected, an outage loses none, and a long one is cut to fit."""

import json
import re
import threading
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

from tailrace.connectors import notify
from tailrace.errors import TailraceError
from tests.connectors.support import as_lines, drain, numbered


class MailServer(ThreadingTCPServer):
    """`answer` gives the reply to the mail about record number n."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _MailHandler)
        self.url = f"mailto://127.0.0.1:{self.server_address[1]}?from=a@example.com&to=b@example.com&format=text"
        self.answer = lambda n: 250
        self.tried, self.accepted = [], []


class _MailHandler(StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            code = 250
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                number = int(re.search(rb"Subject: n(\d+)", b"".join(iter(self.rfile.readline, b".\r\n")))[1])
                self.server.tried.append(number)
                if (code := self.server.answer(number)) == 250:
                    self.server.accepted.append(number)
            self.wfile.write(b"%d so be it\r\n" % code)


@pytest.fixture
def mail(monkeypatch):
    monkeypatch.setattr("socket.getfqdn", lambda *_: "localhost")  # a slow look-up for each mail
    with MailServer() as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def unthrottled(monkeypatch, quick_retries):
    def load(url, load=notify._load_service):
        service = load(url)
        service.request_rate_per_sec = 0
        return service

    monkeypatch.setattr(notify, "_load_service", load)


@pytest.fixture
def bucket(make_bucket, mail, unthrottled):
    return make_bucket(outputs=[{"notify": mail.url, "title": "n{n}"}])


def rejected(bucket):
    return [json.loads(reject["text"])["n"] for reject in bucket.stored("rejects")]


@pytest.mark.parametrize("bad", [[0], [1, 4], [0, 2, 4, 6, 8], [*range(1, 9)]])
@pytest.mark.slow
def test_mails_that_alone_keep_failing_are_rejected_and_the_others_are_sent_once_in_order(bucket, mail, bad):
    mail.answer = lambda n: 554 if n in bad else 250
    drain(bucket, numbered(10))
    assert (mail.accepted, rejected(bucket)) == ([n for n in range(10) if n not in bad], bad)
    assert "The mail server answered 554" in bucket.stored("rejects")[0]["cause"]


@pytest.mark.slow
def test_a_refused_mail_holds_up_no_other_in_a_run(make_bucket, mail, tailrace):
    mail.answer = lambda n: 554 if n == 1 else 250
    tailrace.write("in.log", as_lines(numbered(4)))
    bucket = make_bucket(inputs=[{"file": "in.log"}], outputs=[{"notify": mail.url, "title": "n{n}"}])
    bucket.run_once()
    assert (mail.accepted, rejected(bucket)) == ([0, 2, 3], [1])


@pytest.mark.parametrize("code", [451, 554])
@pytest.mark.slow
def test_a_server_that_refuses_all_mail_loses_none(bucket, mail, code):
    mail.answer = lambda _: code
    with pytest.raises(TailraceError, match=f"answered {code}"):
        drain(bucket, numbered(5))
    mail.answer = lambda _: 250
    drain(bucket)
    assert (mail.accepted, rejected(bucket)) == ([*range(5)], [])


@pytest.mark.parametrize("failures", [2, 3, 5])
@pytest.mark.slow
def test_an_outage_that_ends_at_any_try_loses_and_repeats_nothing(bucket, mail, failures):
    mail.answer = lambda _: 554 if len(mail.tried) <= failures else 250
    drain(bucket, numbered(4))
    assert (sorted(mail.accepted), rejected(bucket)) == ([*range(4)], [])


@pytest.mark.parametrize("accepted_try", [3, 6, 9])  # the 7th is the last mail's first, and nothing follows it
@pytest.mark.slow
def test_a_server_that_is_up_for_only_one_mail_loses_none(bucket, mail, accepted_try):
    mail.answer = lambda _: 250 if len(mail.tried) == accepted_try else 554
    with pytest.raises(TailraceError):
        drain(bucket, numbered(6))
    mail.answer = lambda _: 250
    drain(bucket)
    assert (sorted(mail.accepted), rejected(bucket)) == ([*range(6)], [])


@pytest.mark.slow
def test_a_server_that_asks_for_a_pause_is_sent_nothing_out_of_turn(bucket, mail):
    mail.answer = lambda _: 250 if len(mail.tried) % 4 == 0 else 450
    drain(bucket, numbered(3))
    assert (mail.tried, rejected(bucket)) == (sorted([0, 1, 2] * 4), [])


def test_a_last_mail_that_fails_is_kept_until_a_later_one_shows_that_the_server_works(bucket, mail):
    mail.answer = lambda n: 554 if n == 0 else 250
    with pytest.raises(TailraceError):
        drain(bucket, numbered(1))
    drain(bucket, numbered(1, 1))
    assert (mail.accepted, rejected(bucket)) == ([1], [0])


@pytest.mark.slow
def test_a_mail_that_went_out_of_turn_is_not_sent_again_by_the_next_run(bucket, mail):
    mail.answer = lambda n: 250 if n == 1 else 451 if mail.accepted else 554
    with pytest.raises(TailraceError):
        drain(bucket, numbered(3))
    mail.answer = lambda _: 250
    drain(bucket)
    assert mail.accepted == [1, 0, 2]


@pytest.mark.parametrize("status", [403, 409, 500])
def test_any_service_can_fail_for_one_notification(make_bucket, server, unthrottled, status):
    server.answer = lambda request: status if b"n: 1" in request.body else 200
    bucket = make_bucket(outputs=[{"notify": f"json://{server.address}"}])
    drain(bucket, numbered(3))
    assert ([sent["message"] for sent in server.records()], rejected(bucket)) == (["n: 0", "n: 2"], [1])


@pytest.mark.parametrize("title", ["Disk full", "t" * 5000])
@pytest.mark.parametrize("text", ["x" * 1995, "*_<&" * 2000])
def test_a_title_counts_towards_discords_limit(make_bucket, server, monkeypatch, title, text):
    def on_loopback(url, load=notify._load_service):
        service = load(url)
        service.notify_url = server.url
        return service

    monkeypatch.setattr(notify, "_load_service", on_loopback)
    drain(make_bucket(outputs=[{"notify": "discord://1/a", "title": title, "template": "{a}"}]), [{"a": text}])
    [sent] = server.records()
    assert 1900 < len(sent["content"]) <= 2000
    assert sent["content"].startswith(title[:9])
