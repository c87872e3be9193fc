"""From a flow's JSON Schema to the fields of a form, and from their text to its inputs."""

import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

from pydantic import FiniteFloat

from runyard.errors import InvalidInput
from runyard.values import checked
from runyard_web.console.visit import Visit

Schema = dict[str, Any]
_BY_FORMAT = {"date": "date", "date-time": "datetime-local", "time": "time"}
_PARSED: dict[str, Any] = {"integer": int, "number": FiniteFloat, "decimal": Decimal, "date": date}


@dataclass(frozen=True)
class Field:
    name: str
    # "text", "choice", "json", one of `_PARSED`, or an HTML input's type
    kind: str
    schema: Schema
    required: bool
    nullable: bool
    # Label -> value
    choices: dict[str, Any]

    @property
    def key(self) -> str:
        return f"input.{self.name}"


def fields_of(schema: Schema | None) -> list[Field]:
    schema = schema or {}
    return [
        _field(name, declared, schema) for name, declared in schema.get("properties", {}).items()
    ]


def takes_others(schema: Schema | None) -> bool:
    return schema is None or bool(schema.get("additionalProperties"))


def read_inputs(visit: Visit, schema: Schema | None) -> dict[str, Any]:
    """A field that is left empty takes the flow's default."""
    inputs = json_object(visit, "inputs")
    for field in fields_of(schema):
        if visit.text(field.key):
            try:
                inputs[field.name] = _read(visit, field)
            except InvalidInput as error:
                raise InvalidInput(str(error).removeprefix("input.")) from None
        elif field.required and field.name not in inputs:
            if not field.nullable:
                raise InvalidInput(f"{field.name}: is missing")
            inputs[field.name] = None
    return inputs


def json_object(visit: Visit, name: str) -> dict[str, Any]:
    found = _json(name, visit.text(name).strip() or "{}")
    if not isinstance(found, dict):
        raise InvalidInput(f'{name}: must be a JSON object, such as {{"month": "2027-01"}}')
    return found


def _field(name: str, declared: Schema, root: Schema) -> Field:
    options = [_resolved(it, root) for it in declared.get("anyOf", [declared])]
    kept = [it for it in options if it.get("type") != "null"]
    schema = (kept[0] if len(kept) == 1 else {}) | declared
    types = sorted(str(it.get("type")) for it in kept)
    choices = {str(it): it for it in schema.get("enum", ())}
    if types == ["boolean"]:
        choices = {"Yes": True, "No": False}
    match types:
        case _ if choices:
            kind = "choice"
        case ["string"]:
            kind = _BY_FORMAT.get(schema.get("format", ""), "text")
        case ["integer" | "number" as numeric]:
            kind = numeric
        case ["number", "string"]:
            kind = "decimal"
        case ["None"]:
            kind = "text"
        case _:
            kind = "json"
    required = name in root.get("required", ())
    return Field(name, kind, schema, required, len(kept) < len(options), choices)


def _resolved(schema: Schema, root: Schema) -> Schema:
    named: Schema = root.get("$defs", {}).get(schema.get("$ref", "").rpartition("/")[2], schema)
    return named


def _read(visit: Visit, field: Field) -> Any:
    text = visit.text(field.key)
    match field.kind:
        case "choice" if text in field.choices:
            return field.choices[text]
        case "choice":
            raise InvalidInput(f"{field.name}: must be one of {', '.join(field.choices)}")
        case "json":
            return _json(field.name, text)
        case "datetime-local":
            return visit.moment(field.key)
    return checked(field.name, _PARSED[field.kind], text) if field.kind in _PARSED else text


def _json(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{name}: is not JSON: {error}") from None
