"""Turns a table's rows into checked requests."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from runyard.errors import InvalidInput, missing
from runyard.runs.models import Mode, Priority
from runyard.runs.requests import Request, checked_request
from runyard.values import checked_name, to_json, to_json_object
from runyard.worklists.cells import BadValue, Cell, Table, Unreadable, parsed_json, refuse, shown
from runyard.worklists.columns import RUN_FIELDS
from runyard.worklists.models import Reading
from runyard.worklists.schema import Read, Schema, Typist
from runyard.worklists.spelling import Spelling

type OnRows = Callable[[int, int], object]

_RUN_SCHEMAS: dict[str, Schema] = {
    "run.run_as": {"type": "string"},
    "run.key": {"type": "string"},
    "run.mode": {"enum": [mode.value for mode in Mode]},
    "run.priority": {"enum": [priority.value for priority in Priority]},
}
_REPORT_EVERY = 2000
_LEFT_OUT = sentinel("_LEFT_OUT")


@dataclass(slots=True)
class Item:
    """One row's work."""

    row: int
    inputs: dict[str, Any]
    request: Request
    has_own_key: bool


class _Column:
    def __init__(
        self, name: str, place: int, table: Table, schema: Schema, reading: Reading, defaulted: bool
    ) -> None:
        self.name, self.place = name, place
        self.heading = table.header.cells[place] or name
        cells = (cell for row in table.rows for cell in row.cells[place : place + 1])
        spelling = Spelling(cells, reading, "." if table.is_json else None)
        typist = Typist(schema.get("$defs", {}), spelling)
        own = _RUN_SCHEMAS.get(name) or schema.get("properties", {}).get(name, {})
        self._read: Read = typist.reader(own)
        self._takes_null = typist.takes_null(own)
        self._required = name in schema.get("required", ()) and not defaulted
        self._seen: dict[str, Any] = {}

    def value(self, cell: Cell) -> Any:
        if type(cell) is not str:
            return self._value(cell)
        if (value := self._seen.get(cell)) is None:
            value = self._seen[cell] = self._value(cell)
        return value

    def _value(self, cell: Cell) -> Any:
        if cell == "" or cell is None:
            if self._takes_null and (cell is None or self._required):
                return None
            if self._required:
                raise InvalidInput(f"{self.heading} is empty, and the flow needs it")
            return _LEFT_OUT
        try:
            return self._read(cell)
        except RecursionError:
            raise InvalidInput(f"{self.heading} is nested too deep") from None
        except BadValue as fault:
            if isinstance(cell, Unreadable):
                raise InvalidInput(f"{self.heading}: {cell.problem}") from None
            raise InvalidInput(f"{self.heading}: {shown(cell)} {fault}") from None


def typed_defaults(inputs: object, schema: Schema, reading: Reading) -> dict[str, Any]:
    """Typed as cells are, so that a value is the same work whichever way it is given."""
    known, typed = schema.get("properties", {}), {}
    # They are not from the file, so its conventions do not bind them.
    typist = Typist(schema.get("$defs", {}), Spelling((), Reading(timezone=reading.timezone), "."))
    for name, cell in parsed_json(to_json_object("inputs", inputs)).items():
        if name not in known and not schema.get("additionalProperties"):
            raise InvalidInput(f"inputs: {missing('input', name, known, 'Leave it out.')}")
        try:
            typed[name] = typist.reader(known.get(name, {}))(cell)
        except BadValue as fault:
            raise InvalidInput(f"inputs.{name}: {shown(cell)} {fault}") from None
    return typed


def items_of(
    table: Table,
    places: dict[str, int],
    schema: Schema,
    reading: Reading,
    defaults: Mapping[str, Any],
    on_rows: OnRows | None,
) -> list[Item]:
    """`defaults` are the arguments of `runs.submit`, for whatever a row leaves empty."""
    columns = [
        _Column(name, place, table, schema, reading, name in defaults["inputs"])
        for name, place in places.items()
    ]
    fields = [(name, field) for name, field in RUN_FIELDS.items() if name in places]

    @cache
    def template(*options: tuple[str, Any]) -> Request:
        return checked_request({**defaults, **dict(options)})

    items, faults = [], []
    width = max(places.values(), default=0) + 1
    for count, (number, cells) in enumerate(table.rows, 1):
        cells += [""] * (width - len(cells))
        try:
            if (values := _values(columns, cells)) is not None:
                key = values.pop("run.key", None)
                options = [(field, values.pop(name)) for name, field in fields if name in values]
                inputs = defaults["inputs"] | values
                to_json("inputs", inputs)  # Only to check: each result would hold on to 4 KiB.
                own = {"inputs": inputs, "key": key and checked_name("key", key)}
                items.append(Item(number, inputs, template(*options) | own, bool(key)))
        except InvalidInput as fault:
            faults.append(f"row {number}, {fault}")
        if on_rows and (count % _REPORT_EVERY == 0 or count == len(table.rows)):
            on_rows(count, len(table.rows))
    refuse(faults)
    if not items:
        raise InvalidInput("it has no rows of work.")
    return items


def _values(columns: list[_Column], cells: list[Cell]) -> dict[str, Any] | None:
    if all(cells[column.place] == "" for column in columns):  # It has only what is ignored.
        return None
    return {
        column.name: value
        for column in columns
        if (value := column.value(cells[column.place])) is not _LEFT_OUT
    }
