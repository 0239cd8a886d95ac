"""The file and notify outputs, `on_failure`, and what all outputs share."""

import asyncio
import json
import resource
import signal

import pytest

from tailrace.clock import DAY_MS, now_ms
from tailrace.connectors import notify
from tailrace.connectors.delivery import OutputDelivery, send_failure
from tailrace.errors import TailraceError
from tailrace.store.change import Change, make_frame
from tests.connectors.support import append, as_lines, drain, numbered
from tests.support import json_lines


def notifications(server):
    return [(sent["title"], sent["message"]) for sent in server.records()]


def test_a_file_gets_each_record_once_however_outputs_are_reordered(make_bucket, tailrace, tmp_path):
    log = tailrace.write("in.log", as_lines(numbered(2)))
    outputs = [{"file": "out/a.jsonl"}, {"file": "out/b.jsonl"}]
    make_bucket(inputs=[{"file": "in.log"}], outputs=outputs[:1]).run_here()
    append(log, as_lines(numbered(1, 2)))
    make_bucket(inputs=[{"file": "in.log"}], outputs=outputs[::-1]).run_here()
    assert [json_lines((tmp_path / output["file"]).read_text()) for output in outputs] == [numbered(3)] * 2


def test_a_torn_last_line_does_not_spoil_the_next_record(make_bucket, tailrace):
    out = tailrace.write("out.jsonl", '{"n"')
    drain(make_bucket(outputs=[{"file": "out.jsonl"}]), numbered(1))
    assert out.read_text() == '{"n"\n{"n": 0}\n'


def test_a_write_that_does_not_fit_leaves_no_part_of_itself(make_bucket, tailrace, quick_retries):
    before = b"x" * (4 << 20) + b"\n"
    out = tailrace.write("out.jsonl", before)
    bucket = make_bucket(outputs=[{"file": "out.jsonl"}])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 12, limits[1]))
    try:
        with pytest.raises(TailraceError, match=r"file out\.jsonl: cannot be written: File too large"):
            drain(bucket, numbered(3))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    drain(bucket)
    assert json_lines(out.read_bytes().removeprefix(before)) == numbered(3)


@pytest.mark.slow
def test_a_file_can_be_standard_output(make_bucket, tailrace):
    tailrace.write("in.log", as_lines(numbered(2)))
    done = make_bucket(inputs=[{"file": "in.log"}], outputs=[{"file": "/dev/stdout"}]).run_once()
    assert json_lines(done.stdout) == numbered(2)


@pytest.mark.slow
def test_standard_output_that_shares_a_file_with_the_log_keeps_every_record(make_bucket, tailrace, tmp_path):
    tailrace.write("in.log", as_lines(numbered(2)))
    bucket = make_bucket(inputs=[{"file": "in.log"}], outputs=[{"file": "/dev/stdout"}])
    with (tmp_path / "all").open("w") as both:
        assert tailrace.start("run", bucket.file, "--once", stdout=both, stderr=both).wait(60) == 0
    assert as_lines(numbered(2)) in (tmp_path / "all").read_text()


def test_replayed_records_are_skipped_and_only_notify_skips_old_records(make_bucket, server, tmp_path):
    bucket = make_bucket(outputs=[{"file": "out.jsonl"}, {"notify": f"json://{server.address}"}])

    async def main():
        async with bucket.opened() as (settings, context):
            for number, age_ms, is_muted in [(0, DAY_MS, False), (1, 0, True), (2, 0, False), (3, 0, True)]:
                frame = make_frame("records", as_lines([{"n": number}]).encode(), 1, now_ms() - age_ms)
                await context.journal.commit(Change([frame], is_muted=is_muted))
            for entry in settings.outputs:
                output = OutputDelivery(entry, "records", context)
                await output.drain()
                assert await context.journal.read(lambda view: view.metadata_value(output.offset_key)) == b"4"  # noqa: B023

    asyncio.run(main())
    assert json_lines((tmp_path / "out.jsonl").read_text()) == [{"n": 0}, {"n": 2}]
    assert notifications(server) == [("/logs", "n: 2")]


def test_a_notification_shows_every_field_by_default(make_bucket, tailrace, server):
    tailrace.write("in.log", '{"ip":"10.0.0.1","id":228930314431312345,"tags":["a"]}\n{}\n')
    make_bucket(inputs=[{"file": "in.log"}], outputs=[{"notify": f"json://{server.address}"}]).run_here()
    assert notifications(server) == [("/logs", 'ip: 10.0.0.1\nid: 228930314431312345\ntags: ["a"]'), ("/logs", "{}")]


def test_a_template_is_filled_once_and_a_records_text_stays_text(make_bucket, server):
    output = {"notify": f"json://{server.address}", "title": "{user}", "template": "{value.count} by {user}, {typo}"}
    record = {"user": "{value.count}\\n\nBcc: al@here.org @everyone", "value": {"count": 5}}
    drain(make_bucket(outputs=[output]), [record])
    user = "{value.count}\\n\nBcc: al@here.org @\u200beveryone"
    assert notifications(server) == [(user.replace("\n", " "), f"5 by {user}, {{typo}}")]


@pytest.mark.parametrize("query", ["", "?format=markdown", "?blocks=yes"])
def test_a_records_text_pages_nobody_in_slack_and_never_blocks_it(
    make_bucket, server, monkeypatch, quick_retries, query
):
    def on_loopback(url, load=notify._load_service):
        service = load(url)
        service.webhook_url = server.url
        service.request_rate_per_sec = 0
        return service

    monkeypatch.setattr(notify, "_load_service", on_loopback)
    server.answer = lambda _: (200, {}, b"ok")
    texts = ["<!channel> <!subteam^S1> !here> <@U1> @U2>", "<http://127.0.0.1|click>", r"<al@CORP\west> <http://a\q>"]
    slack = {"notify": f"slack://T1/B2/c3/{query}", "template": "{a}"}
    drain(make_bucket(outputs=[slack]), [{"a": text} for text in texts])
    assert len(server.accepted) == 3
    assert not any(b"<" in request.body for request in server.accepted), server.accepted


def test_a_service_that_takes_html_gets_a_records_markup_escaped(make_bucket, server):
    drain(make_bucket(outputs=[{"notify": f"json://{server.address}?format=html", "template": "{a}"}]), [{"a": "<b>"}])
    assert notifications(server) == [("/logs", "&lt;b&gt;")]


def test_a_long_record_is_cut_to_what_the_service_takes(make_bucket, server):
    drain(make_bucket(outputs=[{"notify": f"json://{server.address}", "template": "{a}"}]), [{"a": "x" * 100_000}])
    assert notifications(server) == [("/logs", "x" * 32_768)]


def test_a_notification_that_fails_is_kept_and_its_url_is_not_shown(make_bucket, server, quick_retries, monkeypatch):
    monkeypatch.setenv("CHAT", f"json://{server.address}/sesame")
    server.answer = lambda _: 500
    bucket = make_bucket(outputs=[{"notify": "${ENV.CHAT}"}])
    with pytest.raises(TailraceError, match=r"notify \$\{ENV.CHAT\}: .*500") as caught:
        drain(bucket, numbered(1))
    assert "127.0.0.1" not in str([caught.value, bucket.stored("log")])
    server.answer = lambda _: 200
    monkeypatch.setenv("CHAT", f"json://{server.address}/rotated")
    drain(bucket)
    drain(bucket)
    assert notifications(server) == [("/logs", "n: 0")]


def test_a_failed_script_is_told_to_each_kind_of_on_failure(make_bucket, server, tmp_path):
    chat = {"notify": f"json://{server.address}/chat", "template": "{kind} in {bucket}"}
    on_failure = [{"webhook": f"{server.url}/hook"}, chat, {"file": "failures.jsonl"}]
    make_bucket(harvest={"script": "exit 3"}, on_failure=on_failure).run_once(status=1)
    sent = {request.path: json.loads(request.body) for request in server.accepted}
    assert sorted(sent["/hook"]) == ["bucket", "kind", "message", "time"]
    assert sent["/chat"]["message"] == "run in /logs"
    assert json_lines((tmp_path / "failures.jsonl").read_text()) == [sent["/hook"]]


def test_on_failure_gives_up_after_a_few_tries_and_says_so(make_bucket, server, quick_retries):
    server.answer = lambda _: 503
    bucket = make_bucket(on_failure=[{"webhook": server.url}])

    async def main():
        async with bucket.opened() as (settings, context):
            await send_failure(settings.on_failure[0], context, {"message": "x"})

    asyncio.run(main())
    assert len(server.requests) == 5
    assert bucket.messages("log")[-1].endswith("was not told of a failure: the answer was 503 Service Unavailable.")


def test_a_notification_that_is_permanently_refused_is_rejected_and_holds_up_no_other(make_bucket, server):
    server.answer = lambda request: 400 if b"n: 1" in request.body else 200
    bucket = make_bucket(outputs=[{"notify": f"json://{server.address}"}])
    drain(bucket, numbered(3))
    assert notifications(server) == [("/logs", "n: 0"), ("/logs", "n: 2")]
    [reject] = bucket.stored("rejects")
    assert (reject["text"], "error=400" in reject["cause"]) == ('{"n": 1}', True)


def test_a_notification_is_kept_while_one_of_its_targets_is_down_though_another_refuses(
    make_bucket, server, quick_retries
):
    def answer(request):
        if b"down" in request.body:
            raise ConnectionResetError
        return 400

    server.answer = answer
    bucket = make_bucket(outputs=[{"notify": f"ntfy://{server.address}/down/strict?mode=private&image=no"}])
    with pytest.raises(TailraceError, match="The next run goes on from here"):
        drain(bucket, numbered(1))
    assert bucket.stored("rejects") == []
