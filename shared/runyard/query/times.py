"""Conditions on days and on spans around now. The calendar is UTC's, whatever the session's is."""

from datetime import UTC, datetime, time, timedelta
from typing import Any

from sqlalchemy import ColumnElement, DateTime, func

from runyard.query.operators import NOW, Moment, Span

_DAY = timedelta(days=1)
_MONTHS = {"month": 1, "year": 12}
_LENGTHS = {
    "minute": timedelta(minutes=1),
    "hour": timedelta(hours=1),
    "day": _DAY,
    "week": 7 * _DAY,
    "month": 30 * _DAY,
    "year": 365 * _DAY,
}
# Well short of where Postgres's times end.
_FARTHEST = 1000 * _LENGTHS["year"]


def on_day(column: ColumnElement[Any], operator: str, moment: datetime) -> ColumnElement[bool]:
    from_start = column >= datetime.combine(moment.date(), time.min, UTC)
    until_end = column <= datetime.combine(moment.date(), time.max, UTC)
    return {"On": from_start & until_end, "OnOrAfter": from_start, "OnOrBefore": until_end}[
        operator
    ]


def within(column: ColumnElement[Any], span: Span, x: int = 0) -> ColumnElement[bool]:
    until_end = column <= func.now() if span.end == NOW else column < _instant(span.end, x)
    return until_end if span.start is None else (column >= _instant(span.start, x)) & until_end


def _instant(moment: Moment, x: int) -> ColumnElement[datetime]:
    if moment == NOW:
        return func.now()
    most = _FARTHEST // _LENGTHS[moment.unit]
    if not 0 <= x <= most:
        raise ValueError(f"the number of {moment.unit}s must be from 0 to {most:,}")
    count = moment.offset + moment.per_x * x
    start = _start_of(moment.anchor)
    if moment.unit in _MONTHS:
        return func.timezone("UTC", start + func.make_interval(0, count * _MONTHS[moment.unit]))
    return func.timezone("UTC", start + count * _LENGTHS[moment.unit])


def _start_of(anchor: str) -> ColumnElement[datetime]:
    """As a UTC clock shows it, with no zone, so that adding days meets no summer time."""
    now = func.timezone("UTC", func.now(), type_=DateTime)
    if anchor == "tomorrow":
        return _start_of("day") + _DAY
    if anchor == "week":  # Dataverse's begins on Sunday, and Postgres's on Monday.
        return func.date_trunc("week", now + _DAY, type_=DateTime) - _DAY
    return func.date_trunc(anchor, now, type_=DateTime)
