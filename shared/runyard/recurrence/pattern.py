"""An RFC 2445 rule and the dates that it names.

It is parsed here because dateutil accepts values out of range, and then searches for ever.
"""

import re
from dataclasses import dataclass
from datetime import date, datetime

from dateutil import rrule

from runyard.errors import InvalidInput
from runyard.values import MAX_NAME

HOUR = 3600
DAY = 24 * HOUR
# The seconds in one period of each frequency; for months and years, the fewest.
_UNITS = {
    "SECONDLY": 1,
    "MINUTELY": 60,
    "HOURLY": HOUR,
    "DAILY": DAY,
    "WEEKLY": 7 * DAY,
    "MONTHLY": 28 * DAY,
    "YEARLY": 365 * DAY,
}
_RANGES = {
    "BYSECOND": (0, 59),
    "BYMINUTE": (0, 59),
    "BYHOUR": (0, 23),
    "BYMONTHDAY": (-31, 31),
    "BYYEARDAY": (-366, 366),
    "BYWEEKNO": (-53, 53),
    "BYMONTH": (1, 12),
    "BYSETPOS": (-366, 366),
}
_PARTS = ("FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYDAY", *_RANGES)
_WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")


@dataclass(frozen=True)
class Pattern:
    frequency: str
    interval: int
    count: int | None
    until: datetime | None  # With no zone, it is on the wall clock.
    week_start: int
    weekdays: tuple[rrule.weekday, ...]
    by: dict[str, list[int]]  # The numeric BY parts that were given, each sorted.

    @property
    def unit(self) -> int:
        return _UNITS[self.frequency]


def refusal(problem: str) -> InvalidInput:
    return InvalidInput(f"recurrence: {problem}")


def parse(text: str) -> Pattern:
    parts = _split(text)
    frequency = parts.get("FREQ", "")
    if frequency not in _UNITS:
        raise refusal(f"FREQ must be one of {', '.join(_UNITS)}, as in FREQ=DAILY;INTERVAL=3")
    if "COUNT" in parts and "UNTIL" in parts:
        raise refusal("give COUNT or UNTIL, not both")
    if (week_start := parts.get("WKST", "MO")) not in _WEEKDAYS:
        raise refusal(f"WKST must be one of {', '.join(_WEEKDAYS)}")
    century = 36_525 * DAY // _UNITS[frequency]
    days = parts["BYDAY"].split(",") if "BYDAY" in parts else []
    return Pattern(
        frequency=frequency,
        interval=_number("INTERVAL", parts.get("INTERVAL", "1"), 1, century),
        count=_number("COUNT", parts["COUNT"], 1, 2**31 - 1) if "COUNT" in parts else None,
        until=_until(parts["UNTIL"]) if "UNTIL" in parts else None,
        week_start=_WEEKDAYS.index(week_start),
        weekdays=tuple(_weekday(day, frequency, "BYMONTH" in parts) for day in days),
        by={
            name: sorted({_number(name, item, *limits) for item in parts[name].split(",")})
            for name, limits in _RANGES.items()
            if name in parts
        },
    )


def _split(text: str) -> dict[str, str]:
    if not isinstance(text, str) or len(text) > MAX_NAME:
        raise refusal(f"must be text of at most {MAX_NAME} characters")
    parts: dict[str, str] = {}
    for part in filter(None, text.strip().upper().removeprefix("RRULE:").split(";")):
        name, _, value = (piece.strip() for piece in part.partition("="))
        if name not in _PARTS:
            raise refusal(f"{name!r} is not a part of a rule. The parts are {', '.join(_PARTS)}")
        if name in parts:
            raise refusal(f"{name} is given twice")
        parts[name] = value
    return parts


def _number(name: str, text: str, low: int, high: int) -> int:
    if not re.fullmatch(r" *[+-]?[0-9]+ *", text) or not low <= int(text) <= high:
        raise refusal(f"{name} takes whole numbers from {low} to {high:,}, not {text!r}")
    if low < 0 and int(text) == 0:
        raise refusal(f"{name} cannot be 0: the first is 1 and the last is -1")
    return int(text)


def _weekday(text: str, frequency: str, names_months: bool) -> rrule.weekday:
    position, name = text.strip()[:-2], text.strip()[-2:]
    if name not in _WEEKDAYS:
        raise refusal(f"BYDAY takes days such as MO, 2TU or -1FR, not {text!r}")
    if not position:
        return rrule.weekday(_WEEKDAYS.index(name))
    if frequency not in ("MONTHLY", "YEARLY"):
        raise refusal("a numbered BYDAY needs FREQ=MONTHLY or FREQ=YEARLY")
    weeks = 5 if frequency == "MONTHLY" or names_months else 53
    return rrule.weekday(_WEEKDAYS.index(name), _number("BYDAY", position, -weeks, weeks))


def _until(text: str) -> datetime:
    problem = f"UNTIL must be like 20270131, 20270131T090000 or 20270131T090000Z, not {text!r}"
    if not re.fullmatch(r"[0-9]{8}(T[0-9]{6}Z?)?", text):
        raise refusal(problem)
    try:
        # A date includes the whole of that day.
        return datetime.fromisoformat(text if "T" in text else f"{text}T235959")
    except ValueError:
        raise refusal(problem) from None


def matching_dates(pattern: Pattern, start: datetime, year: int) -> set[date]:
    """The dates of a year that pass the BY parts. The start fills in what they leave unsaid."""
    by, frequency = pattern.by, pattern.frequency
    months, month_days, weekdays = by.get("BYMONTH"), by.get("BYMONTHDAY"), pattern.weekdays
    last_day = 31
    if not (weekdays or by.keys() & {"BYMONTHDAY", "BYYEARDAY", "BYWEEKNO"}):
        if frequency == "WEEKLY":
            weekdays = (rrule.weekday(start.weekday()),)
        elif frequency in ("MONTHLY", "YEARLY") and months:
            month_days = [start.day]
        elif frequency in ("MONTHLY", "YEARLY"):  # The start's day, or the end of a shorter month.
            month_days, last_day = [start.day, -1], start.day
            months = [start.month] if frequency == "YEARLY" else None
    # Given plain and numbered weekdays together, dateutil keeps only the days that are both.
    kinds = [day for day in weekdays if day.n], [day for day in weekdays if not day.n]
    return {
        time.date()
        for kind in list(filter(None, kinds)) or [list(rrule.weekdays)]
        for time in rrule.rrule(
            rrule.YEARLY,
            datetime(year, 1, 1),
            interval=date.max.year,  # One year and no more, even if nothing in it matches.
            wkst=pattern.week_start,
            bymonth=months or (range(1, 13) if frequency == "MONTHLY" else None),
            bymonthday=month_days,
            byyearday=by.get("BYYEARDAY"),
            byweekno=by.get("BYWEEKNO"),
            byweekday=kind,
        )
        if time.day <= last_day
    }
