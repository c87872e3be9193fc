"""The readings of a cell that do not depend on the rest of its column."""

import re
from datetime import date, time
from decimal import Decimal
from typing import Any

from runyard.worklists.cells import BadValue, Cell, JsonNumber, Unreadable
from runyard.worklists.dates import time_of
from runyard.worklists.numbers import shortest

_TRUE = "true t yes y 1 on wahr ja vrai oui verdadero sí vero waar verdadeiro sim"
_FALSE = "false f no n 0 off falsch nein faux non falso onwaar nee não"
_BOOLEANS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)
# What a spreadsheet leaves of a long number in a CSV file.
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+[1-9]\d")


def as_text(cell: Cell) -> str:
    return spelled(unrounded(cell))


def spelled(cell: Cell) -> str:
    match cell:
        case str():
            return cell
        case bool():
            return str(cell).lower()
        case Decimal() if abs(cell.adjusted()) <= 300:
            return f"{cell:f}" if isinstance(cell, JsonNumber) else shortest(cell)
        case date() | time():
            return cell.isoformat()
        case Unreadable():
            raise BadValue(f"is not usable: {cell.problem}")
    raise BadValue("is not the kind of value that the flow takes here")


def unrounded(cell: Cell) -> Cell:
    if isinstance(cell, str) and "E+" in cell and _ROUNDED.fullmatch(cell):
        raise BadValue("has lost digits in a spreadsheet. Format the column as text, and refill it")
    return cell


def as_given(cell: Cell) -> Any:
    """JSON keeps its types. All else is text, so that a workbook and its CSV agree."""
    match cell:
        case None | bool():
            return cell
        case JsonNumber():
            return int(spelled(cell)) if cell.as_tuple().exponent == 0 else float(cell)
        case list():
            return [as_given(item) for item in cell]
        case dict():
            return {name: as_given(value) for name, value in cell.items()}
    return as_text(cell)


def as_boolean(cell: Cell) -> bool:
    if (value := _BOOLEANS.get(spelled(cell).casefold())) is None:
        raise BadValue("is not true or false, yes or no, 1 or 0")
    return value


def as_time(cell: Cell) -> str:
    if not (clock := time_of(spelled(cell))):
        raise BadValue("is not a time. Write it like 09:30")
    return clock.isoformat()
