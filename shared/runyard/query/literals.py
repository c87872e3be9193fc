"""Values from their spelling. Each reader raises `ValueError` with the cause."""

import math
import re
from datetime import UTC, date, datetime
from uuid import UUID

from runyard.query.tree import shown

UNSTORABLE = re.compile("[\0\ud800-\udfff]")

# Python's own readers take more than these, such as `1_000`, `nan` and `2030-W01`.
_INTEGER = re.compile(r"[+-]?\d+", re.ASCII)
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_GUID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", re.ASCII | re.IGNORECASE)
_TIME = re.compile(
    r"\d{4}-\d\d-\d\d(?P<clock>T\d\d:\d\d(:\d\d(\.\d{1,12})?)?(?P<zone>Z|[+-]\d\d:[0-5]\d)?)?",
    re.ASCII | re.IGNORECASE,
)


def read_numeral(text: str) -> int | float | date:
    if _NUMBER.fullmatch(text):
        return read_number(text)
    if _TIME.match(text):
        return read_time(text)
    raise ValueError(f"{shown(text)} is not a number, a date, a time or a GUID")


def read_number(text: str) -> int | float:
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{shown(text)} is not a number")
    if not math.isfinite(float(text)) or len(text) > 400:
        raise ValueError(f"{shown(text)} is out of range")
    return int(text) if _INTEGER.fullmatch(text) else float(text)


def read_boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise ValueError(f"{shown(text)} is not true or false")
    return text.lower() in ("true", "1")


def read_guid(text: str) -> UUID:
    if not _GUID.fullmatch(text):
        raise ValueError(f"{shown(text)} is not a GUID")
    return UUID(text)


def read_time(text: str) -> date:
    """A date, or a time in UTC to the microsecond, which is all that Postgres keeps."""
    found = _TIME.fullmatch(text)
    if not found:
        raise ValueError(f"{shown(text)} is not a time like 2030-01-31 or 2030-01-31T14:05:00Z")
    if found["clock"] and not found["zone"]:
        raise ValueError(f"{shown(text)} has no zone; end it with Z for UTC, or with an offset")
    try:
        if found["clock"]:
            return datetime.fromisoformat(text.upper()).astimezone(UTC)
        return date.fromisoformat(text)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{shown(text)} is not a valid time: {error}") from None
