"""The seconds of any one day at which a pattern fires, found without walking from its start.

dateutil picks the days, a year at a time. A set of seconds is an integer with a bit for each,
so a day of a rule that fires every second costs as little as a day of a daily one.
Times are Unix seconds and days are Unix days, in UTC or on the wall clock.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from calendar import isleap
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta, tzinfo
from functools import cache, lru_cache
from itertools import groupby, product
from math import gcd, prod

from runyard.recurrence.pattern import DAY, HOUR, Pattern, matching_dates, refusal

_EPOCH = date(1970, 1, 1)
_MAX_CYCLE_DAYS = 60


def date_of(day: int) -> date:
    return _EPOCH + timedelta(day)


def first_day_of(year: int) -> int:
    return (date(year, 1, 1) - _EPOCH).days


def _bits(positions: Iterable[int]) -> int:
    return sum(1 << position for position in set(positions))


def _combined(fields: Iterable[Sequence[int]]) -> int:
    """Every sum of one value from each field. The sums all differ, so nothing carries."""
    return prod(map(_bits, fields))


def _chosen(positions: list[int], size: int) -> set[int]:
    """The indexes that BYSETPOS picks in a set of this size."""
    return {at - 1 if at > 0 else size + at for at in positions if abs(at) <= size}


class Timetable(ABC):
    def __init__(self, pattern: Pattern, start: int, zone: tzinfo) -> None:
        self.pattern, self.start, self.zone = pattern, start, zone
        self.wall_start = wall = datetime.fromtimestamp(start, zone)
        self._days_by_shape: dict[tuple[int, bool, bool], list[int]] = {}
        self._wall_days = lru_cache(4)(self._find_wall_days)
        self.days = lru_cache(4)(self._find_days)
        # A field shorter than the period adds times to it. Any other filters the periods.
        self.adding: list[list[int]] = []
        self.filtering: list[list[int]] = []
        for name, size, values, initial in (
            ("BYHOUR", HOUR, 24, wall.hour),
            ("BYMINUTE", 60, 60, wall.minute),
            ("BYSECOND", 1, 60, wall.second),
        ):
            if size < pattern.unit:
                self.adding.append([size * n for n in pattern.by.get(name, [initial])])
            else:
                self.filtering.append([size * n for n in pattern.by.get(name, range(values))])

    def seconds(self, day: int) -> int:
        """The seconds of a UTC day at which the pattern fires."""
        found, midnight = 0, day * DAY
        for begin, end in self._steady_spans(midnight, midnight + DAY):
            found |= self._fired(begin, end) << (begin - midnight)
        return found

    @abstractmethod
    def _fired(self, begin: int, end: int) -> int:
        """The seconds that fire in a span with no change of the clock."""

    @abstractmethod
    def _find_wall_days(self, year: int) -> dict[int, int]:
        """The days of a year on the wall clock, each with the seconds that it allows."""

    def _find_days(self, year: int) -> list[int]:
        """The UTC days of a year that may fire: in any zone, within one of a wall-clock day."""
        first, end = first_day_of(year), first_day_of(year + 1)
        wall = [*self._wall_days(year), *(d for d in (first - 1, end) if self._allowed_on(d))]
        return sorted({*range(max(day - 1, first), min(day + 2, end)) for day in wall})

    def _allowed_on(self, day: int) -> int:
        return self._wall_days(date_of(day).year).get(day, 0)

    def _allowed(self, wall: int, length: int) -> int:
        """The allowed seconds in up to a day of the wall clock."""
        day, second = divmod(wall, DAY)
        found = self._allowed_on(day) >> second
        if second + length > DAY:
            found |= self._allowed_on(day + 1) << (DAY - second)
        return found & ((1 << length) - 1) if found.bit_length() > length else found

    def _clock(self, time: int) -> tuple[int, int]:
        """The zone's offset, and whether its clock is repeating itself."""
        wall = datetime.fromtimestamp(time, self.zone)
        return int((wall.utcoffset() or timedelta()).total_seconds()), wall.fold

    def _steady_spans(self, begin: int, end: int) -> Iterator[tuple[int, int]]:
        clock = self._clock(begin)
        if clock == self._clock(end - 1):
            yield begin, end
        else:
            change = begin + bisect_left(
                range(begin, end), True, key=lambda time: self._clock(time) != clock
            )
            yield begin, change
            yield from self._steady_spans(change, end)

    def _matching_days(self, year: int) -> list[int]:
        """The days of a year that pass the BY parts, whatever the interval."""
        first = first_day_of(year)
        shape = first % 7, isleap(year), isleap(year - 1)  # Years of one shape have the same days.
        if shape not in self._days_by_shape:
            dates = matching_dates(self.pattern, self.wall_start, year)
            self._days_by_shape[shape] = sorted((day - _EPOCH).days - first for day in dates)
        return [first + day for day in self._days_by_shape[shape]]

    def _period_times(self) -> list[int]:
        return list(map(sum, product(*self.adding)))

    def _beat(self) -> int:
        """The seconds that fire within a period of a day or less."""
        if positions := self.pattern.by.get("BYSETPOS"):
            times = self._period_times()
            return _bits(times[index] for index in _chosen(positions, len(times)))
        return _combined(self.adding)


class WallClock(Timetable):
    """A daily or longer pattern, which keeps its time of day."""

    def __init__(self, pattern: Pattern, start: int, zone: tzinfo) -> None:
        super().__init__(pattern, start, zone)
        self._first_period = self._period((self.wall_start.date() - _EPOCH).days)
        self._positions = pattern.by.get("BYSETPOS", []) if pattern.unit > DAY else []
        self._times = self._period_times() if self._positions else []
        self._every_day = 0 if self._positions else self._beat()
        self._picks = cache(self._find_picks)

    def _fired(self, begin: int, end: int) -> int:
        offset, repeating = self._clock(begin)
        found = self._allowed(begin + offset, end - begin)
        if repeating:  # These times have fired already, unless the series starts at one.
            return found & 1 << (self.start - begin) if begin <= self.start < end else 0
        gap = offset - self._clock(begin - 1)[0]
        return found | 1 if gap > 0 and self._allowed(begin + offset - gap, gap) else found

    def _find_wall_days(self, year: int) -> dict[int, int]:
        days = self._matching_days(year)
        if self._positions and self.pattern.frequency == "WEEKLY":  # Weeks straddle the new year.
            days = self._matching_days(year - 1)[-6:] + days
            days += self._matching_days(year + 1)[:6] if year < date.max.year else []
        if (interval := self.pattern.interval) > 1:
            days = [day for day in days if (self._period(day) - self._first_period) % interval == 0]
        if not self._positions:
            return dict.fromkeys(days if self._every_day else (), self._every_day)
        periods = (list(group) for _, group in groupby(days, self._period))
        picked = {days[n]: found for days in periods for n, found in self._picks(len(days)).items()}
        return {day: found for day, found in picked.items() if date_of(day).year == year}

    def _find_picks(self, days: int) -> dict[int, int]:
        """What BYSETPOS picks in a period with this many days: the seconds on each nth day."""
        picks: dict[int, int] = {}
        for index in _chosen(self._positions, days * len(self._times)):
            day, time = divmod(index, len(self._times))
            picks[day] = picks.get(day, 0) | 1 << self._times[time]
        return picks

    def _period(self, day: int) -> int:
        if self.pattern.frequency == "DAILY":
            return day
        if self.pattern.frequency == "WEEKLY":
            return (day + _EPOCH.weekday() - self.pattern.week_start) // 7
        on = date_of(day)
        return on.year if self.pattern.frequency == "YEARLY" else on.year * 12 + on.month


class Elapsed(Timetable):
    """An hourly or shorter pattern: an even beat, of which the wall clock lets some through."""

    def __init__(self, pattern: Pattern, start: int, zone: tzinfo) -> None:
        super().__init__(pattern, start, zone)
        self._step = step = pattern.unit * pattern.interval
        self._origin = start - (start + self._clock(start)[0]) % pattern.unit
        self._every_day = _combined([*self.filtering, range(pattern.unit)])
        date_parts = pattern.by.keys() - {"BYHOUR", "BYMINUTE", "BYSECOND", "BYSETPOS"}
        filtered = pattern.weekdays or date_parts or self._every_day.bit_count() < DAY
        # Such a rule can be silent for centuries, which no quick search can tell from for ever.
        if filtered and step // gcd(step, DAY) > _MAX_CYCLE_DAYS:
            raise refusal(
                f"this INTERVAL takes over {_MAX_CYCLE_DAYS} days to return to the same time of"
                " day, so BY parts cannot filter it. Use a rounder INTERVAL"
            )
        self._one_beat = self._beats = self._beat()
        while step < DAY:
            self._beats |= self._beats << step
            step *= 2

    def _fired(self, begin: int, end: int) -> int:
        phase = (begin - self._origin) % self._step
        beats = self._one_beat >> phase
        if self._step - phase < DAY:
            beats |= self._beats << (self._step - phase)
        return beats & self._allowed(begin + self._clock(begin)[0], end - begin)

    def _find_wall_days(self, year: int) -> dict[int, int]:
        return dict.fromkeys(self._matching_days(year) if self._one_beat else (), self._every_day)

    def _find_days(self, year: int) -> list[int]:
        """Leave out the days that a long step passes over."""
        reach, days = DAY + self.pattern.unit, super()._find_days(year)
        return [day for day in days if ((day + 1) * DAY - self._origin) % self._step < reach]
