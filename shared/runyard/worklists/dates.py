"""Dates and times as people write them."""

import re
from contextlib import suppress
from datetime import date, datetime, time

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTHS = {
    name[:length]: str(number)
    for number, name in enumerate(_MONTH_NAMES, 1)
    for length in (3, 4, None)
}
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"{_PART}[-/., ]{{1,2}}{_PART}[-/., ]{{1,2}}{_PART}(?:(?:t|,? +)(.+))?",
    re.ASCII,
)
_TIME = re.compile(
    r"(\d{1,2})(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?:([ap])\.?m\.?)? ?(z|utc|gmt|[-+][\d:]{2,5})?",
    re.ASCII,
)


def date_readings(text: str, order: str | None = None) -> dict[str, datetime]:
    """The value in each order of day, month and year that the text allows.

    One that needs no order is under all three. A two-digit year is read only in a given `order`.
    """
    if text[:4].isdigit():
        with suppress(ValueError):
            return dict.fromkeys(("dmy", "mdy", "ymd"), datetime.fromisoformat(text))
    found = _DATE.fullmatch(" ".join(text.lower().split()))
    clock = found and (time_of(found[4]) if found[4] else time())
    if not found or not clock:
        return {}
    parts, readings = found.groups()[:3], {}
    for candidate in ("dmy", "mdy", "ymd"):
        day, month, year = (parts[candidate.index(letter)] for letter in "dmy")
        if len(year) == 2 and candidate == order:
            year = f"{'20' if year < '69' else '19'}{year}"
        if len(year) == 4:
            with suppress(ValueError):
                calendar_day = date(int(year), int(_MONTHS.get(month, month)), int(day))
                readings[candidate] = datetime.combine(calendar_day, clock)
    if readings and (len(parts[0]) == 4 or not "".join(parts).isdigit()):
        return dict.fromkeys(("dmy", "mdy", "ymd"), next(iter(readings.values())))
    return readings


def time_of(text: str) -> time | None:
    if not (found := _TIME.fullmatch(" ".join(text.lower().split()))):
        return None
    hour, rest, half, zone = int(found[1]), found[2], found[3], found[4] or ""
    if half and not 1 <= hour <= 12:
        return None
    if half:
        hour = hour % 12 + 12 * (half == "p")
    with suppress(ValueError):
        return time.fromisoformat(f"{hour:02}{rest}{'Z' if zone.isalpha() else zone}")
    return None
