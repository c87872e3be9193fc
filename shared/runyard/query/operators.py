"""Every operator that a condition may have, and the spans of time that the relative ones mean."""

from typing import NamedTuple

# Each comparison, and the one that says the same with its sides swapped.
COMPARISONS = {"eq": "eq", "ne": "ne", "gt": "lt", "ge": "le", "lt": "gt", "le": "ge"}
TEXT_MATCHES = ("contains", "startswith", "endswith", "like")
# For keys, which no syntax can ask for: like In, but letter case counts.
EXACTLY = "exactly"
# Each compares with some of the caller's own ids.
CALLERS = {
    "EqualUserId": ("user",),
    "EqualBusinessId": ("business_unit",),
    "EqualUserTeams": ("teams",),
    "EqualUserOrUserTeams": ("user", "teams"),
}
OPPOSITES = {"ne": "eq"} | {
    f"Not{name}": name for name in ("In", "Between", "EqualUserId", "EqualBusinessId")
}


class Moment(NamedTuple):
    """The start of the present `anchor`, moved by `offset` units, plus `per_x` for each of X."""

    anchor: str
    unit: str
    offset: int = 0
    per_x: int = 0


class Span(NamedTuple):
    """From `start` up to `end`, which is left out unless it is now."""

    start: Moment | None
    end: Moment


NOW = Moment("microsecond", "minute")
_UNITS = ("minute", "hour", "day", "week", "month", "year")


def _whole(unit: str, offset: int) -> Span:
    return Span(Moment(unit, unit, offset), Moment(unit, unit, offset + 1))


def _ago(unit: str) -> Moment:
    # Days and longer units count from midnight, and shorter ones from the full hour or minute.
    return Moment(unit if unit in ("minute", "hour") else "day", unit, per_x=-1)


def _ahead(unit: str) -> Moment:
    if unit == "hour":
        return Moment("hour", unit, offset=1, per_x=1)
    return Moment("tomorrow", unit, per_x=1)


_FIXED_SPANS = {
    "Yesterday": _whole("day", -1),
    "Today": _whole("day", 0),
    "Tomorrow": _whole("day", 1),
    "Last7Days": Span(Moment("day", "day", -7), NOW),
    "Next7Days": Span(NOW, Moment("tomorrow", "day", 7)),
    **{
        f"{which}{unit.title()}": _whole(unit, offset)
        for which, offset in (("Last", -1), ("This", 0), ("Next", 1))
        for unit in ("week", "month", "year")
    },
}
_COUNTED_SPANS = {
    **{f"LastX{unit.title()}s": Span(_ago(unit), NOW) for unit in _UNITS[1:]},
    **{f"NextX{unit.title()}s": Span(NOW, _ahead(unit)) for unit in _UNITS[1:]},
    **{f"OlderThanX{unit.title()}s": Span(None, _ago(unit)) for unit in _UNITS},
}
SPANS = _FIXED_SPANS | _COUNTED_SPANS
DAYS = ("On", "OnOrAfter", "OnOrBefore")

# How many values each takes. None is one or more.
NAMED_FUNCTIONS: dict[str, int | None] = {
    **dict.fromkeys(("In", "NotIn"), None),
    **dict.fromkeys(("Between", "NotBetween"), 2),
    **dict.fromkeys((*DAYS, *_COUNTED_SPANS), 1),
    **dict.fromkeys((*_FIXED_SPANS, *CALLERS, "NotEqualUserId", "NotEqualBusinessId"), 0),
}
VALUE_COUNTS = NAMED_FUNCTIONS | dict.fromkeys((*COMPARISONS, *TEXT_MATCHES), 1) | {EXACTLY: None}
