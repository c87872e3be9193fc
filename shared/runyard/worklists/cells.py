"""What every format is read into: numbered rows of cells."""

import json
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from runyard.errors import InvalidInput

# Text without its padding, and "" if empty. Else what the format knows it to be: a Decimal, a
# bool, a date or time, JSON's null, list or dict, or `Unreadable`.
type Cell = Any

_MOST_FAULTS = 5
_PADDING = "\ufeff\u200b\u200e\u200f"
_FORCED_TEXT = re.compile(r'="([^"]*)"')


class Row(NamedTuple):
    number: int
    cells: list[Cell]


class Table(NamedTuple):
    header: Row
    rows: list[Row]
    notes: list[str]
    # JSON is written by programs, which mean a decimal point.
    is_json: bool = False


class JsonNumber(Decimal):
    """Exact, and still a number for an input that has no annotation."""


class Amount(str):
    """A Decimal as it is stored. 1.5 and 1.50 are the same work."""

    __slots__ = ()


class Moment(str):
    """A date and time as it is stored. Its offset makes no other work."""

    __slots__ = ()


@dataclass(frozen=True)
class Unreadable:
    """A fault only if the cell is used."""

    problem: str


class BadValue(ValueError):
    """Its message completes a sentence that starts with the value."""


def trimmed(text: str) -> str:
    text = text.strip()
    if not text.isascii():
        text = text.strip(_PADDING).strip()
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # ="007" is how exports keep a spreadsheet from dropping zeros.
    if text[:1] == "=" and (forced := _FORCED_TEXT.fullmatch(text)):
        return forced[1]
    return text


def folded(name: Cell) -> str:
    """The form in which names are compared: letters and digits only, in one case."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", str(name)).casefold()))


def filled(cells: Iterable[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell != ""]


def shown(cell: Cell) -> str:
    text = str(cell)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def parsed_json(text: str | bytes) -> Cell:
    try:
        return json.loads(
            text,
            parse_float=JsonNumber,
            parse_int=JsonNumber,
            parse_constant=lambda name: Unreadable(f"{name} cannot be stored"),
            object_pairs_hook=_object,
        )
    except json.JSONDecodeError as error:
        raise BadValue(f"is not JSON ({error.msg}: character {error.pos + 1})") from None
    except RecursionError, ArithmeticError:
        raise BadValue("is nested too deep, or has too large a number") from None


def _object(pairs: list[tuple[str, Cell]]) -> dict[str, Cell]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise BadValue("has the same name twice")
    return fields


def refuse(faults: list[str]) -> None:
    """Several at once, so that a list is not mended one submit at a time."""
    if faults:
        more = len(faults) - _MOST_FAULTS
        told = [f"{fault.rstrip('.')}." for fault in faults[:_MOST_FAULTS]]
        raise InvalidInput(
            "\n".join(told + [f"And {more:,} more."] * (more > 0)).replace("?.", "?")
        )
