from datetime import date, timedelta

import pytest

from tailrace.config.values import parse_day
from tailrace.service.collections.settings import days_to_collect
from tests.support import eventually, json_lines

STREAMS = "streams:\n  Hits: {path: 'logs/{yyyy}-{mm}-{dd}.ndjson', columns: {n: {type: int}}}\n"


def days_ago(count):
    return parse_day("today") - timedelta(days=count)


def rows_written(admin):
    collections = admin("GET", "/api/collections")
    return {each["day"]: each["written"] for collection in collections for each in collection["days"]}


@pytest.mark.slow
def test_missed_days_are_caught_up_changed_ones_redone_and_failures_reported(stopped):
    days = [days_ago(count) for count in (3, 2, 1)]
    for day in days[:2]:
        stopped.write(f"logs/{day}.ndjson", '{"n": 1}\n')
    settings = f"schedule: every 1s\nfout: out\nsince: {days[0]}\non_failure: {{file: failures.log}}\n"
    stopped.write("hits.yaml", settings + STREAMS)
    admin = stopped.start().admin
    eventually(lambda: rows_written(admin) == dict(zip(map(str, days), [1, 1, None], strict=True)))
    [failure] = eventually(lambda: (path := stopped.folder / "failures.log").exists() and json_lines(path.read_text()))
    assert failure["kind"] == "collection" and f"Hits {days[2]} failed" in failure["message"]
    shown = stopped.caller("vic", "viewer")("GET", "/api/collections")[0]["days"][0]["error"]
    assert "admins can see" in shown and str(stopped.folder) in admin("GET", "/api/collections")[0]["days"][0]["error"]
    untouched = (stopped.folder / f"out/Hits/{days[0]:%Y/%m/%d}").stat().st_ino

    stopped.write("hits.yaml", settings + STREAMS + "colums: x")
    assert "colums" in eventually(lambda: admin("GET", "/api/collections")[0]["problem"])
    for day in days[1:]:
        stopped.write(f"logs/{day}.ndjson", '{"n": 1}\n{"n": 2}\n')
    eventually(lambda: rows_written(admin) == dict(zip(map(str, days), [1, 2, 2], strict=True)))
    assert (stopped.folder / f"out/Hits/{days[0]:%Y/%m/%d}").stat().st_ino == untouched
    assert len(json_lines((stopped.folder / "failures.log").read_text())) == 1
    assert b"tailrace_collection_failed_days" in admin.request("GET", "/metrics").data
    stopped.stop()


@pytest.mark.slow
def test_the_reports_and_the_schedule_outlast_a_restart(stopped):
    stopped.write(f"logs/{days_ago(1)}.ndjson", '{"n": 1}\n')
    stopped.write("hits.yaml", "schedule: 300 days\nfout: out\n" + STREAMS)
    stopped.write("by-hand.yaml", STREAMS)
    admin = stopped.start().admin
    eventually(lambda: rows_written(admin) and admin("GET", "/api/collections")[0]["state"] == "waiting")
    before = admin("GET", "/api/collections")
    stopped.stop()
    stopped.write(f"logs/{days_ago(1)}.ndjson", '{"n": 1}\n{"n": 2}\n')
    assert stopped.start().admin("GET", "/api/collections") == before and admin("GET", "/api/buckets") == []
    admin("POST", "/api/collections/hits")
    eventually(lambda: list(rows_written(admin).values()) == [2])


def test_a_run_takes_every_missed_day_and_the_recent_ones_again():
    march = [date(2026, 3, day) for day in range(1, 11)]
    taken = days_to_collect(march[0], march[-1], timedelta(days=2), set(march) - {march[3]})
    assert taken == [march[3], *march[-2:]]


@pytest.mark.slow
def test_an_old_day_is_tried_until_each_stream_has_its_table(stopped):
    stopped.write("hits.yaml", f"schedule: every 1s\nfout: out\nsince: {days_ago(2)}\nrecheck: 1d\n{STREAMS}")
    admin = stopped.start().admin
    eventually(lambda: len(rows_written(admin)) == 2)
    stopped.write(f"logs/{days_ago(2)}.ndjson", '{"n": 1}\n')
    eventually(lambda: rows_written(admin)[str(days_ago(2))] == 1)


def test_a_broken_collection_is_listed_as_a_collection_and_only_for_admins(stopped):
    stopped.write("hits.yaml", "schedule: 3am\nfout: out\n" + STREAMS.replace("streams", "strems"))
    admin = stopped.start().admin
    [broken] = admin("GET", "/api/collections")
    assert (broken["name"], broken["state"]) == ("/hits", "invalid") and "strems" in broken["problem"]
    assert admin("GET", "/api/buckets") == [] == stopped.caller("vic", "viewer")("GET", "/api/collections")
    assert b"tailrace_invalid_files 1" in admin.request("GET", "/metrics").data


@pytest.mark.parametrize(
    "text",
    [
        "schedule: 3am\nfout: out\nstreams: {Hits: [}\n",
        "schedule: 3am\nfout: out\nstream: {Hits: {path: logs}}\n",
        '{"schedule": "3am", "fout": "out", "streams": {"Hits": }',
    ],
)
@pytest.mark.slow
def test_a_collection_file_that_cannot_be_parsed_or_has_a_bucket_key_is_still_a_collection(stopped, text):
    stopped.write("hits.json" if text[0] == "{" else "hits.yaml", text)
    admin = stopped.start().admin
    assert [each["state"] for each in admin("GET", "/api/collections")] == ["invalid"]
    assert admin("GET", "/api/buckets") == []


@pytest.mark.slow
def test_a_failed_day_of_any_age_is_reported_until_its_stream_is_gone(stopped):
    def failed():
        [collection] = admin("GET", "/api/collections")
        return [(each["day"], each["stream"]) for each in collection["days"] if each["error"]]

    for count in range(1, 33):
        stopped.write(f"logs/{days_ago(count)}.ndjson", '{"n": 1}\n')
    settings = f"schedule: 300 days\nfout: out\nsince: {days_ago(33)}\n"
    stopped.write("hits.yaml", settings + STREAMS)
    admin = stopped.start().admin
    eventually(lambda: rows_written(admin).get(str(days_ago(1))) and len(rows_written(admin)) > 31)
    assert failed() == [(str(days_ago(33)), "Hits")]
    assert b'tailrace_collection_failed_days{collection="/hits"} 1.0' in admin.request("GET", "/metrics").data
    stopped.write("hits.yaml", settings + STREAMS.replace("Hits", "Visits"))
    eventually(lambda: failed() == [(str(days_ago(33)), "Visits")])
