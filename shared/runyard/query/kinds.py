"""The kinds of property, and the values that each can be compared with."""

import sys
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from enum import Enum
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, types

from runyard.query import literals
from runyard.query.text import folded
from runyard.query.tree import Property, Value, shown


class Kind(Enum):
    TEXT = "text"
    INTEGER = "an integer"
    FLOAT = "a number"
    BOOLEAN = "true or false"
    TIME = "a time"
    GUID = "a GUID"


NUMBERS = frozenset({Kind.INTEGER, Kind.FLOAT})
_KINDS = {
    types.String: Kind.TEXT,
    types.Integer: Kind.INTEGER,
    types.Float: Kind.FLOAT,
    types.Numeric: Kind.FLOAT,
    types.Boolean: Kind.BOOLEAN,
    types.DateTime: Kind.TIME,
    types.Uuid: Kind.GUID,
}
# Values are bound as the widest type of their kind, so that none overflows a narrow column's.
BOUND_AS: dict[Kind, types.TypeEngine[Any]] = {
    Kind.TEXT: types.Text(),
    Kind.INTEGER: types.BigInteger(),
    Kind.FLOAT: types.Double(),
    Kind.BOOLEAN: types.Boolean(),
    Kind.TIME: types.DateTime(timezone=True),
    Kind.GUID: types.Uuid(),
}
READERS: dict[Kind, Callable[[str], Value]] = {
    Kind.TEXT: str,
    Kind.INTEGER: literals.read_number,
    Kind.FLOAT: literals.read_number,
    Kind.BOOLEAN: literals.read_boolean,
    Kind.TIME: literals.read_time,
    Kind.GUID: literals.read_guid,
}


def kind_of(column: ColumnElement[Any]) -> Kind:
    for sql_type, kind in _KINDS.items():
        if isinstance(column.type, sql_type):
            return kind
    raise ValueError("a property of this type cannot be filtered, sorted or grouped")


def converted(value: Value, kind: Kind, *, from_text: bool = False, fold: bool = True) -> Any:
    """The value to bind, or `ValueError`. Only times and GUIDs may always come as text."""
    if isinstance(value, str) and (from_text or kind in (Kind.TIME, Kind.GUID)):
        value = READERS[kind](value)
    match kind, value:
        case Kind.TEXT, str(text):
            if literals.UNSTORABLE.search(text):
                raise ValueError("NUL and lone surrogates are not allowed")
            return folded(text) if fold else text
        case (Kind.BOOLEAN, bool()) | (Kind.GUID, UUID()):
            return value
        case _, bool():
            pass  # To Python it is an integer too.
        case Kind.INTEGER, int(number):
            if not -(2**63) <= number < 2**63:
                raise ValueError("an integer past 64 bits is out of range")
            return number
        case Kind.FLOAT, int() | float() as real:
            if not abs(real) <= sys.float_info.max:
                raise ValueError("the number is out of range")
            return float(real)
        case Kind.TIME, datetime() as moment:
            return literals.read_time(moment.isoformat())
        case Kind.TIME, date() as day:
            return datetime.combine(day, time.min, UTC)
    raise ValueError(f"expected {kind.value}, not {_described(value)}")


def _described(value: Value) -> str:
    if isinstance(value, Property):
        return f"the property {shown(value.name)}"
    return "null" if value is None else shown(value)
