"""Settles what 1.234 and 01/02/2027 mean: by an option, or by the rest of their column."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from functools import cached_property

from runyard.worklists.advice import option
from runyard.worklists.cells import BadValue, Cell
from runyard.worklists.dates import date_readings
from runyard.worklists.models import Reading
from runyard.worklists.numbers import currency_of, number_readings, shortest

_DOTTED = re.compile(r"\d\d?\. ?\d\d?\.")


class Spelling:
    """Of one column. Its other cells are looked at only once a value needs them."""

    def __init__(self, cells: Iterable[Cell], reading: Reading, usual_mark: str | None) -> None:
        self._cells = cells
        self._reading = reading
        self._usual_mark = usual_mark
        self._currency: str | None = None

    def number(self, text: str) -> Decimal:
        if not (readings := number_readings(text)):
            raise BadValue("is not a number")
        if currency := currency_of(text):
            self._currency = self._currency or currency
            if currency != self._currency:
                raise BadValue(f"is not in {self._currency}, as an amount above it is")
        if mark := self._reading.decimal:
            if mark not in readings:
                raise BadValue(f"is not a number with the decimal mark {mark!r}")
            return readings[mark]
        if len(readings) == 1 or readings["."] == readings[","]:
            return readings.popitem()[1]
        if len(marks := self._marks or set(self._usual_mark or "")) == 1:
            return readings[min(marks)]
        raise BadValue(
            f"is {shortest(readings['.'])} with {option('decimal', '.')} and "
            f"{shortest(readings[','])} with {option('decimal', ',')} so add one of them"
        )

    def moment(self, text: str) -> datetime:
        order = self._reading.dates
        if not (readings := date_readings(text, order)):
            if not order and any(date_readings(text, it) for it in ("dmy", "mdy", "ymd")):
                raise BadValue(f"has a two-digit year. Add {option('dates', 'dmy')}, mdy or ymd")
            raise BadValue("is not a date. Write it like 2027-01-31")
        if order:
            if order not in readings:
                raise BadValue(f"is not a date in the order {order}")
            return readings[order]
        if len(values := set(readings.values())) == 1:
            return values.pop()
        # No country writes the month first with dots.
        if len(orders := self._orders | ({"dmy"} if _DOTTED.match(text) else set())) == 1:
            return readings[min(orders)]
        raise BadValue(
            f"is {readings['dmy'].date()} with {option('dates', 'dmy')} and "
            f"{readings['mdy'].date()} with {option('dates', 'mdy')}, so add one of them"
        )

    def zoned(self, moment: datetime) -> datetime:
        if moment.tzinfo:
            return moment
        if not (zone := self._reading.timezone):
            example = option("timezone", "Europe/Berlin")
            raise BadValue(f"has no time zone. Add one such as {example}")
        first, second = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
        if first.utcoffset() != second.utcoffset():
            raise BadValue(f"is skipped or repeated as the clocks change in {zone}. Add its offset")
        return first

    @cached_property
    def _texts(self) -> set[str]:
        return {cell for cell in self._cells if isinstance(cell, str)}

    @cached_property
    def _marks(self) -> set[str]:
        return self._proven(number_readings)

    @cached_property
    def _orders(self) -> set[str]:
        return self._proven(date_readings)

    def _proven(self, readings_of: Callable[[str], Mapping[str, object]]) -> set[str]:
        """The conventions that some cell cannot be read without."""
        return {min(found) for found in map(readings_of, self._texts) if len(found) == 1}
