"""Recurrence rules: by example, and against dateutil's plain iteration."""

from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from dateutil.rrule import rrulestr
from hypothesis import given, settings
from hypothesis import strategies as st

from runyard.errors import InvalidInput
from runyard.recurrence.rule import Rule, default_start, occurrences

# In 2027 its clocks go forward at 07:00Z on 14 March, and back at 06:00Z on 7 November.
NEW_YORK = "America/New_York"
MONDAY = datetime(2027, 1, 4, 9, tzinfo=UTC)
INSTANT = timedelta(microseconds=1)


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def first(count, *rule):
    return [time.astimezone(UTC) for time in islice(occurrences(*rule), count)]


@pytest.mark.parametrize(
    ("pattern", "start", "following"),
    [
        ("FREQ=DAILY;INTERVAL=3;", "2027-01-04", "2027-01-07 2027-01-10"),
        (" rrule: freq = Weekly; byday=mo, fr; ", "2027-01-04", "2027-01-08 2027-01-11"),
        ("FREQ=MONTHLY", "2027-01-31", "2027-02-28 2027-03-31 2027-04-30"),
        ("FREQ=MONTHLY;INTERVAL=2", "2027-12-30", "2028-02-29 2028-04-30 2028-06-30 2028-08-30"),
        ("FREQ=MONTHLY;BYMONTHDAY=31", "2027-01-31", "2027-03-31 2027-05-31"),
        ("FREQ=YEARLY;INTERVAL=2", "2028-02-29", "2030-02-28 2032-02-29"),
        ("FREQ=MONTHLY;BYDAY=1MO,FR", "2027-01-29", "2027-02-01 2027-02-05"),
        ("FREQ=DAILY;BYMONTH=2;BYMONTHDAY=29;BYDAY=MO", "2072-02-29", "2112-02-29"),
        ("FREQ=HOURLY;INTERVAL=240000", "2027-01-04", "2054-05-22"),
    ],
)
def test_dates(pattern, start, following):
    expected = [utc(day) for day in [start, *following.split()]]
    assert first(len(expected), pattern, utc(start) + INSTANT) == expected


@pytest.mark.parametrize(
    ("pattern", "zone", "times"),
    [
        ("FREQ=DAILY", NEW_YORK, "03-13T17:00 03-14T16:00"),
        ("FREQ=DAILY", None, "03-13T17:00 03-14T17:00"),
        ("FREQ=DAILY", NEW_YORK, "03-13T07:30 03-14T07:00 03-15T06:30"),
        ("FREQ=DAILY;BYHOUR=2,3;BYMINUTE=0,30", NEW_YORK, "03-13T08:30 03-14T07:00 03-14T07:30"),
        ("FREQ=DAILY", NEW_YORK, "11-06T05:30 11-07T05:30 11-08T06:30"),
        ("FREQ=DAILY", NEW_YORK, "11-07T06:30 11-08T06:30"),
        ("FREQ=DAILY", "America/Nuuk", "03-27T01:30 03-28T01:00 03-29T00:30"),
        ("FREQ=DAILY", "Australia/Lord_Howe", "10-01T15:45 10-02T15:30 10-03T15:15"),
        ("FREQ=HOURLY", NEW_YORK, "11-07T05:30 11-07T06:30 11-07T07:30"),
        ("FREQ=HOURLY;INTERVAL=24", NEW_YORK, "03-13T17:00 03-14T17:00"),
        ("FREQ=HOURLY;BYHOUR=1", NEW_YORK, "11-07T05:30 11-07T06:30 11-08T06:30"),
        ("FREQ=HOURLY;BYHOUR=2", NEW_YORK, "03-13T07:30 03-15T06:30"),
        ("FREQ=HOURLY;BYMINUTE=0;BYDAY=MO", "Asia/Kolkata", "01-04T17:30 01-10T18:30"),
    ],
)
def test_time_zones(pattern, zone, times):
    expected = [utc(f"2027-{time}") for time in times.split()]
    assert first(len(expected), pattern, expected[0], zone) == expected
    counted = f"{pattern};COUNT={len(expected)}"
    assert first(10, counted, expected[0], zone) == expected


def test_occurrences_are_in_the_zone():
    assert next(occurrences("FREQ=DAILY", MONDAY, NEW_YORK)).tzinfo == ZoneInfo(NEW_YORK)


@pytest.mark.parametrize(
    ("until", "last"),
    [
        ("20270106", "2027-01-07T04:30"),
        ("20270106T120000", "2027-01-06T17:00"),
        ("20270106T120000Z", "2027-01-06T12:00"),
        ("20270314T023000", "2027-03-14T07:00"),
        ("99991231", "2030-01-01"),
    ],
)
def test_until(until, last):
    rule = Rule(f"FREQ=MINUTELY;INTERVAL=30;UNTIL={until}", MONDAY, NEW_YORK)
    assert rule.latest(utc("2030-01-01")) == utc(last)


def test_a_start_long_ago():
    rule = Rule("FREQ=SECONDLY;INTERVAL=2", utc("1927-01-01T00:00:01"))
    assert rule.after(MONDAY) == MONDAY + timedelta(seconds=1)
    assert rule.latest(MONDAY) == MONDAY - timedelta(seconds=1)


def test_the_ends_of_time():
    rule = Rule("FREQ=WEEKLY;BYDAY=MO,FR;BYSETPOS=1", MONDAY, NEW_YORK)
    earliest, latest = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
    assert (rule.latest(earliest), rule.after(earliest), rule.after(latest)) == (None, MONDAY, None)
    assert rule.latest(latest).year == 9997


@pytest.mark.parametrize(
    ("pattern", "problem"),
    [
        ("", "FREQ"),
        ("every day", "not a part"),
        ("FREQ=DAILY" + ";" * 250, "256"),
        ("FREQ=DAILY;FREQ=WEEKLY", "twice"),
        ("FREQ=DAILY;COUNT=0", "COUNT"),
        ("FREQ=DAILY;INTERVAL=0", "INTERVAL"),
        ("FREQ=DAILY;BYHOUR=24", "BYHOUR"),
        ("FREQ=DAILY;BYHOUR=\0", "BYHOUR"),
        ("FREQ=DAILY;BYMONTHDAY=0", "BYMONTHDAY"),
        ("FREQ=WEEKLY;BYDAY=2MO", "BYDAY"),
        ("FREQ=MONTHLY;BYDAY=6MO", "BYDAY"),
        ("FREQ=DAILY;UNTIL=20270230", "UNTIL"),
        ("FREQ=DAILY;UNTIL=20280101;COUNT=2", "not both"),
        ("FREQ=DAILY;UNTIL=20270103", "never"),
        ("FREQ=DAILY;BYDAY=FR;UNTIL=20270105", "never"),
        ("FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30", "never"),
        ("FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=30", "never"),
        ("FREQ=SECONDLY;INTERVAL=2;BYSECOND=1", "never"),
        ("FREQ=SECONDLY;BYSETPOS=2", "never"),
        ("FREQ=WEEKLY;BYDAY=MO,TU;BYSETPOS=3", "never"),
        ("FREQ=DAILY;INTERVAL=7;BYDAY=TU", "never"),
        ("FREQ=DAILY;COUNT=1000000", "use UNTIL"),
        ("FREQ=SECONDLY;INTERVAL=86401;BYHOUR=2", "rounder"),
    ],
)
def test_a_bad_rule_is_refused_at_once(pattern, problem):
    with pytest.raises(InvalidInput, match=f"^recurrence: .*{problem}"):
        occurrences(pattern, MONDAY)


@pytest.mark.parametrize(
    ("start", "zone", "message"),
    [
        (datetime(2027, 1, 4), None, "start: "),
        (datetime.max.replace(tzinfo=UTC), None, "start: "),
        (MONDAY, "America/NewYork", f"timezone: .*{NEW_YORK}"),
        (MONDAY, "paris", "timezone: .*Europe/Paris"),
        (MONDAY, "", "timezone: "),
    ],
)
def test_a_bad_start_or_zone_is_refused(start, zone, message):
    with pytest.raises(InvalidInput, match=f"^{message}"):
        Rule("FREQ=DAILY", start, zone)


@pytest.mark.parametrize(
    ("pattern", "zone", "expected"),
    [
        ("FREQ=DAILY", None, "15:37:12"),
        ("FREQ=HOURLY;BYMINUTE=5", None, "15:37:00"),
        ("FREQ=DAILY;BYHOUR=2", None, "15:00:00"),
        ("FREQ=DAILY;BYHOUR=2", "Asia/Kolkata", "15:30:00"),
        ("FREQ=DAILY;BYHOUR=2", "Australia/Lord_Howe", "14:30:00"),
    ],
)
def test_default_start(pattern, zone, expected):
    assert default_start(pattern, utc("2027-10-02T15:37:12"), zone) == utc(f"2027-10-02T{expected}")


FILTERS = {
    "SECONDLY": ["BYSECOND=0,7,30", "BYMINUTE=0,1,59"],
    "MINUTELY": ["BYSECOND=5,50", "BYHOUR=1,2,23", "BYDAY=SU"],
    "HOURLY": ["BYMINUTE=0,20,40;BYSETPOS=-1", "BYHOUR=1,2;BYMINUTE=5,6", "BYMONTHDAY=-1"],
    "DAILY": ["BYHOUR=1,2,3;BYMINUTE=0,30", "BYMONTH=3,11", "BYHOUR=2,9;BYSETPOS=2"],
    "WEEKLY": ["BYDAY=SU,TU;WKST=SU", "BYDAY=MO,SA,SU;BYSETPOS=-2", "BYMONTH=1"],
    "MONTHLY": ["BYDAY=2SU,-1FR", "BYMONTHDAY=31,-3", "BYDAY=MO,TU;BYHOUR=2,9;BYSETPOS=3,-1"],
    "YEARLY": ["BYWEEKNO=1,53;BYDAY=MO,SU", "BYYEARDAY=-1,60", "BYDAY=20MO", "BYMONTH=3,11"],
}


@st.composite
def patterns(draw):
    frequency = draw(st.sampled_from(list(FILTERS)))
    interval = draw(st.sampled_from([1, 11, 13]))
    return f"FREQ={frequency};INTERVAL={interval};" + draw(
        st.sampled_from(["WKST=MO", *FILTERS[frequency]])
    )


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    pattern=patterns(),
    day=st.sampled_from(["2027-03-13", "2027-11-06", "2026-12-26", "2028-02-26"]),
    seconds=st.integers(0, 2 * 86_400),
    zone=st.sampled_from([None, NEW_YORK, "Australia/Lord_Howe"]),
    fraction=st.floats(0, 0.99),
)
def test_lookups_agree_with_plain_iteration(pattern, day, seconds, zone, fraction):
    start = utc(day) + timedelta(seconds=seconds)
    times = first(12, pattern, start, zone)
    if zone is None:
        assert times == list(islice(rrulestr(pattern, dtstart=start), 12))
    rule = Rule(f"{pattern};COUNT=12", start, zone)
    between = start + (times[-1] - start) * fraction
    for moment in [between, *times, *(time - INSTANT for time in times)]:
        assert rule.after(moment) == min((t for t in times if t > moment), default=None)
        assert rule.latest(moment) == max((t for t in times if t <= moment), default=None)
