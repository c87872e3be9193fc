"""A recurrence rule, anchored at a start in a time zone."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from difflib import get_close_matches
from functools import cache
from itertools import islice
from zoneinfo import ZoneInfo, available_timezones

from runyard.errors import InvalidInput
from runyard.recurrence.pattern import DAY, parse, refusal
from runyard.recurrence.timetable import Elapsed, WallClock, date_of, first_day_of
from runyard.values import MAX_NAME

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A margin inside datetime's years, as the search looks at a year's neighbours.
_EARLIEST, _LATEST = first_day_of(4) * DAY, first_day_of(9998) * DAY - 1
_CENTURY = 36_525 * DAY
# How many candidate days one search looks at, which bounds the time that any rule can take.
_PATIENCE = 10_000


class Rule:
    """When a series fires. Raises `InvalidInput` if it is malformed or can never fire."""

    def __init__(self, pattern: str, start: datetime, timezone: str | None = None) -> None:
        parsed, zone = parse(pattern), _zone(timezone)
        begin = _checked_start(start)
        self._timetable = (Elapsed if parsed.unit < DAY else WallClock)(parsed, begin, zone)
        self._end = min(_last_second(parsed.until, zone), _LATEST) if parsed.until else _LATEST
        if self._end < begin:
            raise refusal("UNTIL is before the start, so the rule can never fire")
        first = self._first_between(begin, min(self._end, begin + _CENTURY))
        if first is None:
            limit = "before its UNTIL" if self._end < begin + _CENTURY else "or not for decades"
            raise refusal(f"from this start the rule can never fire, {limit}")
        self._first = first
        if parsed.count:
            self._end = self._nth(parsed.count)

    def after(self, moment: datetime) -> datetime | None:
        """The first time strictly after `moment`, in UTC."""
        time = self._first_between(max(_second("moment", moment) + 1, self._first), self._end)
        return None if time is None else _utc(time)

    def latest(self, moment: datetime) -> datetime | None:
        """The last time at or before `moment`, in UTC."""
        high = min(_second("moment", moment), self._end)
        for midnight, seconds in self._days(self._first, high, direction=-1):
            if seconds:
                return _utc(midnight + seconds.bit_length() - 1)
        return None

    def _first_between(self, low: int, high: int) -> int | None:
        for midnight, seconds in islice(self._days(low, high), _PATIENCE):
            if seconds:
                return midnight + (seconds ^ (seconds - 1)).bit_length() - 1
        return None

    def _nth(self, count: int) -> int:
        """The time at which a COUNT runs out, so that no later call has to count."""
        high = min(self._end, self._first + 5 * _CENTURY)
        for midnight, seconds in islice(self._days(self._first, high), _PATIENCE):
            if (today := seconds.bit_count()) >= count:
                return midnight + bisect_left(
                    range(DAY), count, key=lambda at: (seconds & ((2 << at) - 1)).bit_count()
                )
            count -= today
        raise refusal("this COUNT lasts for decades or more. Leave it out, or use UNTIL")

    def _days(self, low: int, high: int, direction: int = 1) -> Iterator[tuple[int, int]]:
        """Each candidate day's midnight, and its seconds that fire from `low` to `high`."""
        if low > high:
            return
        first, last = low // DAY, high // DAY
        for year in range(date_of(first).year, date_of(last).year + 1)[::direction]:
            days = self._timetable.days(year)
            for day in days[bisect_left(days, first) : bisect_right(days, last)][::direction]:
                seconds = self._timetable.seconds(day)
                if day == first:
                    seconds &= -1 << low % DAY
                if day == last:
                    seconds &= (2 << high % DAY) - 1
                yield day * DAY, seconds


def occurrences(pattern: str, start: datetime, timezone: str | None = None) -> Iterator[datetime]:
    """A rule's times, in `timezone`. A bad rule is refused here and not at the first `next`."""
    rule, zone = Rule(pattern, start, timezone), _zone(timezone)

    def times() -> Iterator[datetime]:
        time = _utc(_EARLIEST - 1)
        while following := rule.after(time):
            time = following
            yield time.astimezone(zone)

    return times()


def default_start(pattern: str, now: datetime, timezone: str | None = None) -> datetime:
    """The start when none was given: `now`, less the units below an hour or minute that is named.

    So FREQ=DAILY;BYHOUR=2 means 02:00:00, whenever it is set.
    """
    named, zone = parse(pattern).by, _zone(timezone)
    start = _utc(_checked_start(now))
    # A second pass is for clocks that move by half an hour, which can skip the top of the hour.
    for _ in range(2):
        wall = start.astimezone(zone)
        if "BYHOUR" in named:
            start -= timedelta(minutes=wall.minute, seconds=wall.second)
        elif "BYMINUTE" in named:
            start -= timedelta(seconds=wall.second)
    return start


def _utc(time: int) -> datetime:
    return _EPOCH + timedelta(seconds=time)


def _second(field: str, moment: datetime) -> int:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise InvalidInput(f"{field}: must be a time with a zone")
    return (moment - _EPOCH) // timedelta(seconds=1)


def _checked_start(start: datetime) -> int:
    if not _EARLIEST <= (time := _second("start", start)) <= _LATEST:
        raise InvalidInput("start: must be in the years 4 to 9997")
    return time


def _last_second(until: datetime, zone: tzinfo) -> int:
    if until.tzinfo:
        return _second("recurrence", until)
    high, low = (_second("recurrence", until.replace(tzinfo=zone, fold=fold)) for fold in (0, 1))
    # The range is empty unless the clock skips this time, which then means the end of the gap.
    gap = range(low, high)
    return min(low, high) + bisect_left(
        gap, until, key=lambda time: datetime.fromtimestamp(time, zone).replace(tzinfo=None)
    )


@cache
def _zone_names() -> frozenset[str]:
    return frozenset(available_timezones() - {"localtime"})  # That one differs between machines.


def _zone(name: str | None) -> tzinfo:
    if name is None:
        return UTC
    if not isinstance(name, str) or len(name) > MAX_NAME:
        raise InvalidInput("timezone: must be a name such as 'Europe/Paris'")
    if name in _zone_names():
        return ZoneInfo(name)
    # People often give the city alone.
    known = {
        spelling.casefold(): zone
        for zone in sorted(_zone_names())
        for spelling in (zone, zone.rpartition("/")[2])
    }
    nearest = dict.fromkeys(repr(known[near]) for near in get_close_matches(name.casefold(), known))
    advice = f"Did you mean {' or '.join(nearest)}?" if nearest else "Use one like 'Europe/Paris'."
    raise InvalidInput(f"timezone: there is no zone {name!r}. {advice}")
