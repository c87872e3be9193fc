"""Turns a cell into the JSON value that an input's schema asks for, or says why it cannot."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import cache, partial
from typing import Annotated, Any
from uuid import UUID

from pydantic import AnyUrl, Field, TypeAdapter, ValidationError
from pydantic_core import SchemaError

from runyard.worklists.cells import Amount, BadValue, Cell, JsonNumber, Moment, parsed_json, shown
from runyard.worklists.scalars import as_boolean, as_given, as_text, as_time, spelled, unrounded
from runyard.worklists.spelling import Spelling

type Schema = dict[str, Any]
type Read = Callable[[Cell], Any]

_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC|WERT|BEZUG)!|NV|#{3,})")
_FORMATS: dict[str, Any] = {"uuid": UUID, "uri": AnyUrl, "duration": timedelta}
_BOUNDS = {
    "minimum": "ge",
    "maximum": "le",
    "exclusiveMinimum": "gt",
    "exclusiveMaximum": "lt",
    "multipleOf": "multiple_of",
}
_SIZES = {
    "minLength": "min_length",
    "maxLength": "max_length",
    "minItems": "min_length",
    "maxItems": "max_length",
}


class Typist:
    """Makes the reader of one column. `definitions` is the `$defs` of the flow's schema."""

    def __init__(self, definitions: dict[str, Schema], spelling: Spelling) -> None:
        self._definitions = definitions
        self._spelling = spelling

    def takes_null(self, schema: Schema) -> bool:
        return any(it.get("type") == "null" for it in self._branches(schema))

    def reader(self, schema: Schema) -> Read:
        branches = [it for it in self._branches(schema) if it.get("type") != "null"]
        kinds = [
            it.get("format") or ("enum" if _choices(it) else it.get("type")) for it in branches
        ]
        if kinds == ["number", "string"]:  # How pydantic describes a Decimal.
            exact = _bounded(self._decimal, branches[0])
            readers: list[Read] = [lambda cell: Amount(f"{exact(cell):f}")]
        else:
            # As in pydantic, text stays text if it may: 007 is not 7.
            ranked = sorted(zip(kinds, branches, strict=True), key=lambda it: it[0] != "string")
            readers = [self._plain_reader(branch) for _, branch in ranked]
            if "string" in kinds and len(readers) > 1:
                readers = [partial(_by_origin, readers[0], readers[1:]), *readers[1:]]
        convert = readers[0] if len(readers) == 1 else partial(_first, readers)
        takes_null = self.takes_null(schema) or kinds == [None]

        def read(cell: Cell) -> Any:
            if cell is None and takes_null:
                return None
            if isinstance(cell, str) and cell[:1] == "#" and _ERROR.fullmatch(cell):
                raise BadValue("is a spreadsheet's error, not a value")
            return convert(cell)

        return read

    def _branches(self, schema: Schema) -> list[Schema]:
        if reference := schema.get("$ref"):
            return self._branches(self._definitions.get(reference.rpartition("/")[2], {}))
        if union := schema.get("anyOf") or schema.get("oneOf"):
            return [branch for member in union for branch in self._branches(member)]
        return [schema]

    def _plain_reader(self, schema: Schema) -> Read:
        if choices := _choices(schema):
            return partial(self._choice, choices)
        match schema.get("type"), schema.get("format"):
            case "integer", _:
                return _bounded(self._integer, schema)
            case "number", _:
                exact = _bounded(self._number, schema)
                return lambda cell: float(exact(cell))
            case "boolean", _:
                return as_boolean
            case "string", "date":
                return self._date
            case "string", "date-time":
                return lambda cell: Moment(self._spelling.zoned(self._moment(cell)).isoformat())
            case "string", "time":
                return as_time
            case "string", name if name in _FORMATS:
                return partial(_formatted, TypeAdapter(_FORMATS[name]))
            case "string", _:
                return _sized(as_text, str, schema)
            case "array", _:
                return _sized(self._array(schema), list, schema)
            case "object", _:
                return self._object(schema)
        return as_given

    def _number(self, cell: Cell) -> Decimal:
        number = cell if isinstance(cell, Decimal) else self._spelling.number(spelled(cell))
        if abs(number.adjusted()) > 300:
            raise BadValue("is out of range")
        return number

    def _decimal(self, cell: Cell) -> Decimal:
        return self._number(unrounded(cell))

    def _integer(self, cell: Cell) -> int:
        if (number := self._decimal(cell)) != int(number):
            raise BadValue("is not a whole number")
        return int(number)

    def _moment(self, cell: Cell) -> datetime:
        if isinstance(cell, Decimal):
            raise BadValue("is a number, not a date")
        return self._spelling.moment(spelled(cell))

    def _date(self, cell: Cell) -> str:
        if (moment := self._moment(cell)).time() != time():
            raise BadValue("has a time of day, and the flow takes a date")
        return moment.date().isoformat()

    def _choice(self, choices: list[Any], cell: Cell) -> Any:
        text = spelled(cell)
        for same in (str, str.casefold):
            if len(found := [it for it in choices if same(str(it)) == same(text)]) == 1:
                return found[0]
        with suppress(BadValue, StopIteration):
            number = float(self._number(cell))
            return next(it for it in choices if it == number)
        raise BadValue(f"is not one of {', '.join(map(str, choices))}")

    def _array(self, schema: Schema) -> Read:
        # Made on first use, since a model may contain itself.
        @cache
        def reader_of(index: int) -> Read:
            return self.reader(fixed[index] if index < len(fixed) else schema.get("items") or {})

        def read(cell: Cell) -> list[Any]:
            items = enumerate(_json(cell, list, '["a", "b"]'))
            return [_part(reader_of(min(at, len(fixed))), at, item) for at, item in items]

        fixed = schema.get("prefixItems", [])
        return read

    def _object(self, schema: Schema) -> Read:
        @cache
        def reader_of(name: str | None) -> Read:
            found = known[name] if name else others
            return self.reader(found if isinstance(found, dict) else {})

        def read(cell: Cell) -> dict[str, Any]:
            fields = _json(cell, dict, '{"a": 1}')
            if lacking := [name for name in schema.get("required", ()) if name not in fields]:
                raise BadValue(f"lacks {', '.join(lacking)}")
            if others is False and (extra := fields.keys() - known.keys()):
                raise BadValue(f"has {shown(min(extra))}, which is not expected")
            return {
                name: _part(reader_of(name if name in known else None), name, value)
                for name, value in fields.items()
            }

        known, others = schema.get("properties", {}), schema.get("additionalProperties")
        return read


def _choices(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))


def _first(readers: list[Read], cell: Cell) -> Any:
    for read in readers[:-1]:
        with suppress(BadValue):
            return read(cell)
    return (readers[-1] if readers else as_given)(cell)


def _by_origin(text: Read, others: list[Read], cell: Cell) -> Any:
    """For `int | str` and the like: what JSON has typed stays so."""
    return _first([*others, text], cell) if isinstance(cell, JsonNumber | bool) else text(cell)


def _json(cell: Cell, kind: type, example: str) -> Any:
    with suppress(BadValue):
        if isinstance(value := parsed_json(cell) if isinstance(cell, str) else cell, kind):
            return value
    raise BadValue(f"is not JSON like {example}")


def _part(read: Read, name: object, cell: Cell) -> Any:
    try:
        return read(cell)
    except BadValue as fault:
        raise BadValue(f"has {shown(cell)} at {name}, which {fault}") from None


def _formatted(adapter: TypeAdapter[Any], cell: Cell) -> Any:
    value = _valid(adapter, cell if isinstance(cell, timedelta) else spelled(cell))
    return adapter.dump_python(value, mode="json")


def _bounded(read: Read, schema: Schema) -> Read:
    limits = {ours: Decimal(str(schema[name])) for name, ours in _BOUNDS.items() if name in schema}
    return _checked(read, Decimal, limits)


def _sized(read: Read, kind: type, schema: Schema) -> Read:
    limits = {ours: schema[name] for name, ours in _SIZES.items() if name in schema}
    if "pattern" in schema:
        with suppress(SchemaError):  # One that needs Python's engine is left to the agent.
            return _checked(read, kind, limits | {"pattern": schema["pattern"]})
    return _checked(read, kind, limits)


def _checked(read: Read, kind: Any, limits: dict[str, Any]) -> Read:
    if not limits:
        return read
    adapter: TypeAdapter[Any] = TypeAdapter(Annotated[kind, Field(**limits)])

    def read_and_check(cell: Cell) -> Any:
        _valid(adapter, value := read(cell))
        return value

    return read_and_check


def _valid(adapter: TypeAdapter[Any], value: Any) -> Any:
    try:
        return adapter.validator.validate_python(value)
    except ValidationError as error:
        raise BadValue(re.sub(r"^\w+ (?=should)", "", error.errors()[0]["msg"])) from None
