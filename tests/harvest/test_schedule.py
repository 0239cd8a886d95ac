from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.config.values import parse_timezone
from tailrace.harvest.schedule import parse_schedule

FRIDAY = datetime(2027, 3, 26, 10, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "zone", "due"),
    [
        ("1h30m", "UTC", "03-26 11:30"),
        ("3600", "UTC", "03-26 11:00"),
        ("every day at 03:00", "UTC", "03-27 03:00"),
        ("12am", "UTC", "03-27 00:00"),
        ("Weekdays at 9:30 AM", "UTC", "03-29 09:30"),
        ("mon, thu at noon", "europe/paris", "03-29 10:00"),  # summer time began on the 28th
        ("7am UTC", "Asia/Tokyo", "03-27 07:00"),
        ("*/15 * * * *", "UTC", "03-26 10:15"),
        ("0 4 1 * *", "America/Chicago", "04-01 09:00"),
        ("Monthly", "UTC", "04-01 00:00"),
        ("mon-fri at 9am", "UTC", "03-29 09:00"),
        ("@daily", "UTC", "03-27 00:00"),
        ("@midnight", "UTC", "03-27 00:00"),
        ("@annually", "UTC", "01-01 00:00"),
    ],
)
def test_the_next_poll(text, zone, due):
    assert f"{parse_schedule(text).after(FRIDAY, parse_timezone(zone)):%m-%d %H:%M}" == due


@pytest.mark.parametrize("text", ["0 9 * * fri-sun", "0 9 * * 5-0", "0 9 * * FRI,SAT-SUN", "friday-sunday at 9am"])
def test_a_range_of_days_may_end_on_sunday(text):
    moment = FRIDAY
    days = [f"{(moment := parse_schedule(text).after(moment, UTC)):%a}" for _ in range(4)]
    assert days == ["Sat", "Sun", "Fri", "Sat"]


@pytest.mark.parametrize(("text", "due"), [("30 2 * * *", "11-01 01:30"), ("*/15 * * * *", "10-31 01:15")])
def test_the_next_poll_in_a_repeated_hour_is_not_in_the_past(text, due):
    second_pass = datetime(2027, 10, 31, 1, 10, tzinfo=UTC)
    assert f"{parse_schedule(text).after(second_pass, parse_timezone('Europe/Paris')):%m-%d %H:%M}" == due


@pytest.mark.parametrize("text", ["", "0s", "often", "25:00", "61 * * * *", "0 0 30 2 *", "3am EST", "5 months", "1M"])
def test_what_is_no_schedule_is_refused(text):
    with pytest.raises(ValueError, match=r"schedule|too often"):
        parse_schedule(text)


WORDS = ["every", "day", "at", "mon", "fri", "weekends", "noon", "utc", "am", "pm", "h", "m", "months", "@daily", "L"]
PIECES = [*WORDS, *" ,:*/-#.", " ", " ", "0", "5", "12", "30", "99", "9" * 30, "²", "٣", "1e9"]
CRON_FIELD = st.lists(st.sampled_from([*"*/-,#LW0123", "31", "mon", "feb"]), min_size=1, max_size=3).map("".join)


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
    | st.lists(CRON_FIELD, min_size=5, max_size=5).map(" ".join),
    st.sampled_from([UTC, parse_timezone("Europe/Paris")]),
)
def test_any_text_is_refused_by_name_or_gives_a_later_poll(text, zone):
    try:
        schedule = parse_schedule(text)
    except ValueError as error:
        assert f'"{text}"' in str(error)
    else:
        assert schedule.after(FRIDAY, zone) > FRIDAY
